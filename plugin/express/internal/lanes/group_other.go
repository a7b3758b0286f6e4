//go:build !linux

package lanes

import (
	"errors"
	"net"
)

// Group is never made on this system.
type Group struct{}

type lane struct{}

// Open always fails.
func Open(string, Handler, func(error)) (*Group, error) {
	return nil, errors.New("steering packets among sockets needs Linux")
}

// LocalAddr is never called.
func (Peer) LocalAddr() net.Addr { return nil }

// Relocate is never called.
func (*Group) Relocate() {}

// Usage is never called.
func (*Group) Usage() (dropped uint64, isolated int) { return 0, 0 }

// Retire is never called.
func (*Group) Retire() {}

// Close is never called.
func (*Group) Close() {}

// Send is never called.
func (Peer) Send([]byte) {}

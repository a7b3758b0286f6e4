package exchange

import (
	"errors"
	"sync/atomic"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
)

// A reply of 64 KiB takes half a MiB once it is parsed, so only a few may be at a time.

const (
	// largeLen is more than comes over UDP.
	largeLen = 4096
	// maxLargeWaiting is how many large replies may wait to be parsed, which takes 8 MiB at most.
	maxLargeWaiting = 128
)

var (
	largeReads, largeWrites = make(chan struct{}, 1), make(fair.Gate, 2)
	largeWaiting            atomic.Int32

	errTooManyLarge = errors.New("too many replies of over 4 KiB are waiting")
)

// EnterWrite waits until a reply of so many bytes may be parsed and written to a client.
func EnterWrite(length int) (leave func()) {
	if length <= largeLen {
		return func() {}
	}
	return largeWrites.Enter()
}

// acceptLarge lets those go first that have been parsed and are waiting to be written, so that these never pile up.
func (q *Query) acceptLarge(packet []byte, framing Framing) (result Result, isResponse bool) {
	defer largeWaiting.Add(-1)
	if largeWaiting.Add(1) > maxLargeWaiting {
		return Result{Fault: Shortage, Err: errTooManyLarge}, true
	}
	largeReads <- struct{}{}
	defer func() { <-largeReads }()
	defer largeWrites.Enter()()
	return q.accept(packet, framing)
}

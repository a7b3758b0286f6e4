package lanes

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/mmsg"
)

// Group is the lanes of one address.
type Group struct {
	lanes        []*lane
	steering     *steering
	stopSteering func()
	reading      sync.WaitGroup
}

// Open joins the sockets that listen on the address, which must have SO_REUSEPORT, and starts to read.
// warn hears of a later fault in steering, which costs speed and fairness but no answers.
func Open(address string, handler Handler, warn func(error)) (*Group, error) {
	if err := mmsg.Check(); err != nil {
		return nil, err
	}
	if isIgnored(new(routes).attach) {
		return nil, errIgnored
	}
	g := &Group{steering: newSteering(warn)}
	// The first lane tries what the kernel may lack, while closing it again can lose next to nothing.
	for i := range laneCount {
		l, err := openLane(address, handler, g.steering)
		if err == nil {
			g.lanes = append(g.lanes, l)
			g.steering.lanes = g.lanes
			if i == 0 {
				err = g.steering.attach()
			}
		}
		if err != nil {
			g.abandon()
			return nil, fmt.Errorf("joining the sockets on %s: %w", address, err)
		}
	}
	for _, l := range g.lanes {
		g.reading.Go(l.read)
	}
	g.stopSteering = lifecycle.Go(g.steering.run)
	return g, nil
}

func (g *Group) abandon() {
	if len(g.lanes) > 0 {
		g.steering.detach()
	}
	g.Close()
}

// LocalAddr returns the address that the client's lane is bound to.
func (p Peer) LocalAddr() net.Addr { return p.lane.conn.LocalAddr() }

// Relocate says that other sockets on the address may have closed, which moves the lanes in the kernel's list.
func (g *Group) Relocate() { g.steering.relocateSoon() }

// Usage returns how many packets the kernel has dropped for lack of room, and how many sources are isolated now.
func (g *Group) Usage() (dropped uint64, isolated int) {
	for _, l := range g.lanes {
		dropped += l.drops()
	}
	return dropped, int(g.steering.isolatedCount.Load())
}

// Retire sends all further packets to the other sockets on the address, and serves those that have arrived.
// After it the Handler is not called, and replies can still be sent.
func (g *Group) Retire() {
	g.stopSteering()
	g.steering.detach()
	for _, l := range g.lanes {
		l.stopReceiving()
		_ = l.conn.SetReadDeadline(time.Now()) // it is open
	}
	g.reading.Wait()
}

// Close closes the sockets.
func (g *Group) Close() {
	for _, l := range g.lanes {
		_ = l.conn.Close() // nothing is buffered
	}
}

// reachableAt returns an address at which this host reaches a socket that is bound to local.
func reachableAt(local netip.AddrPort) netip.AddrPort {
	if local.Addr().IsUnspecified() {
		// Go's wildcard sockets all take IPv4. Another socket may well have 127.0.0.1 itself.
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 53, 53, 53}), local.Port())
	}
	return local
}

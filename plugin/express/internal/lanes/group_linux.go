package lanes

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/mmsg"
)

// Group is the lanes of one address.
type Group struct {
	*steering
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
			if i == 0 {
				err = g.attach()
			}
		}
		if err != nil {
			if len(g.lanes) > 0 {
				g.detach()
			}
			g.Close()
			return nil, fmt.Errorf("joining the sockets on %s: %w", address, err)
		}
	}
	for _, l := range g.lanes {
		g.reading.Go(l.read)
	}
	g.stopSteering = lifecycle.Go(g.run)
	return g, nil
}

// LocalAddr returns the address that the client's lane is bound to.
func (p Peer) LocalAddr() net.Addr { return p.lane.conn.LocalAddr() }

// Usage returns how many packets the kernel has dropped for lack of room, and how many sources are isolated now.
func (g *Group) Usage() (dropped uint64, isolated int) {
	for _, l := range g.lanes {
		dropped += l.drops()
	}
	return dropped, int(g.isolatedCount.Load())
}

// Retire sends all further packets to the other sockets on the address, and serves those that have arrived.
// After it the Handler is not called, and replies can still be sent.
func (g *Group) Retire() {
	g.stopSteering()
	g.detach()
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

// The kernel does not tell a socket's position, and positions move: when a socket closes, the last takes its place.
// So a probe is sent to each position in turn, and the lanes say which ones they get.

const (
	// maxPositions covers "multisocket" at its largest, before and after a reload.
	maxPositions = 2*1024 + laneCount
	// probeWait is how long the lanes get to read a batch of probes, before the next is sent.
	probeWait = 20 * time.Millisecond
	// notProbed is a lane's probedAt until its probe arrives.
	notProbed = -1
)

// noteProbe is called by a lane's reader. A probe for a position that does not exist can land on any lane,
// but only after that lane's own, since they are sent in rising order.
func (s *steering) noteProbe(l *lane, probe []byte) {
	mark, at, round := binary.BigEndian.Uint32(probe), binary.BigEndian.Uint32(probe[4:]), binary.BigEndian.Uint16(probe[8:])
	if mark == s.probeMark && round == uint16(s.round.Load()) {
		l.probedAt.CompareAndSwap(notProbed, int64(at))
	}
}

// locate updates the positions, and reports whether any probe arrived or may have been crowded out.
func (s *steering) locate(ctx context.Context) (heard bool) {
	round := uint16(s.round.Add(1))
	var dropsBefore [laneCount]uint64
	for i, l := range s.lanes {
		l.probedAt.Store(notProbed)
		dropsBefore[i] = l.drops()
	}
	// A lane that overflows may have lost its own probe, so what it says does not count.
	overflowed := func(i int) bool { return s.lanes[i].drops() > dropsBefore[i] }
	settled := func() bool {
		for i, l := range s.lanes {
			if l.probedAt.Load() == notProbed && !overflowed(i) {
				return false
			}
		}
		return true
	}

	probes := outboxes.Get().(*outbox)
	defer outboxes.Put(probes)
	for first := position(0); first < maxPositions && ctx.Err() == nil; first += BatchSize {
		s.sendProbes(probes, first, round)
		if await(settled, probeWait) {
			break
		}
	}

	var found [laneCount]position
	for i, l := range s.lanes {
		found[i] = nowhere
		switch at := l.probedAt.Load(); {
		case overflowed(i):
			heard = true
		case at != notProbed:
			found[i], heard = position(at), true
		}
	}
	for i, at := range found {
		// A lane that was not heard keeps its position, unless another has turned up there.
		if at != nowhere || slices.Contains(found[:], s.positions[i]) {
			s.positions[i] = at
		}
	}
	return heard
}

func (s *steering) sendProbes(probes *outbox, first position, round uint16) {
	sender := s.lanes[0]
	for at := range position(BatchSize) {
		probes.Buffer = appendProbe(probes.Buffer, s.probeMark, first+at, round)
		probes.Commit(sender.self)
	}
	probes.send(sender)
}

// await reports whether the condition has come true within about that time.
func await(condition func() bool, within time.Duration) bool {
	for range within / time.Millisecond {
		if time.Sleep(time.Millisecond); condition() {
			return true
		}
	}
	return false
}

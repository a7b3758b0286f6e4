package lanes

import (
	"context"
	"encoding/binary"
	"slices"
	"time"
)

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

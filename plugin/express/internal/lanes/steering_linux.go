package lanes

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// relocateEvery is how long a position can stay wrong after another process has closed a socket on the address.
	relocateEvery = 5 * time.Second
	// relocateSooner is for when a lane's position is unknown. It doubles for as long as that lasts.
	relocateSooner = 100 * time.Millisecond
	// relocateLater is for when no probe arrives at all. Such a round is long, since it tries every position.
	relocateLater = time.Minute
	// isolationLasts counts from when a source was last heavy. Its next flood is noticed within milliseconds.
	isolationLasts = 10 * time.Second
)

var errNotLocated = errors.New("probes sent to the server's own address do not arrive, so sources are not kept apart; does a firewall drop them?")

// steering keeps the kernel's program in step with the lanes' positions and with the heavy sources.
type steering struct {
	lanes     []*lane
	warn      func(error)
	probeMark uint32

	heavy    chan netip.Addr
	relocate chan struct{}
	// round numbers the probes, so that a late one is not believed.
	round         atomic.Uint32
	isolatedCount atomic.Int32

	// These belong to run.
	positions [laneCount]position
	// isolated has, for each shared lane, until when some fingerprints go to its twin.
	isolated   [sharedLanes]map[uint32]time.Time
	retryAfter time.Duration
	warned     bool
	// byKernel leaves the choice of a socket to the kernel while no lane's position is known.
	byKernel bool
}

func newSteering(warn func(error)) *steering {
	s := &steering{
		warn: warn, probeMark: rand.Uint32(), retryAfter: relocateSooner,
		heavy: make(chan netip.Addr, sharedLanes*maxIsolated), relocate: make(chan struct{}, 1),
	}
	for i := range s.positions {
		s.positions[i] = nowhere
	}
	for i := range s.isolated {
		s.isolated[i] = map[uint32]time.Time{}
	}
	return s
}

// noteHeavy does not block. A source that is passed over now is noted again while it stays heavy.
func (s *steering) noteHeavy(source netip.Addr) {
	select {
	case s.heavy <- source:
	default:
	}
}

// Relocate says that other sockets on the address may have closed, which moves the lanes in the kernel's list.
func (s *steering) Relocate() {
	select {
	case s.relocate <- struct{}{}:
	default:
	}
}

func (s *steering) run(ctx context.Context) {
	relocation := time.NewTimer(0)
	defer relocation.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case source := <-s.heavy:
			s.isolate(source)
		case <-s.relocate:
			relocation.Reset(0)
		case <-relocation.C:
			relocation.Reset(s.review(ctx))
		}
	}
}

// isolate takes the source and all others that are waiting, so that the kernel compiles one program for them.
func (s *steering) isolate(source netip.Addr) {
	now := time.Now()
	changed := s.prolong(source, now)
	for range len(s.heavy) {
		changed = s.prolong(<-s.heavy, now) || changed
	}
	if changed {
		s.report(s.attach())
	}
}

// prolong reports whether the source is newly isolated.
func (s *steering) prolong(source netip.Addr, now time.Time) bool {
	id := fingerprint(source)
	isolated := s.isolated[id>>laneShift]
	_, known := isolated[id]
	if !known && len(isolated) >= maxIsolated {
		return false
	}
	isolated[id] = now.Add(isolationLasts)
	return !known
}

func (s *steering) expire(now time.Time) {
	for _, isolated := range s.isolated {
		maps.DeleteFunc(isolated, func(_ uint32, until time.Time) bool { return now.After(until) })
	}
}

// review finds the lanes again, and returns when to do so next.
func (s *steering) review(ctx context.Context) time.Duration {
	s.expire(time.Now())
	// The program belongs to all sockets on the address, so another process may have replaced it.
	s.report(s.attach())
	before := s.positions
	s.byKernel = !s.locate(ctx)
	if s.positions != before || s.byKernel {
		s.report(s.attach())
	}
	switch {
	case s.byKernel && ctx.Err() == nil:
		s.report(errNotLocated)
		return relocateLater
	case slices.Contains(s.positions[:], nowhere):
		wait := s.retryAfter
		s.retryAfter = min(2*wait, relocateEvery)
		return wait
	}
	s.retryAfter = relocateSooner
	return relocateEvery
}

func (s *steering) report(err error) {
	if err != nil && !s.warned {
		s.warned = true
		s.warn(err)
	}
}

func (s *steering) attach() error {
	// The kernel's hash would spread a flood over all lanes, and no probe would get through. So the sources
	// of a lane that has not been found go to another, or to the first socket on the address, usually CoreDNS's own.
	spare := position(0)
	if s.byKernel {
		spare = nowhere
	}
	if found := slices.IndexFunc(s.positions[:sharedLanes], func(at position) bool { return at != nowhere }); found >= 0 {
		spare = s.positions[found]
	}

	r, count := routes{probeMark: s.probeMark}, 0
	for i := range r.lanes {
		lane := &r.lanes[i]
		if lane.shared, lane.twin = s.positions[i], s.positions[sharedLanes+i]; lane.shared == nowhere {
			lane.shared = spare
		}
		if lane.twin != nowhere {
			lane.isolated = slices.Collect(maps.Keys(s.isolated[i]))
			count += len(lane.isolated)
		}
	}
	err := r.attach(s.lanes[0].raw)
	if err == nil {
		s.isolatedCount.Store(int32(count))
	}
	return err
}

// detach leaves the choice of a socket to the kernel. It attaches a program that names no position,
// since only kernels from 5.3 on can take a program away.
func (s *steering) detach() {
	for i := range s.positions {
		s.positions[i] = nowhere
	}
	s.byKernel = true
	_ = s.attach() // the old program's positions go with the lanes, which has the same effect
}

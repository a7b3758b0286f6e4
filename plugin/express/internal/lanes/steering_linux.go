package lanes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	// relocateEvery is how long a position can stay wrong after another process has closed a socket on the address.
	relocateEvery = 5 * time.Second
	// relocateSooner is for while a lane's position is unknown.
	relocateSooner = 100 * time.Millisecond
	// relocateLater is for when no probe arrives at all. Such a round is long, since it tries every position.
	relocateLater = time.Minute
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
	isolation isolation
	warned    bool
	// byKernel leaves the choice of a socket to the kernel while no lane's position is known.
	byKernel bool
}

func newSteering(warn func(error)) *steering {
	s := &steering{
		warn: warn, probeMark: rand.Uint32(), isolation: isolation{},
		heavy: make(chan netip.Addr, maxIsolated), relocate: make(chan struct{}, 1),
	}
	for i := range s.positions {
		s.positions[i] = nowhere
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

func (s *steering) relocateSoon() {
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
	changed := s.isolation.add(fingerprint(source), now)
	for range len(s.heavy) {
		changed = s.isolation.add(fingerprint(<-s.heavy), now) || changed
	}
	if changed {
		s.report(s.attach())
	}
}

// review finds the lanes again, and returns when to do so next.
func (s *steering) review(ctx context.Context) time.Duration {
	s.isolation.expire(time.Now())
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
		return relocateSooner
	}
	return relocateEvery
}

func (s *steering) report(err error) {
	if err != nil && !s.warned {
		s.warned = true
		s.warn(err)
	}
}

func (s *steering) routes() routes {
	r := routes{probeMark: s.probeMark, isolated: map[uint32]position{}}
	for _, at := range s.positions[:sharedLanes] {
		if at != nowhere {
			r.shared = append(r.shared, at)
		}
	}
	if len(r.shared) == 0 && !s.byKernel {
		// The kernel's hash would spread a flood over all lanes, and no probe would get through.
		// The first socket on the address, usually CoreDNS's own, takes everything for this moment.
		r.shared = []position{0}
	}
	for source, stay := range s.isolation {
		if at := s.positions[sharedLanes+stay.lane]; at != nowhere {
			r.isolated[source] = at
		}
	}
	return r
}

func (s *steering) attach() error {
	routes := s.routes()
	assembled, err := bpf.Assemble(routes.program())
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(assembled))
	for i, instruction := range assembled {
		filter[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	err = s.lanes[0].control(func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	})
	if err != nil {
		return fmt.Errorf("SO_ATTACH_REUSEPORT_CBPF: %w", err)
	}
	s.isolatedCount.Store(int32(len(routes.isolated)))
	return nil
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

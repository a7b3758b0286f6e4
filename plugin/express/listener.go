package express

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetdns/fleetdns/plugin/express/internal/lanes"
	"github.com/fleetdns/fleetdns/plugin/express/internal/workers"
	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const (
	// trimEvery is how long a worker stays without a task, at the least.
	trimEvery = 2 * time.Second
	// sweepEvery is how long a reply is kept without being asked for, at the least.
	// It is longer than the TTL after which a client with a cache asks again.
	sweepEvery = time.Minute
)

// listeners are under the server label of their address. Each outlives a reload that keeps
// express on that address, so that no queued packet is lost and heavy sources stay isolated.
var listeners lifecycle.Registry[string, *listener]

// listener is express's sockets and workers for one address.
type listener struct {
	label, address string
	// group is nil until the sockets are open, and if they cannot be.
	group atomic.Pointer[lanes.Group]

	workers  *workers.Pool
	places   fair.Places
	overload *overload
	counters listenerCounters

	// mu is held for reading during a batch. So once use has returned, the old backend gets no more questions.
	mu      sync.RWMutex
	backend *backend
}

func newListener(label, address string, first *backend) *listener {
	return &listener{
		label: label, address: address, backend: first,
		workers: workers.New(), overload: overloadOf(label), counters: countersOf(label),
	}
}

func (l *listener) use(b *backend) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.backend == b {
		return
	}
	close(l.backend.replaced)
	l.backend = b
}

func (l *listener) current() *backend {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.backend
}

func (l *listener) relocate() {
	if group := l.group.Load(); group != nil {
		group.Relocate()
	}
}

func (l *listener) run(ctx context.Context) {
	group := l.open(ctx)
	if group == nil {
		return
	}
	l.group.Store(group)
	l.tidyUntilDone(ctx)

	group.Retire()
	// The last replies need the sockets, but whoever stops this must not wait for slow upstreams.
	go func() {
		l.current().awaitQuestions()
		group.Close()
		l.workers.Close()
	}()
}

// open tries again after each reload. It returns nil if ctx ends first.
func (l *listener) open(ctx context.Context) *lanes.Group {
	warn := func(err error) { log.Warningf("On %s: %v", l.label, err) }
	for {
		reloaded := l.current().replaced
		group, err := lanes.Open(l.address, l, warn)
		if err == nil {
			return group
		}
		warnUnused(l.label, err.Error())
		select {
		case <-ctx.Done():
			return nil
		case <-reloaded:
		}
	}
}

func (l *listener) tidyUntilDone(ctx context.Context) {
	trims, sweeps := time.Tick(trimEvery), time.Tick(sweepEvery)
	for {
		select {
		case <-ctx.Done():
			return
		case <-trims:
			l.workers.Trim()
		case <-sweeps:
			l.current().replies.Sweep()
		}
	}
}

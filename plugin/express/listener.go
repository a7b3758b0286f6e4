package express

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetdns/fleetdns/plugin/express/internal/lanes"
	"github.com/fleetdns/fleetdns/plugin/express/internal/workers"
	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// trimEvery is how long a worker stays without a task, at the least.
const trimEvery = 2 * time.Second

// listeners are under the server label of their address. Each outlives a reload that keeps
// express on that address, so that no queued packet is lost and heavy sources stay isolated.
var listeners lifecycle.Registry[string, *listener]

// listener is express's sockets and workers for one address.
type listener struct {
	label, address string
	// group is nil until the sockets are open, and if they cannot be.
	group atomic.Pointer[lanes.Group]

	workers *workers.Pool
	places  fair.Places
	packets prometheus.Counter

	// mu is held for reading during a batch. So once use has returned, the old backend gets no more questions.
	mu      sync.RWMutex
	backend *backend
}

func newListener(label, address string, first *backend) *listener {
	return &listener{
		label: label, address: address, backend: first,
		workers: workers.New(), packets: packetCount.WithLabelValues(label),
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
	for trims := time.Tick(trimEvery); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-trims:
			l.workers.Trim()
		}
	}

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
	for warned := ""; ; {
		reloaded := l.current().replaced
		group, err := lanes.Open(l.address, l, warn)
		if err == nil {
			return group
		}
		if err.Error() != warned {
			warned = err.Error()
			warnUnused(l.label, warned)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-reloaded:
		}
	}
}

// Serve implements lanes.Handler. It answers what it can from kept replies, and gives the rest to workers.
func (l *listener) Serve(packets []lanes.Packet, replies *lanes.Replies) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	b, began := l.backend, now()

	scratch := scratches.Get().(*scratch)
	defer scratches.Put(scratch)
	var (
		reused     [lanes.BatchSize]keptReply
		querySizes [lanes.BatchSize]int
		count      int
	)
	for i := range packets {
		packet, kept := &packets[i], &reused[count]
		current, key := b.find(scratch, kept, packet.Data, packet.From.Addr.Addr(), false, began)
		if !current {
			l.runChain(b, packet, key, began, replies)
			continue
		}
		replies.Buffer = kept.appendTo(replies.Buffer, packet.Data, began)
		replies.Commit(packet.From)
		countUnchained(packet.From.Addr.Addr(), packet.Data, kept.template.Rcode())
		querySizes[count] = len(packet.Data)
		count++
	}

	l.packets.Add(float64(len(packets)))
	if count == 0 {
		return
	}
	b.reused.Add(float64(count))
	took := time.Duration(now() - began)
	for i := range count {
		reused[i].count(querySizes[i], took)
	}
}

// runChain has a worker answer, if the source has a place. With a key, the reply is kept under it if it can be.
func (l *listener) runChain(b *backend, packet *lanes.Packet, key string, arrived instant, replies *lanes.Replies) {
	source := packet.From.Addr.Addr()
	if !l.places.Take(source, b.maxWorkers) {
		b.overload.workersFull(source, packet.Data)
		return
	}
	q := newRequest(l, b, packet.From, key, arrived)
	if accepted := q.accept(packet.Data, replies); !accepted {
		l.places.Release(source)
		return
	}
	b.underWay.Add(1)
	l.workers.Go(q)
}

// Shed implements lanes.Handler.
func (l *listener) Shed(packet *lanes.Packet) {
	l.current().overload.backlogFull(packet.From.Addr.Addr(), packet.Data)
}

// Overflowed implements lanes.Handler.
func (l *listener) Overflowed(dropped int, sample []lanes.Packet) {
	l.current().overload.queueFull(dropped, sample)
}

package seqforward

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
)

const (
	// defaultMaxConcurrent carries 16,000 questions a second through the quarter second that a failover takes.
	defaultMaxConcurrent = 4096
	// leastMaxConcurrent keeps a server with very little memory useful.
	leastMaxConcurrent = 256
	// memoryPerPlace is the memory limit that each waiting question needs. A question holds about 20 KiB,
	// most of it the stack of its goroutine, so all together take under a sixth of the limit. The rest is
	// for the cluster's records, the cache, and the room without which garbage collection never ends.
	memoryPerPlace = 128 << 10
)

// maxConcurrentFor returns the default for a memory limit of the Go runtime.
func maxConcurrentFor(memoryLimit int64) int {
	return int(min(max(memoryLimit/memoryPerPlace, leastMaxConcurrent), defaultMaxConcurrent))
}

// limit keeps half the room from pinned questions that are stuck on a dead first rank,
// so that they cannot crowd out those that the others would answer.
func (f *forwarder) limit(pinned bool) int {
	isAlive := func(u *failover.Upstream) bool { return u.State() != failover.Down }
	if list := f.list.Load(); pinned && slices.Contains(list.ranks, 1) && !slices.ContainsFunc(list.firstRank(), isAlive) {
		return (f.cfg.maxConcurrent + 1) / 2
	}
	return f.cfg.maxConcurrent
}

// sourceOf returns the client's address as express knows it. Without express all clients count as one.
func sourceOf(ctx context.Context) netip.Addr {
	if asked := inquiry.From(ctx); asked != nil {
		return asked.Source
	}
	return netip.Addr{}
}

// reportRefusal returns the error for the errors plugin to log, or nil if express logs it, at a bounded rate.
func reportRefusal(ctx context.Context, name string, limit int) error {
	stockMetrics().rejected.Inc()
	oncall.CountShed(1)
	oncall.ExplainerOf(ctx).Sayf("seqforward has no room for another question of this client (max_concurrent).")
	if asked := inquiry.From(ctx); asked != nil {
		asked.Overload.ForwardRefused(asked.Source, name)
		return nil
	}
	return fmt.Errorf("more than %d questions are in flight (max_concurrent)", limit)
}

// flights joins identical questions. It is around the whole of failover, so an upstream's
// health is judged once for each real exchange.
type flights struct {
	mu    sync.Mutex // guards byKey, and the fields of each flight until it has its result
	byKey map[flightKey]*flight
}

// flightKey keeps TCP clients apart, since the question of a UDP client may settle for a truncated reply.
type flightKey struct {
	key string
	tcp bool
}

// flight can go on after it has a result, which is then a stale reply. Those who join get that at once.
type flight struct {
	// done is made by the first to join, since most flights have no one but their leader.
	done      chan struct{}
	result    result
	hasResult bool
}

// enter returns the flight for a key. The caller leads it if it is new, and else may wait for its done.
func (f *flights) enter(key flightKey) (current *flight, leads bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if current = f.byKey[key]; current == nil {
		if f.byKey == nil {
			f.byKey = map[flightKey]*flight{}
		}
		current = new(flight)
		f.byKey[key] = current
		return current, true
	}
	if current.done == nil {
		if current.done = make(chan struct{}); current.hasResult {
			close(current.done)
		}
	}
	return current, false
}

// publish gives a flight its result, unless it has one.
func (f *flights) publish(led *flight, got result) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if led.hasResult {
		return
	}
	got.reply = nil // that is the leader's own
	led.result, led.hasResult = got, true
	if led.done != nil {
		close(led.done)
	}
}

func (f *flights) leave(key flightKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.byKey, key)
}

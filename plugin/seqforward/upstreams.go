package seqforward

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
)

// order is the policy option.
type order string

const (
	sequential order = "sequential"
	random     order = "random"
	roundRobin order = "round_robin"
)

// firstPosition returns the upstream, of so many, that a question begins with.
func (f *forwarder) firstPosition(count int) int {
	switch f.cfg.order {
	case random:
		return rand.IntN(count)
	case roundRobin:
		return int((f.turns.Add(1) - 1) % uint64(count))
	default:
		return 0
	}
}

// upstreamList is the upstreams in order. It never changes, so a question keeps the one that it began with.
type upstreamList struct {
	upstreams []*failover.Upstream
	observers []*observer
	// ranks says whose word counts more. Upstreams of one rank are taken to know the same names.
	ranks  []int
	rankOf map[store.Origin]int
	// stamp leaves 0 when another list takes over.
	stamp atomic.Uint64
}

// add gives the addresses of one host name one rank, and under any policy but sequential all upstreams.
func (l *upstreamList) add(upstream *failover.Upstream, watcher *observer, policy order) {
	if l.rankOf == nil {
		l.rankOf = map[store.Origin]int{}
	}
	rank, known := l.rankOf[watcher.origin]
	if !known && policy == sequential {
		rank = len(l.rankOf)
	}
	l.rankOf[watcher.origin] = rank
	l.upstreams, l.observers, l.ranks = append(l.upstreams, upstream), append(l.observers, watcher), append(l.ranks, rank)
}

func (l *upstreamList) firstRank() []*failover.Upstream {
	if end := slices.Index(l.ranks, 1); end >= 0 {
		return l.upstreams[:end]
	}
	return l.upstreams
}

func (l *upstreamList) position(target targets.Target) int {
	name := target.String()
	return slices.IndexFunc(l.observers, func(o *observer) bool { return o.name == name })
}

func (l *upstreamList) String() string {
	names := make([]string, len(l.observers))
	for i, o := range l.observers {
		names[i] = o.name
	}
	return strings.Join(names, ", ")
}

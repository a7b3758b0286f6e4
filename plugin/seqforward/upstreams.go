package seqforward

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin/pkg/rcode"
	"github.com/prometheus/client_golang/prometheus"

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
func (l *upstreamList) add(o *observer, policy order) {
	rank, known := l.rankOf[o.origin]
	if !known && policy == sequential {
		rank = len(l.rankOf)
	}
	l.rankOf[o.origin] = rank
	l.upstreams, l.observers, l.ranks = append(l.upstreams, o.upstream), append(l.observers, o), append(l.ranks, rank)
}

func (l *upstreamList) firstRank() []*failover.Upstream {
	if end := slices.Index(l.ranks, 1); end >= 0 {
		return l.upstreams[:end]
	}
	return l.upstreams
}

// find returns nil for a target that is not listed.
func (l *upstreamList) find(target targets.Target) *observer {
	name := target.String()
	if i := slices.IndexFunc(l.observers, func(o *observer) bool { return o.name == name }); i >= 0 {
		return l.observers[i]
	}
	return nil
}

func (l *upstreamList) String() string {
	names := make([]string, len(l.observers))
	for i, o := range l.observers {
		names[i] = o.name
	}
	return strings.Join(names, ", ")
}

// stockProxyName is the proxy_name label that dashboards made for forward select.
const stockProxyName = "forward"

// observer is an entry of a stanza's list. It turns what happens to its upstream into log lines and metrics.
type observer struct {
	upstream   *failover.Upstream
	unregister func()

	zone   string
	target targets.Target
	// name is the whole target, and addr its address alone, which is how stock names it.
	name, addr string
	addrFunc   func() string
	origin     store.Origin

	// The series of the hot path are looked up once.
	resends, fallbackAnswers prometheus.Counter
	durations                [16]func() prometheus.Observer
	udpReused                func() prometheus.Counter

	// resolvedAt is when it last resolved a question, and stuckAt when it last failed one slowly, with none resolved meanwhile.
	// They count from created, so that they can be atomic.
	created             time.Time
	resolvedAt, stuckAt atomic.Int64

	// roundTrip is a moving average, in nanoseconds, and cause that of the last change of state.
	roundTrip atomic.Int64
	cause     atomic.Pointer[string]
}

func newObserver(zone string, target targets.Target) *observer {
	o := &observer{created: time.Now(), zone: zone, target: target, name: target.String(), addr: target.HostPort(), origin: store.OriginOf(target.Origin())}
	o.addrFunc = func() string { return o.addr }
	o.resends, o.fallbackAnswers = resendCount.WithLabelValues(o.name), fallbackCount.WithLabelValues(o.name)
	for code := range o.durations {
		o.durations[code] = sync.OnceValue(func() prometheus.Observer { return o.duration(code) })
	}
	o.udpReused = sync.OnceValue(func() prometheus.Counter {
		return stockMetrics().reused.WithLabelValues(stockProxyName, o.addr, "udp")
	})
	// So that the first failover shows as an increase.
	for _, reason := range failover.Reasons {
		failoverCount.WithLabelValues(o.name, string(reason))
	}
	return o
}

func (o *observer) close() {
	o.unregister()
	o.upstream.Close()
}

func (o *observer) onResolved(now time.Time) { o.resolvedAt.Store(int64(now.Sub(o.created))) }

func (o *observer) onSlowFailure(began, now time.Time) {
	if o.resolvedAt.Load() <= int64(began.Sub(o.created)) {
		o.stuckAt.Store(int64(now.Sub(o.created)))
	}
}

func (o *observer) isStuck(now time.Time) bool {
	stuckAt := o.stuckAt.Load()
	return stuckAt > o.resolvedAt.Load() && now.Sub(o.created)-time.Duration(stuckAt) < troubleLasts
}

func (o *observer) Changed(state failover.State, cause string) {
	o.cause.Store(&cause)
	if state == failover.Up {
		log.Infof("Upstream %s for %s is back in use: %s", o.name, o.zone, cause)
	} else {
		log.Warningf("Upstream %s for %s is %s: %s", o.name, o.zone, state, cause)
	}
}

func (o *observer) duration(code int) prometheus.Observer {
	return stockMetrics().duration.WithLabelValues(stockProxyName, o.addr, rcode.ToString(code))
}

func (o *observer) Replied(code int, took time.Duration) {
	// Of two replies at once one may be lost, which an average can bear.
	o.roundTrip.Store((7*cmp.Or(o.roundTrip.Load(), int64(took)) + int64(took)) / 8)
	if code < len(o.durations) {
		o.durations[code]().Observe(took.Seconds())
	} else {
		o.duration(code).Observe(took.Seconds())
	}
}

func (o *observer) Resent() { o.resends.Inc() }

func (o *observer) ProbeUnanswered() {
	stockMetrics().probeFailures.WithLabelValues(stockProxyName, o.addr).Inc()
}

func (o *observer) PassedOver(reason failover.Reason) {
	failoverCount.WithLabelValues(o.name, string(reason)).Inc()
}

func (o *observer) connection(protocol string, reused bool) {
	switch {
	case !reused:
		stockMetrics().opened.WithLabelValues(stockProxyName, o.addr, protocol).Inc()
	case protocol == "udp":
		o.udpReused().Inc()
	default:
		stockMetrics().reused.WithLabelValues(stockProxyName, o.addr, protocol).Inc()
	}
}

// seriesMu keeps one stanza from deleting the series of an upstream that another is just taking up.
var seriesMu sync.Mutex

// forgetSeries deletes the series of a name's former address, of which there would else be ever more.
func (o *observer) forgetSeries() {
	seriesMu.Lock()
	defer seriesMu.Unlock()
	if _, inUse := openUpstreams.Find(use{upstream: o.name}); inUse || o.target.Hostname == "" {
		return
	}
	own, stock := prometheus.Labels{"to": o.name}, prometheus.Labels{"proxy_name": stockProxyName, "to": o.addr}
	for _, counters := range []*prometheus.CounterVec{failoverCount, resendCount, fallbackCount} {
		counters.DeletePartialMatch(own)
	}
	series := stockMetrics()
	for _, vec := range []*prometheus.MetricVec{series.duration.MetricVec, series.probeFailures.MetricVec, series.reused.MetricVec, series.opened.MetricVec} {
		vec.DeletePartialMatch(stock)
	}
}

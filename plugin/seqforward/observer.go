package seqforward

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin/pkg/rcode"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
)

// stockProxyName is the proxy_name label that dashboards made for forward select.
const stockProxyName = "forward"

// observer turns what happens to one upstream into log lines and metrics.
type observer struct {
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

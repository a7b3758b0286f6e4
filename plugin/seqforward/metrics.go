package seqforward

import (
	"slices"
	"sync"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/stockmetrics"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
)

func counter(subsystem, name, help string) prometheus.CounterOpts {
	return prometheus.CounterOpts{Namespace: plugin.Namespace, Subsystem: subsystem, Name: name, Help: help}
}

var (
	failoverCount   = promauto.NewCounterVec(counter(pluginName, "failovers_total", "Questions that went past an upstream to a later one."), []string{"to", "reason"})
	resendCount     = promauto.NewCounterVec(counter(pluginName, "resends_total", "Unanswered questions sent again to the same upstream."), []string{"to"})
	fallbackCount   = promauto.NewCounterVec(counter(pluginName, "fallback_answers_total", "Answers taken from an upstream that is not first in its list."), []string{"to"})
	joinedCount     = promauto.NewCounter(counter(pluginName, "joined_total", "Questions that shared the exchange of an identical one."))
	unansweredCount = promauto.NewCounter(counter(pluginName, "unanswered_total", "Questions to which no upstream replied in time."))

	stateDesc = prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, pluginName, "upstream_state"),
		"1 for the state that an upstream is in, and 0 for the others.", []string{"server", "zone", "view", "from", "to", "state"}, nil)
)

func init() {
	prometheus.MustRegister(prometheus.CollectorFunc(collectStates), prometheus.NewGaugeFunc(
		prometheus.GaugeOpts(counter(pluginName, "store_bytes", "The memory that the kept replies take.")),
		func() float64 { return float64(sharedStore().Size()) }))
}

// collectStates reads the running stanzas at each scrape, so no series outlives its upstream.
func collectStates(metrics chan<- prometheus.Metric) {
	// During a reload a stanza and its successor have the same labels. The successor reports.
	reported := map[[5]string]bool{}
	for _, f := range slices.Backward(forwarders.All()) {
		for _, o := range f.list.Load().observers {
			labels := [5]string{lifecycle.ServerLabel(f.server), f.server.Zone, f.server.ViewName, f.zone(), o.name}
			if reported[labels] {
				continue
			}
			reported[labels] = true
			current := o.upstream.State()
			for _, state := range failover.States {
				value := 0.0
				if state == current {
					value = 1
				}
				metrics <- prometheus.MustNewConstMetric(stateDesc, prometheus.GaugeValue, value, append(labels[:], state.String())...)
			}
		}
	}
}

// stockSeries are the metrics of stock forward, which dashboards read.
type stockSeries struct {
	duration                      *prometheus.HistogramVec
	probeFailures, reused, opened *prometheus.CounterVec
	allDown, rejected             prometheus.Counter
}

// stockMetrics is lazy, since stock's collectors can be adopted only after stock's init has run.
var stockMetrics = sync.OnceValue(func() *stockSeries {
	perUpstream := func(more ...string) []string { return append([]string{"proxy_name", "to"}, more...) }
	return &stockSeries{
		duration: stockmetrics.Adopt(prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: plugin.Namespace, Subsystem: "proxy", Name: "request_duration_seconds", Help: "Histogram of the time each request took.",
			Buckets: plugin.TimeBuckets, NativeHistogramBucketFactor: plugin.NativeHistogramBucketFactor,
		}, perUpstream("rcode"))),
		probeFailures: stockmetrics.Adopt(prometheus.NewCounterVec(counter("proxy", "healthcheck_failures_total", "Counter of the number of failed healthchecks."), perUpstream())),
		reused:        stockmetrics.Adopt(prometheus.NewCounterVec(counter("proxy", "conn_cache_hits_total", "Counter of connection cache hits per upstream and protocol."), perUpstream("proto"))),
		opened:        stockmetrics.Adopt(prometheus.NewCounterVec(counter("proxy", "conn_cache_misses_total", "Counter of connection cache misses per upstream and protocol."), perUpstream("proto"))),
		allDown:       stockmetrics.Adopt(prometheus.NewCounter(counter("forward", "healthcheck_broken_total", "Counter of the number of complete failures of the healthchecks."))),
		rejected: stockmetrics.Adopt(prometheus.NewCounter(counter("forward", "max_concurrent_rejects_total",
			"Counter of the number of queries rejected because the concurrent queries were at maximum."))),
	}
})

// cacheSeries are the metrics of stock cache.
type cacheSeries struct {
	requests, misses, stale, hits, evictions *prometheus.CounterVec
	entries                                  *prometheus.GaugeVec
}

var cacheMetrics = sync.OnceValue(func() *cacheSeries {
	perBlock, perKind := []string{"server", "zones", "view"}, []string{"server", "type", "zones", "view"}
	adopt := func(name, help string, labels []string) *prometheus.CounterVec {
		return stockmetrics.Adopt(prometheus.NewCounterVec(counter("cache", name, help), labels))
	}
	return &cacheSeries{
		requests:  adopt("requests_total", "The count of cache requests.", perBlock),
		misses:    adopt("misses_total", "The count of cache misses. Deprecated, derive misses from cache hits/requests counters.", perBlock),
		stale:     adopt("served_stale_total", "The number of requests served from stale cache entries.", perBlock),
		hits:      adopt("hits_total", "The count of cache hits.", perKind),
		evictions: adopt("evictions_total", "The count of cache evictions.", perKind),
		entries:   stockmetrics.Adopt(prometheus.NewGaugeVec(prometheus.GaugeOpts(counter("cache", "entries", "The number of elements in the cache.")), perKind)),
	}
})

// cacheMeters are a stanza's series among the cacheMetrics.
type cacheMeters struct {
	requests, misses, stale prometheus.Counter
	success, denial         kindMeters
}

type kindMeters struct {
	hits       prometheus.Counter
	countReuse func()
	stored     store.MeterID
}

// discarded takes the counts that belong to no series.
var discarded = prometheus.NewCounter(prometheus.CounterOpts{Name: "discarded"})

// newCacheMeters counts only stale answers unless the stanza is its block's cache.
func newCacheMeters(kept *store.Store, server *dnsserver.Config, caches bool) *cacheMeters {
	series, label := cacheMetrics(), lifecycle.ServerLabel(server)
	m := &cacheMeters{requests: discarded, misses: discarded, stale: series.stale.WithLabelValues(label, server.Zone, server.ViewName)}
	m.success.hits, m.denial.hits = discarded, discarded
	if !caches || server.Handler("cache") != nil {
		return m
	}
	m.requests = series.requests.WithLabelValues(label, server.Zone, server.ViewName)
	m.misses = series.misses.WithLabelValues(label, server.Zone, server.ViewName)
	for kind, meters := range map[string]*kindMeters{"success": &m.success, "denial": &m.denial} {
		labels := []string{label, kind, server.Zone, server.ViewName}
		meters.hits = series.hits.WithLabelValues(labels...)
		meters.stored = kept.MeterID(store.Meter{Entries: series.entries.WithLabelValues(labels...), Evictions: series.evictions.WithLabelValues(labels...)})
		meters.countReuse = func() {
			m.requests.Inc()
			meters.hits.Inc()
		}
	}
	return m
}

// of counts a failure as a denial, as stock does.
func (m *cacheMeters) of(kind exchange.Kind) *kindMeters {
	if kind == exchange.Positive {
		return &m.success
	}
	return &m.denial
}

package express

import (
	"context"
	"slices"
	"strings"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/cache"
	"github.com/coredns/coredns/plugin/pkg/response"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetdns/fleetdns/plugin/internal/stockmetrics"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// The cache plugin's counters, which a reused reply of the cache must move too.
var (
	cacheRequests = cacheCounter("requests_total", "The count of cache requests.", "server", "zones", "view")
	cacheHits     = cacheCounter("hits_total", "The count of cache hits.", "server", "type", "zones", "view")
)

func cacheCounter(name, help string, labels ...string) *prometheus.CounterVec {
	return stockmetrics.Adopt(prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: plugin.Namespace, Subsystem: "cache", Name: name, Help: help}, labels))
}

// cacheView is what express knows of a block's cache plugin.
type cacheView struct {
	zones, bypassed zones.List
	// watched is set if the cache's replies may be reused.
	watched bool
}

// viewCache returns nil if the block has no cache. It must be called before any question is served.
func viewCache(config *dnsserver.Config, reuse bool) *cacheView {
	stock, found := config.Handler("cache").(*cache.Cache)
	if !found {
		return nil
	}
	view := &cacheView{zones: stock.Zones, watched: reuse && stock.Next != nil}
	for _, h := range config.Handlers() {
		if bypasser, found := h.(cache.ZoneBypasser); found {
			view.bypassed = append(view.bypassed, bypasser.CacheBypassZones()...)
		}
	}
	if view.watched {
		stock.Next = missWatcher{stock.Next}
	}
	return view
}

// covers reports whether the cache looks a name up. v may be nil.
func (v *cacheView) covers(name string) bool {
	if v == nil {
		return false
	}
	name = zones.Lower(name)
	return v.zones.Contains(name) && !v.bypassed.Contains(name)
}

// gave reports whether the reply to a name that the cache covers was a hit.
func (v *cacheView) gave(q *request) bool { return v.watched && !q.candidate.passedCache.Load() }

// counters returns those that a hit moves.
func (v *cacheView) counters(server, kind string) []prometheus.Counter {
	zones := strings.Join(v.zones, ",")
	return []prometheus.Counter{cacheRequests.WithLabelValues(server, zones, ""), cacheHits.WithLabelValues(server, kind, zones, "")}
}

// hitKind returns the part of the cache that a reply is from.
func hitKind(reply *dns.Msg) string {
	kind, _ := response.Typify(reply, processStart) // the time matters only for signatures, and no kept reply has one
	if kind == response.NameError || kind == response.NoData || endsInDenial(reply) {
		return cache.Denial
	}
	return cache.Success
}

// endsInDenial reports whether a reply has only the CNAMEs that lead to a name without the type (RFC 2308, section 2.2).
func endsInDenial(reply *dns.Msg) bool {
	hasSOA := slices.ContainsFunc(reply.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeSOA })
	return hasSOA && len(reply.Answer) > 0 && reply.Answer[len(reply.Answer)-1].Header().Rrtype != reply.Question[0].Qtype
}

// missWatcher stands right behind the cache, under the name of the plugin that does, and notes the questions that get so far.
type missWatcher struct{ plugin.Handler }

// ServeDNS implements plugin.Handler.
func (m missWatcher) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if q := requestOf(ctx); q != nil && q.candidate != nil {
		q.candidate.passedCache.Store(true)
	}
	return m.Handler.ServeDNS(ctx, w, r)
}

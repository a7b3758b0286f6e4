package express

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metrics"
	"github.com/coredns/coredns/plugin/metrics/vars"
	"github.com/coredns/coredns/plugin/pkg/rcode"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
)

// This file moves the metrics of the prometheus plugin as that would. TestNoClientCanTell fails if the plugin changes them.

// prometheusView is what express knows of a block's prometheus plugin.
type prometheusView struct {
	stock *metrics.Metrics
	// pluginLabel names the plugin that follows it, which it takes for the writer of every reply.
	pluginLabel string
}

// viewPrometheus returns nil if the block has no such plugin.
func viewPrometheus(config *dnsserver.Config) *prometheusView {
	handlers := config.Handlers()
	at := slices.IndexFunc(handlers, func(h plugin.Handler) bool { return h.Name() == "prometheus" })
	if at < 0 || at == len(handlers)-1 {
		return nil
	}
	return &prometheusView{stock: handlers[at].(*metrics.Metrics), pluginLabel: handlers[at+1].Name()}
}

// series are the stock plugins' metrics that the chain would move for a reply.
// They are looked up once, since finding them by their labels costs more than the rest of a reused reply.
type series struct {
	counters []prometheus.Counter
	// These are nil without the prometheus plugin.
	duration, querySize, replySize prometheus.Observer
}

func (s *series) count(querySize, replySize int, took time.Duration) {
	for _, counter := range s.counters {
		counter.Inc()
	}
	if s.duration != nil {
		s.duration.Observe(took.Seconds())
		s.querySize.Observe(float64(querySize))
		s.replySize.Observe(float64(replySize))
	}
}

// seriesKey has few values, since only a few types and two rcodes are reused.
type seriesKey struct {
	stanza        *stanza
	zone          string
	qtype         uint16
	rcode, family int
	proto         string
	do            bool
}

func (b *backend) seriesFor(block *stanza, p *passage) *series {
	// The plugin takes the zone before rewrite has acted, and the type after.
	key := seriesKey{stanza: block, qtype: p.seen.Qtype, rcode: p.reply.Rcode, proto: p.state.Proto(), family: p.state.Family(), do: p.state.Do()}
	if block.prometheus != nil {
		key.zone = cmp.Or(plugin.Zones(block.prometheus.stock.ZoneNames()).Matches(p.asked.Name), ".")
	}

	found, known := b.series.Load(key)
	if !known {
		found, _ = b.series.LoadOrStore(key, key.lookUp(b.server.Addr))
	}
	return found.(*series)
}

func (key seriesKey) lookUp(server string) *series {
	// Nothing is reused in a block that has a view.
	const view = ""
	s := new(series)
	if key.stanza.prometheus == nil {
		return s
	}

	s.counters = append(s.counters,
		vars.RequestCount.WithLabelValues(server, key.zone, view, key.proto, strconv.Itoa(key.family), dns.TypeToString[key.qtype]),
		vars.ResponseRcode.WithLabelValues(server, key.zone, view, rcode.ToString(key.rcode), key.stanza.prometheus.pluginLabel))
	if key.do {
		s.counters = append(s.counters, vars.RequestDo.WithLabelValues(server, key.zone, view))
	}
	s.duration = vars.RequestDuration.WithLabelValues(server, key.zone, view)
	s.querySize = vars.RequestSize.WithLabelValues(server, key.zone, view, key.proto)
	s.replySize = vars.ResponseSize.WithLabelValues(server, key.zone, view, key.proto)
	return s
}

package express

import (
	"net/netip"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// stanza is one use of the directive in a running Corefile.
type stanza struct {
	at       corefile.Place
	config   *dnsserver.Config
	findings blockFindings

	// prometheus is set at the start, and is nil if the block does not have that plugin.
	prometheus *prometheusView
}

// sourceDescriber is a plugin that knows who has an address, as clusterrecords does.
type sourceDescriber interface {
	DescribeSource(netip.Addr) string
}

// describers are those of the running stanzas' blocks.
var describers lifecycle.Registry[struct{}, sourceDescriber]

// start looks at the block's other plugins, whose handlers exist by now.
func (s *stanza) start() (stop func()) {
	if why := s.findings.noReuse; why != "" {
		log.Infof("%s - Replies are not reused, because %s. Batches and fair sharing still work.", s.at, why)
	}
	s.prometheus = viewPrometheus(s.config)

	for _, h := range s.config.Handlers() {
		if describer, found := h.(sourceDescriber); found {
			return describers.Add(describer)
		}
	}
	return func() {}
}

// describe returns what the cluster knows of a source, or "".
func describe(source netip.Addr) string {
	for _, describer := range describers.All() {
		if text := describer.DescribeSource(source); text != "" {
			return text
		}
	}
	return ""
}

// Package express is a CoreDNS plugin that answers repeated questions from packed replies,
// and keeps one client from starving the others.
package express

import (
	"net/netip"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const pluginName = "express"

var log = clog.NewWithPlugin(pluginName)

func init() {
	plugin.Register(pluginName, setup)
	corefile.RegisterWithoutCounterpart(pluginName, "answers stay the same, but cost more CPU, and one client's flood can starve the others")
}

func setup(c *caddy.Controller) error {
	at, err := parse(c)
	if err != nil {
		return plugin.Error(pluginName, err)
	}
	if _, checking := lifecycle.Checking(c); checking {
		return nil
	}

	blocks := lifecycle.Blocks(c)
	backends := lifecycle.PerInstance(c, backendsKey{}, func() *backends { return newBackends(c, blocks) })
	s := &stanza{at: at, config: dnsserver.GetConfig(c), backends: backends}
	s.policy = reusePolicy{exceptions: []exception{{why: "the Corefile has changed while it was being read"}}, reusesNothing: true}
	if c.ServerBlockIndex < len(blocks) {
		s.policy = policyOf(blocks[c.ServerBlockIndex], backends.ports)
	}
	lifecycle.Run(c, s.start)
	// Each socket gets a chain of its own, so only the link to the next plugin is in the handler.
	s.config.AddPlugin(func(next plugin.Handler) plugin.Handler { return &handler{stanza: s, next: next} })
	hook(s.config, backends)
	return nil
}

type backendsKey struct{}

func newBackends(c *caddy.Controller, blocks []lifecycle.Block) *backends {
	all := &backends{ports: inspectPorts(blocks)}
	// This stops before the plugins behind express do, which their last questions still need.
	lifecycle.Run(c, all.start)
	// A listener has one hook, and the last block to set it wins.
	for index, block := range blocks {
		if has(block, "shed") && !has(block, pluginName) {
			hook(lifecycle.ConfigOf(c, index), all)
		}
	}
	return all
}

func parse(c *caddy.Controller) (corefile.Place, error) {
	c.Next()
	at := corefile.Here(c)
	if c.NextArg() {
		return at, at.Errorf("unexpected %q; %s takes no arguments and no options", c.Val(), pluginName)
	}
	if c.Next() {
		return at, corefile.Here(c).Errorf("%w", plugin.ErrOnce)
	}
	if len(c.ServerBlockKeys) > 0 && len(plainPorts(c.ServerBlockKeys)) == 0 {
		return at, at.Errorf("%s serves plain DNS over UDP, and this server block has only other transports", pluginName)
	}
	return at, nil
}

// hook has CoreDNS tell backends of each server that is about to read UDP. No other call gives a plugin the
// server, and by then its socket is bound and a reload can no longer fail. What shed has set here stays in effect.
func hook(config *dnsserver.Config, backends *backends) {
	ofShed := config.UDPDecorateWriterFunc
	config.UDPDecorateWriterFunc = func(server *dnsserver.Server) dns.DecorateWriter {
		backends.attach(server)
		if ofShed == nil {
			return nil
		}
		return ofShed(server)
	}
}

// stanza is one use of the directive in a running Corefile.
type stanza struct {
	at       corefile.Place
	config   *dnsserver.Config
	backends *backends
	policy   reusePolicy

	// prometheus is set at the start, and is nil if the block does not have that plugin.
	prometheus *prometheusView
}

// sourceDescriber is a plugin that knows who has an address, as clusterrecords does.
type sourceDescriber interface {
	DescribeSource(netip.Addr) string
}

// stanzas are those that are running.
var stanzas lifecycle.Registry[struct{}, *stanza]

// start looks at the block's other plugins, whose handlers exist by now.
func (s *stanza) start() (stop func()) {
	for _, e := range s.policy.exceptions {
		log.Infof("%s - %s.", s.at, e)
	}
	s.prometheus = viewPrometheus(s.config)
	return stanzas.Add(s)
}

// describe returns what the cluster knows of a source, or "".
func describe(source netip.Addr) string {
	for _, s := range stanzas.All() {
		if describer, found := s.config.Handler("kubernetes").(sourceDescriber); found {
			if text := describer.DescribeSource(source); text != "" {
				return text
			}
		}
	}
	return ""
}

// Package express is a CoreDNS plugin that answers repeated questions from packed replies,
// and keeps one client from starving the others.
package express

import (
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

	config, found := dnsserver.GetConfig(c), surveyOf(c)
	s := &stanza{at: at, config: config, findings: found.about(c.ServerBlockIndex)}
	lifecycle.Run(c, s.start)
	// Each socket gets a chain of its own, so only the link to the next plugin is in the handler.
	config.AddPlugin(func(next plugin.Handler) plugin.Handler { return &handler{stanza: s, next: next} })

	backends := backendsOf(c, found)
	hook(config, backends)
	// A listener has one hook, and the last block to set it wins.
	for _, block := range found.takeShedBlocks() {
		other := *c // GetConfig goes by a controller's index, so a copy reaches another block
		other.ServerBlockIndex = block
		hook(dnsserver.GetConfig(&other), backends)
	}
	return nil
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

// Package seqforward is a CoreDNS plugin that forwards to upstreams in strict order,
// and fails over when one is silent, not when a question is slow.
package seqforward

import (
	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/edns"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const pluginName = "seqforward"

var log = clog.NewWithPlugin(pluginName)

func init() {
	plugin.Register(pluginName, setup)
	// The server refuses class CH unless a block has one of the plugins in this list.
	dnsserver.EnableChaos[pluginName] = struct{}{}
}

func setup(c *caddy.Controller) error {
	// Without this the server strips the extended error from our SERVFAIL.
	edns.SetSupportedOption(dns.EDNS0EDE)
	var forwarders []*forwarder
	for c.Next() {
		cfg, err := parse(c)
		if err != nil {
			return plugin.Error(pluginName, err)
		}
		forwarders = append(forwarders, newForwarder(c, cfg))
	}
	if stock, found := lifecycle.Sibling(c, "forward"); found {
		log.Warningf("%s - forward (%s) shares this server block and is asked first, wherever it is written: %s gets only the names that forward does not take",
			forwarders[0].cfg.at[pluginName], stock, pluginName)
	}

	hasNames := false
	for _, f := range forwarders {
		lifecycle.Run(c, f.start)
		surveyed, named := isSurveyed(c, f), len(f.names.list) > 0
		if surveyed || named {
			lifecycle.AfterAll(c, pluginName, func() {
				f.names.awaitFirstLookups()
				if surveyed {
					f.survey()
				}
			})
		}
		hasNames = hasNames || named
	}
	// Each socket gets a chain of its own, so only the link to the next plugin is in the handler.
	dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
		h := &handler{forwarders: forwarders, next: next}
		if hasNames {
			return lookupGuard{h}
		}
		return h
	})
	return nil
}

// maxSurveys is how many stanzas for zones other than the root have their upstreams probed at a start.
// A Corefile may have thousands, most of them seldom used, and a probe costs a socket and its reader.
const maxSurveys = 16

type surveysKey struct{}

// isSurveyed reports whether the stanza is surveyed. If not, it opens no socket before its first question.
func isSurveyed(c *caddy.Controller, f *forwarder) bool {
	if f.zone() == "." && f.server.Zone == "." {
		return true
	}
	count := lifecycle.PerInstance(c, surveysKey{}, func() *int { return new(int) })
	*count++
	return *count <= maxSurveys
}

// Package azuresync is a CoreDNS plugin that keeps Azure DNS zones and records for Cluster API's clusters.
package azuresync

import (
	"os"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const pluginName = "azuresync"

var log = clog.NewWithPlugin(pluginName)

func init() { plugin.Register(pluginName, setup) }

func setup(c *caddy.Controller) error {
	var configs []*config
	for c.Next() {
		cfg, err := parse(c, os.Getenv)
		if err == nil {
			err = checkOnlyWriter(c, cfg)
		}
		if err != nil {
			return plugin.Error(pluginName, err)
		}
		configs = append(configs, cfg)
	}

	for _, cfg := range configs {
		s, err := newStanza(cfg)
		if err != nil {
			return plugin.Error(pluginName, err)
		}
		lifecycle.Run(c, s.start)
		if answersNothing(lifecycle.Blocks(c)) {
			holdReadiness(c, s)
		}
		if cfg.serve {
			block := cname.BlockOf(c)
			dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
				block.Next = next
				return &handler{stanza: s, block: block}
			})
		}
	}
	return nil
}

// firstWriter is kept in the instance's storage, under its own zero value.
type firstWriter struct {
	key   string
	place corefile.Place
}

// checkOnlyWriter refuses a second stanza that writes in another way: they would share one finalizer and one condition.
func checkOnlyWriter(c *caddy.Controller, cfg *config) error {
	if cfg.serveOnly {
		return nil
	}
	own := firstWriter{cfg.writerKey(), cfg.at[pluginName]}
	first, found := c.Get(firstWriter{}).(firstWriter)
	if !found {
		c.Set(firstWriter{}, own)
	} else if first.key != own.key {
		return own.place.Errorf("another %s stanza (%s) has other options; all but one need \"serve only\"", pluginName, first.place)
	}
	return nil
}

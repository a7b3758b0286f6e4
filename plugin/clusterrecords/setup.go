// Package clusterrecords is a CoreDNS plugin that answers for Kubernetes Services and pods.
package clusterrecords

import (
	"cmp"
	"errors"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

const (
	pluginName = "clusterrecords"
	// stockName is the directive that this plugin replaces, and the name of its handler.
	stockName = "kubernetes"
)

var log = clog.NewWithPlugin(pluginName)

func init() { plugin.Register(pluginName, setup) }

func setup(c *caddy.Controller) error {
	s, err := newStanzaFrom(c)
	if err != nil {
		return plugin.Error(pluginName, err)
	}
	lifecycle.Run(c, s.start)
	lifecycle.AfterAll(c, pluginName, s.awaitStart)

	// Each socket gets a chain of its own, so only the link to the next plugin is in the handler.
	dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler {
		return &handler{stanza: s, next: next}
	})
	return nil
}

func newStanzaFrom(c *caddy.Controller) (*stanza, error) {
	if !slices.Contains(dnsserver.Directives, stockName) {
		return nil, errors.New("keep the kubernetes line in plugin.cfg: ready, cache and transfer find this plugin under that name")
	}
	cfg, err := parse(c)
	if err != nil {
		return nil, err
	}
	if stock, found := lifecycle.Sibling(c, stockName); found {
		return nil, cfg.at[pluginName].Errorf("%s takes the place of %q (%s), so a server block can have only one of them",
			pluginName, stockName, stock)
	}

	server := dnsserver.GetConfig(c)
	if cfg.answers.OwnAddrs, err = ownAddrs(server.ListenHosts); err != nil {
		log.Warningf("NS records will be missing, since this server's addresses are unknown: %v", err)
	}
	// A mistake in the Corefile comes before what this machine lacks, which -validate only warns of.
	prepared, unprepared := prepareStore(c, cfg)
	plan, err := planSnapshot(c, cfg, prepared)
	if err := cmp.Or(err, unprepared); err != nil {
		return nil, err
	}
	s := newStanza(cfg, prepared, plan, newAudience(c))
	s.block = cname.BlockOf(c)
	if _, found := lifecycle.Sibling(c, "ready"); found {
		s.joinReadiness(c)
	}
	return s, nil
}

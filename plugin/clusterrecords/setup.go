// Package clusterrecords is a CoreDNS plugin that answers for Kubernetes Services and pods.
package clusterrecords

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/snapshot"
	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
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

const (
	defaultTTL            = 5
	defaultStartupTimeout = 5 * time.Second
)

// config is a parsed stanza.
type config struct {
	answers        answer.Options
	fallthroughs   zones.List
	startupTimeout time.Duration
	snapshot       snapshot.File

	// These decide what is in the index. Stanzas that agree on them share one.
	connection kubeclient.Options
	limits     kubewatch.Limits
	manifests  []string
	selectors  slim.Selectors

	root string // what the root plugin makes relative paths relative to
	at   corefile.Places
}

func parse(c *caddy.Controller) (*config, error) {
	c.Next()
	cfg := &config{
		answers:        answer.Options{TTL: defaultTTL, Loaded: index.Time(time.Now().UnixNano()), Serials: new(answer.Serials)},
		startupTimeout: defaultStartupTimeout,
		root:           dnsserver.GetConfig(c).Root,
		at:             corefile.Places{pluginName: corefile.Here(c)},
	}
	if err := cfg.setZones(c.RemainingArgs(), c.ServerBlockKeys); err != nil {
		return nil, corefile.Here(c).Errorf("%w", err)
	}

	if err := options.ParseBlock(c, cfg, cfg.at); err != nil {
		return nil, err
	}
	if c.Next() {
		if c.Val() != pluginName {
			return nil, corefile.Here(c).Errorf("unexpected %q after the end of the stanza", c.Val())
		}
		return nil, corefile.Here(c).Errorf("%s: %w", pluginName, plugin.ErrOnce)
	}
	return cfg, cfg.checkCombinations()
}

func (cfg *config) setZones(args, serverBlockKeys []string) error {
	names, err := corefile.Zones(args)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		names = plugin.OriginsFromArgsOrServerBlock(nil, serverBlockKeys)
	}
	for _, name := range names {
		cfg.answers.Zones = append(cfg.answers.Zones, answer.NewZone(name))
	}
	if cfg.answers.PrimaryZone() == nil {
		return fmt.Errorf("the zones %q are all reverse zones; one must be a forward zone such as cluster.local", names)
	}
	return nil
}

func (cfg *config) warn(word, text string) { log.Warningf("%s - %s", cfg.at[word], text) }

func (cfg *config) checkCombinations() error {
	for _, pair := range [][2]string{
		{"namespace_labels", "namespaces"},
		{"zonal", "noendpoints"},
		{"endpoint", "manifests"}, {"tls", "manifests"}, {"kubeconfig", "manifests"}, {"snapshot", "manifests"},
		{"apiserver_qps", "manifests"}, {"apiserver_burst", "manifests"}, {"apiserver_max_inflight", "manifests"},
	} {
		if cfg.at.Has(pair[0]) && cfg.at.Has(pair[1]) {
			return cfg.at[pair[0]].Errorf("%q and %q cannot both be set; remove one", pair[0], pair[1])
		}
	}

	// Stock starts on these, so we do too.
	if cfg.at.Has("endpoint") && cfg.at.Has("kubeconfig") {
		cfg.warn("endpoint", "endpoint has no effect beside kubeconfig")
	}
	if cfg.at.Has("tls") && (!cfg.at.Has("endpoint") || cfg.at.Has("kubeconfig")) {
		cfg.warn("tls", "tls has no effect: it applies only to a connection made by endpoint")
	}
	if cfg.answers.NoEndpoints && cfg.answers.IgnoreEmptyService {
		cfg.warn("ignore", "with noendpoints every Service is empty, so ignore empty_service hides all cluster IPs")
	}
	if zone := cfg.answers.PrimaryZone().Name; len(cfg.answers.SearchSuffixes) > 0 && cfg.fallthroughs.Contains("svc."+zone) {
		cfg.warn("search_shortcut", "the suffixes of search_shortcut have no effect while "+zone+" falls through; limit fallthrough to the reverse zones")
	}
	return nil
}

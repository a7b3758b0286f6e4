package clusterrecords

import (
	"fmt"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/snapshot"
	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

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

package clusterrecords

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/apiwatch"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

const (
	defaultTTL            = 5
	defaultStartupTimeout = 5 * time.Second
)

// config is a parsed stanza.
type config struct {
	answers        answer.Options
	fallthroughs   []string
	startupTimeout time.Duration

	// These decide what is in the index. Stanzas that agree on them share one.
	connection kubeclient.Options
	limits     apiwatch.Limits
	manifests  []string
	selectors  slim.Selectors

	root string           // what the root plugin makes relative manifests relative to
	at   map[string]place // where the directive and each option last stood
}

// place is a line of a Corefile.
type place struct {
	file string
	line int
}

func (p place) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d - %w", p.file, p.line, fmt.Errorf(format, args...))
}

func (p place) warnf(format string, args ...any) { log.Warning(p.errorf(format, args...)) }

func parse(c *caddy.Controller) (*config, error) {
	here := func() place { return place{c.File(), c.Line()} }

	c.Next()
	cfg := &config{
		answers:        answer.Options{TTL: defaultTTL},
		startupTimeout: defaultStartupTimeout,
		root:           dnsserver.GetConfig(c).Root,
		at:             map[string]place{pluginName: here()},
	}
	if err := cfg.setZones(c.RemainingArgs(), c.ServerBlockKeys); err != nil {
		return nil, here().errorf("%w", err)
	}

	for open := true; open && c.NextBlock(); {
		word, at := c.Val(), here()
		args := c.RemainingArgs()
		// In a stanza on one line, the closing brace arrives as an argument.
		if last := len(args) - 1; last >= 0 && args[last] == "}" {
			args, open = args[:last], false
		}
		cfg.at[word] = at
		if err := cfg.set(word, args); err != nil {
			return nil, at.errorf("%w", err)
		}
	}
	if c.Next() {
		if c.Val() != pluginName {
			return nil, here().errorf("unexpected %q after the end of the stanza", c.Val())
		}
		return nil, here().errorf("%s: %w", pluginName, plugin.ErrOnce)
	}
	return cfg, cfg.checkCombinations()
}

func (cfg *config) setZones(args, serverBlockKeys []string) error {
	names, err := parseZones(args)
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

// parseZones expands CIDRs like CoreDNS's own helper, but does not pass over what it cannot read.
func parseZones(args []string) (zones []string, err error) {
	for _, arg := range args {
		names := plugin.Host(arg).NormalizeExact()
		if len(names) == 0 || strings.Contains(names[0], "/") && !strings.HasSuffix(names[0], ".arpa.") {
			return nil, fmt.Errorf("%q is neither a domain name nor a CIDR", arg)
		}
		zones = append(zones, names...)
	}
	return zones, nil
}

func (cfg *config) set(word string, args []string) error {
	opt, known := options[word]
	if !known {
		current := slices.DeleteFunc(slices.Sorted(maps.Keys(options)), func(word string) bool { return options[word].set == nil })
		return fmt.Errorf("unknown option %q; the options are %s", word, strings.Join(current, ", "))
	}
	usage := strings.TrimSpace(word + " " + opt.usage)
	switch {
	case opt.set == nil:
		cfg.at[word].warnf("%s is obsolete and has no effect; remove it", word)
		return nil
	case len(args) < opt.minArgs:
		return fmt.Errorf("%q lacks an argument; write: %s", strings.Join(append([]string{word}, args...), " "), usage)
	case len(args) > opt.maxArgs:
		return fmt.Errorf("%s: unexpected %q; write: %s", word, args[opt.maxArgs], usage)
	}
	if err := opt.set(cfg, args); err != nil {
		return fmt.Errorf("%s: %w", word, err)
	}
	return nil
}

func (cfg *config) has(word string) bool {
	_, found := cfg.at[word]
	return found
}

func (cfg *config) checkCombinations() error {
	for _, pair := range [][2]string{
		{"namespace_labels", "namespaces"},
		{"zonal", "noendpoints"},
		{"endpoint", "manifests"}, {"tls", "manifests"}, {"kubeconfig", "manifests"},
		{"apiserver_qps", "manifests"}, {"apiserver_burst", "manifests"}, {"apiserver_max_inflight", "manifests"},
	} {
		if cfg.has(pair[0]) && cfg.has(pair[1]) {
			return cfg.at[pair[0]].errorf("%q and %q cannot both be set; remove one", pair[0], pair[1])
		}
	}

	// Stock starts on these, so we do too.
	if cfg.has("endpoint") && cfg.has("kubeconfig") {
		cfg.at["endpoint"].warnf("endpoint has no effect beside kubeconfig")
	}
	if cfg.has("tls") && (!cfg.has("endpoint") || cfg.has("kubeconfig")) {
		cfg.at["tls"].warnf("tls has no effect: it applies only to a connection made by endpoint")
	}
	if cfg.answers.NoEndpoints && cfg.answers.IgnoreEmptyService {
		cfg.at["ignore"].warnf("with noendpoints every Service is empty, so ignore empty_service hides all cluster IPs")
	}
	return nil
}

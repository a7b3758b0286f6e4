// Package seqforward is a CoreDNS plugin that forwards to upstreams in strict order,
// and fails over when one is silent, not when a question is slow.
package seqforward

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"runtime/debug"
	"slices"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/edns"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	coretransport "github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/transport"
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

	for _, f := range forwarders {
		lifecycle.Run(c, f.start)
		if surveyed := isSurveyed(c, f); surveyed || len(f.names) > 0 {
			lifecycle.AfterAll(c, pluginName, func() {
				if f.followNames(); surveyed {
					failover.Survey(f.list.Load().upstreams)
				}
			})
		}
	}
	// Each socket gets a chain of its own, so only the link to the next plugin is in the handler.
	dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler { return &handler{forwarders: forwarders, next: next} })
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

const maxArguments = 15

// config is a parsed stanza.
type config struct {
	from, except, pinned zones.List
	sources              []targets.Source
	resolvers            []netip.AddrPort

	order         order
	policy        failover.Policy
	health        failover.Settings
	link          transport.Config // but for what differs between upstreams
	serverName    string
	preferUDP     bool
	fallbackTTL   uint32
	maxConcurrent int
	cache         cacheConfig
	// serveStale is 0 if that is off.
	serveStale time.Duration

	root string
	at   corefile.Places
}

func newConfig() *config {
	return &config{
		order:  sequential,
		policy: failover.Policy{Patience: 3500 * time.Millisecond},
		health: failover.Settings{
			Silence: 250 * time.Millisecond, MaxFails: 2,
			ProbeInterval: 500 * time.Millisecond, Probe: exchange.MustQuery(".", dns.TypeNS, true),
		},
		link:          transport.Config{TLS: &tls.Config{MinVersion: tls.VersionTLS12}, DoHMethod: http.MethodPost, Expire: 10 * time.Second},
		fallbackTTL:   5,
		cache:         cacheConfig{ttl: 3600, denialTTL: 1800}, // as in stock cache
		serveStale:    24 * time.Hour,
		maxConcurrent: maxConcurrentFor(debug.SetMemoryLimit(-1)),
	}
}

// parse reads the stanza whose first word is the present token.
func parse(c *caddy.Controller) (*config, error) {
	cfg, here := newConfig(), corefile.Here(c)
	cfg.root, cfg.at = dnsserver.GetConfig(c).Root, corefile.Places{pluginName: here}
	if c.Val() != pluginName {
		return nil, here.Errorf("unexpected %q after the end of the stanza", c.Val())
	}

	args := c.RemainingArgs()
	if len(args) < 2 {
		return nil, here.Errorf("a zone and an upstream are needed; write: %s FROM TO...", pluginName)
	}
	var err error
	if cfg.from, err = corefile.Zones(args[:1]); err != nil {
		return nil, here.Errorf("%w", err)
	}
	if err := options.ParseBlock(c, cfg, cfg.at); err != nil {
		return nil, err
	}
	if err := cfg.setSources(args[1:]); err != nil {
		return nil, here.Errorf("%w", err)
	}
	return cfg, cfg.checkCombinations()
}

func (cfg *config) setSources(args []string) error {
	if len(args) > maxArguments {
		return fmt.Errorf("%q is one upstream too many; %d may be listed", args[maxArguments], maxArguments)
	}
	var empty []error
	for _, arg := range args {
		if arg == "" {
			return corefile.ErrEmpty
		}
		source, err := targets.Parse(arg)
		if err != nil {
			return err
		}
		if source.File != nil && len(source.File.Targets()) == 0 {
			empty = append(empty, fmt.Errorf("%s has no usable nameserver line", source.File.Path))
		}
		cfg.sources = append(cfg.sources, source)
	}
	if len(empty) == len(args) {
		return fmt.Errorf("there is no upstream: %w", errors.Join(empty...))
	}
	for _, err := range empty {
		cfg.warn(pluginName, err.Error())
	}
	return nil
}

func (cfg *config) warn(word, text string) { log.Warningf("%s - %s", cfg.at[word], text) }

func (cfg *config) checkCombinations() error {
	list := targets.List(cfg.sources)
	if cfg.link.MaxAge > 0 && cfg.link.MaxAge < cfg.link.Expire {
		return cfg.at["max_age"].Errorf("max_age %s must not be less than expire %s", cfg.link.MaxAge, cfg.link.Expire)
	}
	for _, target := range list {
		if target.ServerName != "" && cfg.serverName != "" {
			return cfg.at["tls_servername"].Errorf("%s has a server name already; use that or tls_servername, not both", target)
		}
		if source := cfg.link.Source; source.IsValid() && target.Resolved() && source.Is4() != target.Addr.Addr().Is4() {
			cfg.warn("source_address", fmt.Sprintf("%s cannot be reached from %s, and will be down", target, source))
		}
	}
	if len(cfg.pinned) > 0 && cfg.order != sequential {
		return cfg.at["pin"].Errorf("pin: with policy %s no upstream is the first; give these zones a stanza of their own", cfg.order)
	}
	if first := cfg.sources[0].File; len(cfg.pinned) > 0 && first != nil && len(first.Targets()) == 0 {
		return cfg.at["pin"].Errorf("pin: %s has no usable nameserver line, so pinned names would go to %s", first.Path, list[0])
	}
	for _, zone := range cfg.pinned {
		if !cfg.from.Contains(zone) && !slices.ContainsFunc(cfg.from, func(from string) bool { return zones.Contains(zone, from) }) {
			return cfg.at["pin"].Errorf("pin: %q is outside this stanza's zone %s", zone, cfg.from[0])
		}
	}

	for _, needs := range []struct {
		words    []string
		what     string
		suitable func(targets.Target) bool
	}{
		{[]string{"tls", "tls_servername"}, "a tls://, https:// or quic:// upstream", targets.Target.Encrypted},
		{[]string{"doh_method"}, "an https:// upstream", func(t targets.Target) bool { return t.Scheme == coretransport.HTTPS }},
		{[]string{"force_tcp", "prefer_udp"}, "a plain DNS upstream", func(t targets.Target) bool { return !t.Encrypted() }},
		{[]string{"resolver"}, "a host name as upstream", func(t targets.Target) bool { return t.Hostname != "" }},
	} {
		for _, word := range needs.words {
			if cfg.at.Has(word) && !slices.ContainsFunc(list, needs.suitable) {
				cfg.warn(word, word+" has no effect without "+needs.what)
			}
		}
	}
	if cfg.preferUDP && cfg.link.ForceTCP {
		cfg.warn("prefer_udp", "prefer_udp has no effect beside force_tcp")
	}
	return nil
}

// linkTo returns the configuration of the link to one upstream.
func (cfg *config) linkTo(target targets.Target, onConnection func(protocol string, reused bool)) transport.Config {
	link := cfg.link
	link.Scheme, link.Addr, link.Connection = target.Scheme, target.Addr, onConnection
	link.TLS = link.TLS.Clone()
	link.TLS.ServerName = cmp.Or(target.ServerName, cfg.serverName, target.Hostname)
	return link
}

// takes reports whether the stanza forwards a lower-case name. As in stock, except never covers the zone's own name.
func (cfg *config) takes(name string) bool {
	return cfg.from.Contains(name) && (!cfg.except.Contains(name) || slices.Contains(cfg.from, name))
}

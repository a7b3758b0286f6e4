package seqforward

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	coretls "github.com/coredns/coredns/plugin/pkg/tls"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
)

type option = corefile.Option[*config]

// minInterval keeps probes from becoming a busy loop.
const minInterval = 10 * time.Millisecond

// Each entry ends with what -convert and -revert do with the option. The rules are in conversion.go.
var options = corefile.Convertible[*config]{
	"patience":     patienceOption("patience").Rewritten(corefile.Keep, revertPatience),
	"read_timeout": patienceOption("read_timeout").Rewritten(convertReadTimeout, corefile.Keep),
	"silence": durationOption(minInterval, func(cfg *config) *time.Duration { return &cfg.health.Silence }).
		DroppedByRevert("forward gives each question its read_timeout, 2s by default, before it asks the next upstream"),
	"failover": option{Usage: "RCODE...|none", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).addFailover}.
		Rewritten(corefile.Keep, revertFailover),
	"fallback_ttl": option{Usage: "SECONDS", MinArgs: 1, MaxArgs: 1, Set: (*config).setFallbackTTL}.
		DroppedByRevert("forward leaves the TTLs of later upstreams as they are"),
	"pin": zonesOption(func(cfg *config) *zones.List { return &cfg.pinned }).
		DroppedByRevert("each of these zones gets a forward of its own, with only the first upstream"),
	"cache": option{Usage: "[TTL [DENIAL_TTL]]", MaxArgs: 2, Set: (*config).setCache}.
		DroppedByRevert("the cache plugin takes its place"),
	"serve_stale": option{Usage: "DURATION|off", MinArgs: 1, MaxArgs: 1, Set: (*config).setServeStale}.
		DroppedByRevert("forward keeps no replies; the cache plugin has a serve_stale of its own"),
	"except": zonesOption(func(cfg *config) *zones.List { return &cfg.except }).Unchanged(),
	// The policy matters only with several upstreams, so convertUpstreams and revertUpstreams see to it.
	"policy": option{Usage: "sequential|random|round_robin", MinArgs: 1, MaxArgs: 1, Set: (*config).setOrder}.Unchanged(),

	"max_concurrent": corefile.CountOption(func(cfg *config) *int { return &cfg.maxConcurrent }).
		Rewritten(convertMaxConcurrent, corefile.Keep),
	"max_fails":    corefile.CountOption(func(cfg *config) *int { return &cfg.health.MaxFails }).Unchanged(),
	"health_check": option{Usage: "DURATION [no_rec] [domain NAME]", MinArgs: 1, MaxArgs: 4, Set: (*config).setHealthCheck}.Unchanged(),

	"force_tcp":      corefile.FlagOption(func(cfg *config) *bool { return &cfg.link.ForceTCP }).Unchanged(),
	"prefer_udp":     corefile.FlagOption(func(cfg *config) *bool { return &cfg.preferUDP }).Unchanged(),
	"expire":         durationOption(0, func(cfg *config) *time.Duration { return &cfg.link.Expire }).Unchanged(),
	"max_age":        durationOption(0, func(cfg *config) *time.Duration { return &cfg.link.MaxAge }).Unchanged(),
	"max_idle_conns": corefile.CountOption(func(cfg *config) *int { return &cfg.link.MaxIdle }).Unchanged(),
	"tls":            option{Usage: "[CERT KEY] [CA]", MaxArgs: 3, Set: (*config).setTLS}.Unchanged(),
	"tls_servername": option{Usage: "NAME", MinArgs: 1, MaxArgs: 1, Set: (*config).setServerName}.Unchanged(),
	"doh_method":     option{Usage: "GET|POST", MinArgs: 1, MaxArgs: 1, Set: (*config).setDoHMethod}.Unchanged(),
	"source_address": option{Usage: "IP", MinArgs: 1, MaxArgs: 1, Set: (*config).setSource}.Unchanged(),
	"resolver":       option{Usage: "IP[:PORT]...", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).setResolvers}.Unchanged(),

	"next":                             refused("list those upstreams in this stanza, and the rcodes after failover"),
	"next_on_nodata":                   refused("an empty NOERROR is final here; use forward for that"),
	"max_connect_attempts":             refused("each upstream is sent a question at most three times; use silence and patience to say when it moves on"),
	"failfast_all_unhealthy_upstreams": refused("remove it, since questions fail fast anyway once all upstreams have been silent for 3s"),
}

// refused is an option of stock forward that has no meaning here. So -convert keeps a stanza that has it.
func refused(instead string) corefile.ConvertibleOption[*config] {
	return option{MaxArgs: corefile.Many, Unlisted: true, Set: func(*config, []string) error {
		return errors.New("not supported by " + pluginName + ": " + instead)
	}}.Unchanged()
}

func durationOption(least time.Duration, field func(*config) *time.Duration) option {
	return option{Usage: "DURATION", MinArgs: 1, MaxArgs: 1, Set: func(cfg *config, args []string) (err error) {
		*field(cfg), err = corefile.Duration(args[0], least, corefile.Forever)
		return err
	}}
}

func zonesOption(field func(*config) *zones.List) option {
	return option{Usage: "ZONE...", MinArgs: 1, MaxArgs: corefile.Many, Set: func(cfg *config, args []string) error {
		more, err := corefile.Zones(args)
		*field(cfg) = append(*field(cfg), more...)
		return err
	}}
}

func patienceOption(word string) option {
	return option{Usage: "DURATION", MinArgs: 1, MaxArgs: 1, Set: func(cfg *config, args []string) (err error) {
		if cfg.at.Has("patience") && cfg.at.Has("read_timeout") {
			return errors.New("patience and read_timeout are the same option; remove one")
		}
		cfg.policy.Patience, err = corefile.Duration(args[0], time.Millisecond, corefile.Forever)
		if cfg.policy.Patience >= failover.Deadline {
			cfg.warn(word, fmt.Sprintf("every question ends after %s, so with %s %s none leaves a living upstream for being slow", failover.Deadline, word, args[0]))
		}
		return err
	}}
}

func (cfg *config) setOrder(args []string) error {
	if cfg.order = order(args[0]); !slices.Contains([]order{sequential, random, roundRobin}, cfg.order) {
		return fmt.Errorf("%q is not one of sequential, random, round_robin", args[0])
	}
	return nil
}

// setCache takes one TTL for both kinds of reply, as the cache plugin does.
func (cfg *config) setCache(args []string) error {
	cfg.cache.on = true
	for i, arg := range args {
		ttl, err := parseSeconds(arg)
		if err != nil {
			return fmt.Errorf("%w; write: cache [TTL [DENIAL_TTL]]", err)
		}
		if cfg.cache.denialTTL = ttl; i == 0 {
			cfg.cache.ttl = ttl
		}
	}
	return nil
}

func (cfg *config) setServeStale(args []string) (err error) {
	if args[0] == "off" {
		cfg.serveStale = 0
	} else if cfg.serveStale, err = corefile.Duration(args[0], time.Second, corefile.Forever); err != nil {
		return fmt.Errorf("%q is not a duration of 1s or more, such as 1h, or off", args[0])
	}
	return nil
}

// addFailover lets repeats add up, as in stock.
func (cfg *config) addFailover(args []string) error {
	if cfg.policy.NoFailover = len(args) == 1 && strings.EqualFold(args[0], "none"); cfg.policy.NoFailover {
		cfg.policy.Failover = nil
		return nil
	}
	for _, arg := range args {
		rcode, known := dns.StringToRcode[strings.ToUpper(arg)]
		if !known || rcode == dns.RcodeSuccess {
			return fmt.Errorf("%q is not an error rcode such as SERVFAIL, REFUSED or NOTIMP; none stands alone", arg)
		}
		cfg.policy.Failover = append(cfg.policy.Failover, rcode)
	}
	return nil
}

func (cfg *config) setFallbackTTL(args []string) (err error) {
	cfg.fallbackTTL, err = parseSeconds(args[0])
	return err
}

// parseSeconds takes seconds, as other TTLs are written, or a duration, as the options beside them are.
func parseSeconds(arg string) (uint32, error) {
	text := arg
	if d, err := time.ParseDuration(text); err == nil && d%time.Second == 0 {
		text = strconv.FormatInt(int64(d/time.Second), 10)
	}
	seconds, err := corefile.Count(text, math.MaxInt32)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number of seconds, such as 5 or 5s", arg)
	}
	return uint32(seconds), nil
}

func (cfg *config) setHealthCheck(args []string) error {
	interval, err := corefile.Duration(args[0], 0, corefile.Forever)
	if err != nil {
		return err
	}
	name, recursive, named := ".", true, false
	for rest := args[1:]; len(rest) > 0; rest = rest[1:] {
		switch {
		case rest[0] == "no_rec":
			recursive = false
		case rest[0] == "domain" && len(rest) > 1:
			rest = rest[1:]
			name, named = dns.CanonicalName(rest[0]), true
		default:
			return fmt.Errorf("unexpected %q; write: health_check DURATION [no_rec] [domain NAME]", rest[0])
		}
	}
	probe := new(dns.Msg).SetQuestion(name, dns.TypeNS)
	probe.RecursionDesired = recursive
	if cfg.health.Probe, err = exchange.NewQuery(probe); err != nil {
		return fmt.Errorf("%q is not a domain name", name)
	}
	cfg.health.ProbeInterval, cfg.health.OnlyProbe = max(interval, minInterval), named
	return nil
}

func (cfg *config) setTLS(paths []string) (err error) {
	paths = slices.Clone(paths)
	for i, path := range paths {
		if !filepath.IsAbs(path) {
			paths[i] = filepath.Join(cfg.root, path)
		}
	}
	cfg.link.TLS, err = coretls.NewTLSConfigFromArgs(paths...)
	return err
}

func (cfg *config) setServerName(args []string) error {
	cfg.serverName = args[0]
	return nil
}

func (cfg *config) setDoHMethod(args []string) error {
	if args[0] != http.MethodGet && args[0] != http.MethodPost {
		return fmt.Errorf("%q is not one of GET, POST", args[0])
	}
	cfg.link.DoHMethod = args[0]
	return nil
}

func (cfg *config) setSource(args []string) error {
	addr, err := netip.ParseAddr(args[0])
	if err != nil {
		return fmt.Errorf("%q is not an IP address", args[0])
	}
	cfg.link.Source = addr.Unmap()
	return nil
}

func (cfg *config) setResolvers(args []string) error {
	cfg.resolvers = nil
	for _, arg := range args {
		resolver, err := targets.ParseResolver(arg)
		if err != nil {
			return err
		}
		cfg.resolvers = append(cfg.resolvers, resolver)
	}
	return nil
}

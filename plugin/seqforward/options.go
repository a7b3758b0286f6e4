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

var options = corefile.Options[*config]{
	"patience":     patienceOption("patience"),
	"read_timeout": patienceOption("read_timeout"),
	"silence":      durationOption(minInterval, func(cfg *config) *time.Duration { return &cfg.health.Silence }),
	"failover":     {Usage: "RCODE...|none", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).addFailover},
	"fallback_ttl": {Usage: "SECONDS", MinArgs: 1, MaxArgs: 1, Set: (*config).setFallbackTTL},
	"pin":          zonesOption(func(cfg *config) *zones.List { return &cfg.pinned }),
	"except":       zonesOption(func(cfg *config) *zones.List { return &cfg.except }),
	"policy":       {Usage: "sequential", MinArgs: 1, MaxArgs: 1, Set: checkPolicy},

	"max_concurrent": countOption(func(cfg *config) *int { return &cfg.maxConcurrent }),
	"max_fails":      countOption(func(cfg *config) *int { return &cfg.health.MaxFails }),
	"health_check":   {Usage: "DURATION [no_rec] [domain NAME]", MinArgs: 1, MaxArgs: 4, Set: (*config).setHealthCheck},

	"force_tcp":      {Set: func(cfg *config, _ []string) error { cfg.link.ForceTCP = true; return nil }},
	"prefer_udp":     {Set: func(cfg *config, _ []string) error { cfg.preferUDP = true; return nil }},
	"expire":         durationOption(0, func(cfg *config) *time.Duration { return &cfg.link.Expire }),
	"max_age":        durationOption(0, func(cfg *config) *time.Duration { return &cfg.link.MaxAge }),
	"max_idle_conns": countOption(func(cfg *config) *int { return &cfg.link.MaxIdle }),
	"tls":            {Usage: "[CERT KEY] [CA]", MaxArgs: 3, Set: (*config).setTLS},
	"tls_servername": {Usage: "NAME", MinArgs: 1, MaxArgs: 1, Set: func(cfg *config, args []string) error { cfg.serverName = args[0]; return nil }},
	"doh_method":     {Usage: "GET|POST", MinArgs: 1, MaxArgs: 1, Set: (*config).setDoHMethod},
	"source_address": {Usage: "IP", MinArgs: 1, MaxArgs: 1, Set: (*config).setSource},
	"resolver":       {Usage: "IP[:PORT]...", MinArgs: 1, MaxArgs: corefile.Many, Set: (*config).setResolvers},

	"next":                             refused("list those upstreams in this stanza, and the rcodes after failover"),
	"next_on_nodata":                   refused("an empty NOERROR is final here; use forward for that"),
	"max_connect_attempts":             refused("each upstream is sent a question at most three times; use silence and patience to say when it moves on"),
	"failfast_all_unhealthy_upstreams": refused("remove it, since questions fail fast anyway once all upstreams have been silent for 3s"),
}

// refused is an option of stock forward that has no meaning here.
func refused(instead string) option {
	return option{MaxArgs: corefile.Many, Unlisted: true, Set: func(*config, []string) error {
		return errors.New("not supported by " + pluginName + ": " + instead)
	}}
}

func durationOption(least time.Duration, field func(*config) *time.Duration) option {
	return option{Usage: "DURATION", MinArgs: 1, MaxArgs: 1, Set: func(cfg *config, args []string) (err error) {
		*field(cfg), err = corefile.Duration(args[0], least)
		return err
	}}
}

func countOption(field func(*config) *int) option {
	return option{Usage: "COUNT", MinArgs: 1, MaxArgs: 1, Set: func(cfg *config, args []string) (err error) {
		*field(cfg), err = corefile.Count(args[0], math.MaxInt32)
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
		if cfg.policy.Patience, err = corefile.Duration(args[0], time.Millisecond); cfg.policy.Patience >= failover.Deadline {
			cfg.warn(word, fmt.Sprintf("every question ends after %s, so with %s %s none leaves a living upstream for being slow", failover.Deadline, word, args[0]))
		}
		return err
	}}
}

func checkPolicy(_ *config, args []string) error {
	if args[0] != "sequential" {
		return fmt.Errorf("%q is not supported, only sequential; use forward to spread load over upstreams", args[0])
	}
	return nil
}

// addFailover replaces the default list. Repeats add up, as in stock.
func (cfg *config) addFailover(args []string) error {
	none := len(args) == 1 && strings.EqualFold(args[0], "none")
	if none || !cfg.failoverSet {
		cfg.policy.Failover, cfg.failoverSet = nil, true
	}
	if none {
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

// setFallbackTTL takes seconds, as other TTLs are written, or a duration, as the options beside it are.
func (cfg *config) setFallbackTTL(args []string) error {
	text := args[0]
	if d, err := time.ParseDuration(text); err == nil && d%time.Second == 0 {
		text = strconv.FormatInt(int64(d/time.Second), 10)
	}
	seconds, err := corefile.Count(text, math.MaxInt32)
	if err != nil {
		return fmt.Errorf("%q is not a whole number of seconds, such as 5 or 5s", args[0])
	}
	cfg.fallbackTTL = uint32(seconds)
	return nil
}

func (cfg *config) setHealthCheck(args []string) error {
	interval, err := corefile.Duration(args[0], 0)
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

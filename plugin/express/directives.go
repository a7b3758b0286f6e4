package express

import (
	"context"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin/acl"
	"github.com/coredns/coredns/plugin/cache"
	"github.com/coredns/coredns/plugin/hosts"
	querylog "github.com/coredns/coredns/plugin/log"
	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/coredns/coredns/plugin/pkg/response"
	"github.com/coredns/coredns/plugin/rewrite"
	stock "github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// directive is what a plugin means for reuse. The zero directive has no options, and treats equal questions alike.
type directive struct {
	// options are those that have been looked at. With anyOption there is no list.
	options    string
	exceptions func(use) []exception
	amend      func(*passage) bool
}

const anyOption = "*"

// directives come from reading each plugin. Read them again when CoreDNS is upgraded.
var directives = map[string]directive{
	"any": {}, "bufsize": {}, "cancel": {}, "chaos": {}, "debug": {}, "local": {}, "loop": {}, "metadata": {},
	"minimal": {}, "multisocket": {}, "nsid": {}, "reload": {}, "root": {}, "shed": {}, "whoami": {},

	"bind":       {options: "except"},
	"errors":     {options: "consolidate stacktrace"},
	"grpc":       {options: "except fallthrough policy tls tls_servername"},
	"header":     {options: "query response"},
	"health":     {options: "lameduck"},
	"pprof":      {options: "block"},
	"prometheus": {options: "runtime_metrics tls"},
	"ready":      {options: "monitor"},
	"timeouts":   {options: "idle maxtcpqueries read write"},
	"transfer":   {options: "source to"},

	"acl":          {"allow block drop filter", aclExceptions, countACL},
	"autopath":     {"", autopathExceptions, nil},
	"cache":        {"denial disable keepttl prefetch serve_stale serve_stale_policy servfail success", cacheExceptions, nil},
	"dnstap":       {anyOption, mustSeeAll, nil},
	"hosts":        {"fallthrough fallthrough_unsupported no_reverse reload ttl", hostsExceptions, restOnHosts},
	"k8s_external": {"apex fallthrough headless ttl", externalExceptions, nil},
	"loadbalance":  {"prefer reload", loadbalanceExceptions, nil},
	"log":          {"class", logExceptions, nil},
	"rewrite":      {anyOption, rewriteExceptions, followRewrittenTTLs},
	"template":     {"additional answer authority ederror expr fallthrough match rcode upstream var", templateExceptions, nil},
	"trace":        {anyOption, mustSeeAll, nil},
	// The port's settings have its exception.
	"view": {options: anyOption},

	"auto":      {"directory reload upstream", behindRecords(0, math.MaxInt), nil},
	"file":      {"fallthrough reload reload_by_mtime upstream", behindRecords(1, math.MaxInt), nil},
	"secondary": {"catalog fallthrough transfer", behindRecords(0, math.MaxInt), nil},
	"forward": {"doh_method except expire failfast_all_unhealthy_upstreams failover force_tcp health_check max_age max_concurrent " +
		"max_connect_attempts max_fails max_idle_conns next next_on_nodata policy prefer_udp read_timeout resolver source_address " +
		"tls tls_servername", behindRecords(0, 1), nil},
	"kubernetes": {"apiserver_burst apiserver_max_inflight apiserver_qps endpoint endpoint_pod_names fallthrough ignore kubeconfig " +
		"labels multicluster namespace_labels namespaces noendpoints pods startup_timeout tls ttl zonal", behindRecords(0, math.MaxInt), nil},

	pluginName:       {},
	"admin":          {},
	"azuresync":      {anyOption, azuresyncExceptions, nil},
	"clusterrecords": {options: anyOption},
	"seqforward":     {anyOption, seqforwardExceptions, nil},
}

// unknownOption returns the first, or "". An address starts an entry of hosts.
func (d directive) unknownOption(u use) string {
	for _, option := range u.options {
		_, notAddr := netip.ParseAddr(option[0])
		if d.options != anyOption && notAddr != nil && !slices.Contains(strings.Fields(d.options), strings.ToLower(option[0])) {
			return option[0]
		}
	}
	return ""
}

func seenIn(list zones.List) func(*passage) bool {
	return func(p *passage) bool { return list.Contains(p.seen.Name) }
}

func mustSeeAll(u use) []exception { return []exception{u.except("", "must see each question", nil)} }

func viewException(u use) exception {
	covers := func(p *passage) bool { return u.blockZones.Contains(p.asked.Name) }
	return u.except(forZones(u.blockZones), "can pick the server block by the client", covers)
}

func autopathExceptions(u use) []exception {
	u.args = u.args[:max(len(u.args)-1, 0)] // the last is the search path
	return []exception{u.except(forZones(u.zonesFrom(0)), "answers by the client's address", seenIn(u.zonesFrom(0)))}
}

func externalExceptions(u use) []exception {
	return []exception{u.except(forZones(u.zonesFrom(0)), "answers those, or can come to", seenIn(u.zonesFrom(0)))}
}

// behindRecords is for a plugin between clusterrecords and seqforward, whose zones are a range of its arguments.
func behindRecords(first, end int) func(use) []exception {
	return func(u use) []exception {
		u.args = u.args[:min(end, len(u.args))]
		list := u.zonesFrom(first)
		covers := func(p *passage) bool { return p.cached && list.Contains(p.seen.Name) }
		return []exception{u.except(forZones(list)+" that clusterrecords does not give", "does not say how long its answers hold", covers)}
	}
}

func azuresyncExceptions(u use) []exception {
	if !u.hasOption("serve") {
		return nil
	}
	return behindRecords(0, 1)(u)
}

func seqforwardExceptions(u use) []exception {
	if u.hasOption("cache") {
		return nil
	}
	u.args = u.args[:min(1, len(u.args))]
	return []exception{u.except("of upstreams"+forZones(u.zonesFrom(0)), "lacks the option cache", nil)}
}

func cacheExceptions(u use) []exception {
	return []exception{u.except("from the stock cache", "does not say how long its answers hold, as the option cache of seqforward does", isInStockCache)}
}

func isInStockCache(p *passage) bool {
	for _, h := range p.block.config.Handlers() {
		if bypasser, found := h.(cache.ZoneBypasser); found && zones.List(bypasser.CacheBypassZones()).Contains(p.seen.Name) {
			return false
		}
	}
	front, found := p.block.config.Handler("cache").(*cache.Cache)
	return !found || zones.List(front.Zones).Contains(p.seen.Name)
}

func loadbalanceExceptions(u use) []exception {
	if len(u.options) == 0 && (len(u.args) == 0 || slices.Equal(u.args, []string{"round_robin"})) {
		return nil
	}
	return []exception{u.except("with several addresses", "does more than shuffle", func(p *passage) bool {
		isKept := func(rr dns.RR) bool {
			return !slices.Contains([]uint16{dns.TypeA, dns.TypeAAAA, dns.TypeMX}, rr.Header().Rrtype)
		}
		return len(slices.DeleteFunc(slices.Concat(p.reply.Answer, p.reply.Ns, p.reply.Extra), isKept)) > 1
	})}
}

func logExceptions(u use) []exception {
	if last := len(u.args) - 1; last > 0 && strings.Contains(u.args[last], "{") {
		u.args = u.args[:last] // the format
	}
	u.blockZones = nil
	return []exception{u.except(listed("of the class", u.argsOf("class"), "all")+forZones(u.zonesFrom(0)), "must see each question", isLogged)}
}

// isLogged goes by the first rule for the name, as the plugin does.
func isLogged(p *passage) bool {
	logger, found := p.block.config.Handler("log").(querylog.Logger)
	for _, rule := range logger.Rules {
		if dns.IsSubDomain(rule.NameScope, p.asked.Name) {
			kind, _ := response.Typify(p.reply, time.Now())
			_, all := rule.Class[response.All]
			_, ofClass := rule.Class[response.Classify(kind)]
			return all || ofClass
		}
	}
	return !found
}

func aclExceptions(u use) (exceptions []exception) {
	list := u.zonesFrom(0)
	for _, rule := range u.options {
		if strings.EqualFold(rule[0], "allow") {
			continue
		}
		var types []string
		section := ""
		for _, word := range rule[1:] {
			if lower := strings.ToLower(word); lower == "type" || lower == "net" {
				section = lower
			} else if section == "type" {
				types = append(types, strings.Replace(word, "None", "*", 1))
			}
		}
		ofTypes := listed("of the type", types, "*")
		exceptions = append(exceptions, u.except(ofTypes+forZones(list), "can answer by the client's address", func(p *passage) bool {
			return list.Contains(p.seen.Name) && (ofTypes == "" || slices.Contains(types, dns.TypeToString[p.seen.Qtype]))
		}))
	}
	return exceptions
}

func countACL(p *passage) bool {
	p.basis.OnHit(acl.RequestAllowCount.WithLabelValues(p.server, "").Inc)
	return true
}

// templateExceptions covers the matches that an expr has let fall through, which for another client it might not.
func templateExceptions(u use) []exception {
	if len(u.args) < 2 {
		return nil // CoreDNS does not start
	}
	list, qtype := u.zonesFrom(2), u.args[1]
	which := listed("of the type", u.args[1:2], "ANY") + forZones(list)
	var patterns []*regexp.Regexp
	for _, text := range u.argsOf("match") {
		if pattern, err := regexp.Compile(text); err == nil {
			patterns = append(patterns, pattern)
		}
	}
	if len(patterns) > 0 || which == "" {
		which += " that match"
	}
	mayDiffer := u.hasOption("expr") || u.hasOption("var")
	return []exception{u.except(which, "answers those, or can for some clients", func(p *passage) bool {
		matches := len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern *regexp.Regexp) bool { return pattern.MatchString(p.seen.Name) })
		return mayDiffer && matches && list.Contains(p.seen.Name) && (qtype == "ANY" || qtype == dns.TypeToString[p.seen.Qtype])
	})}
}

func hostsExceptions(u use) []exception {
	return []exception{u.except("for the names in its file", "answers those", nil)}
}

// restOnHosts ends a reply when the file changes, which may then have the name. That it lacks it now
// is looked up again, since the file may have changed while the question was under way.
func restOnHosts(p *passage) bool {
	plugin, found := p.block.config.Handler("hosts").(hosts.Hosts)
	if !found {
		return false
	}
	name := p.seen.Name
	if p.seen.Qtype != dns.TypePTR && !zones.List(plugin.Origins).Contains(name) {
		return true
	}
	unchanged := watchHosts(plugin.Hostsfile)
	p.basis.Require(unchanged)
	entries := len(plugin.LookupStaticHostV4(name)) + len(plugin.LookupStaticHostV6(name)) + len(plugin.LookupStaticAddr(dnsutil.ExtractAddressFromReverse(name)))
	return unchanged != nil && entries == 0
}

func rewriteExceptions(u use) []exception {
	words := slices.Concat(u.args, slices.Concat(u.options...), []string{"", ""})
	if mode := strings.ToLower(words[0]); mode == rewrite.Stop || mode == rewrite.Continue {
		words = words[1:]
	}
	if slices.Contains([]string{"name", "type", "ttl", "rcode"}, strings.ToLower(words[0])) && !slices.Contains(words, "metadata") {
		return nil
	}
	return []exception{u.except("", "has a rule for "+strconv.Quote(words[0])+" that may differ by the client", nil)}
}

// followRewrittenTTLs ends a cached reply with its present second if a rule bounds its TTLs, which then do not just count down.
func followRewrittenTTLs(p *passage) bool {
	plugin, found := p.block.config.Handler("rewrite").(rewrite.Rewrite)
	if !found || p.basis.Since.IsZero() {
		return found
	}
	query := &dns.Msg{Question: []dns.Question{p.asked}}
	for _, rule := range plugin.Rules {
		changes, result := rule.Rewrite(context.Background(), stock.Request{W: p.state.W, Req: query})
		for _, change := range changes {
			for _, ttl := range []uint32{0, math.MaxUint32} {
				probe := &dns.A{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeA, Ttl: ttl}}
				if change.RewriteResponse(new(dns.Msg), probe); probe.Hdr.Ttl != ttl {
					p.basis.EndBy(p.basis.Since.Add(time.Second))
				}
			}
		}
		if result == rewrite.RewriteDone && rule.Mode() == rewrite.Stop {
			break
		}
	}
	return true
}

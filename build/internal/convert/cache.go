package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnsutil"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// The answers of kubernetes pass through cache, and those of clusterrecords do not. This file says what follows from that,
// and gives -revert a cache stanza back.

// cacheStanza is what a stanza of the stock cache plugin does.
type cacheStanza struct {
	conf.Stanza
	zones           plugin.Zones
	success, denial cachePolicy
}

// cachePolicy is for one kind of reply. The TTLs are in seconds.
type cachePolicy struct {
	minTTL, maxTTL int
	disabled       plugin.Zones
}

// These are the defaults of cache. The limit for a denial is half as much.
var defaultMinTTL, defaultMaxTTL = int(dnsutil.MinimalDefaultTTL.Seconds()), int(dnsutil.MaximumDefaultTTL.Seconds())

// cacheOf returns a block's cache. A second one would be refused.
func cacheOf(b *conf.Block) (_ cacheStanza, found bool) {
	stanzas := b.Named("cache")
	if len(stanzas) == 0 {
		return cacheStanza{}, false
	}
	s, args := stanzas[0], stanzas[0].Args()
	limit, denialLimit := defaultMaxTTL, defaultMaxTTL/2
	if len(args) > 0 {
		if ttl, err := strconv.Atoi(args[0].Text); err == nil {
			limit, denialLimit, args = ttl, ttl, args[1:]
		}
	}
	return cacheStanza{s, zonesOf(b, args), policyOf(s, "success", limit), policyOf(s, "denial", denialLimit)}, true
}

// policyOf reads the options "KIND CAPACITY [TTL] [MINTTL]" and "disable KIND [ZONES...]".
func policyOf(cache conf.Stanza, kind string, limit int) cachePolicy {
	p := cachePolicy{minTTL: defaultMinTTL, maxTTL: limit}
	for _, option := range cache.Options(kind, "disable") {
		switch words := conf.Texts(option); {
		case words[0] == kind:
			_, _ = fmt.Sscanf(conf.Join(option), kind+" %s %d %d", new(string), &p.maxTTL, &p.minTTL) // it sets those that are there
		case len(words) > 1 && words[1] == kind:
			p.disabled = plugin.OriginsFromArgsOrServerBlock(words[2:], []string{"."})
		}
	}
	return p
}

// noteCachedZones names those of a stanza's zones in which the block's cache stores some replies.
func (r *rewrite) noteCachedZones(b *conf.Block, records conf.Stanza, format string) {
	cache, _ := cacheOf(b)
	var stored []string
	for _, zone := range zonesOf(b, records.Args()) {
		disabled := cache.success.disabled.Contains(zone) && cache.denial.disabled.Contains(zone)
		if !disabled && zonesOverlap(plugin.Zones{zone}, cache.zones) {
			stored = append(stored, zoneName(zone))
		}
	}
	if len(stored) > 0 {
		r.notes.Add(records[0].Place, conf.Changed, "the cluster's records in %s "+format, strings.Join(stored, ", "), cache.Stanza[0].Place)
	}
}

// compareTTLs warns where clients have been getting the cache's TTL, and will now get the plugin's.
// The cache's disable option does not matter: it changes the TTLs of what it does not store, too.
func (r *rewrite) compareTTLs(b *conf.Block, p plan) {
	ttl, at := p.DefaultTTL, p.stanza[0].Place
	written, found := p.stanza.Value("ttl")
	if found {
		ttl, _ = strconv.Atoi(written.Text)
		at = written.Place
	}
	cache, cached := cacheOf(b)
	switch most, least := min(cache.success.maxTTL, cache.denial.maxTTL), max(cache.success.minTTL, cache.denial.minTTL); {
	case found && b.Partial() && !cached, cached && (written.Unset != "" || cache.HasUnset()):
		r.notes.Add(at, conf.Warning, "if ttl is above the limit of the server block's cache, clients will keep cluster names longer than they do now")
	case !zonesOverlap(zonesOf(b, p.stanza.Args()), cache.zones):
	case ttl > most:
		what := "answers"
		if ttl <= cache.success.maxTTL {
			what = "denials"
		}
		r.notes.Add(at, conf.Warning, "ttl %d is above the limit of cache (%s), which no longer applies: clients will keep %s for %[1]d s instead of %[4]d s; write ttl %[4]d to avoid that",
			ttl, cache.Stanza[0].Place, what, most)
	case ttl < least:
		r.notes.Add(at, conf.Warning, "ttl %d is below the minimum of cache (%s), which no longer applies: clients will ask again after %[1]d s instead of %[3]d s",
			ttl, cache.Stanza[0].Place, least)
	}
}

// restoreCache writes a cache stanza for the seqforward stanzas that have that option, with the lowest of their limits.
func (r *rewrite) restoreCache(b *conf.Block) {
	var cached []conf.Stanza
	var uncached, lines []string
	var cachedZones plugin.Zones
	for _, s := range b.Named(ourForward) {
		if len(s.Options("cache")) > 0 {
			cached, cachedZones = append(cached, s), append(cachedZones, r.routeOf(s).from...)
		} else {
			uncached = append(uncached, r.routeOf(s).from...)
		}
	}
	if len(cached) == 0 || len(b.Named("cache")) > 0 {
		return
	}

	limit, denialLimit := lowestLimits(cached)
	if denialLimit != limit {
		lines = append(lines, fmt.Sprintf("denial 9984 %d", denialLimit)) // with the default capacity
	}
	// The cluster's names stay as fresh as they are now.
	for _, records := range b.Named(ourRecords) {
		uncached = append(uncached, slices.DeleteFunc(zonesOf(b, records.Args()), func(zone string) bool {
			return zonesOverlap(plugin.Zones{zone}, plugin.Zones{"arpa."})
		})...)
	}
	head := fmt.Sprint("cache ", limit)
	if len(cachedZones) == 0 || cachedZones.Contains(".") {
		cachedZones = plugin.Zones{"."}
	} else {
		head += " " + strings.Join(cachedZones, " ")
	}
	for _, zone := range uncached {
		if cachedZones.Contains(zone) && !slices.Contains(cachedZones, zone) {
			lines = append(lines, "disable success "+zoneName(zone), "disable denial "+zoneName(zone))
		}
	}
	if stale, found := cached[0].Value("serve_stale"); found && stale.Text != "off" {
		lines = append(lines, "serve_stale "+stale.Raw+" verify")
	}

	last := cached[len(cached)-1]
	if r.editor.AddStanza(b, last, head, lines...) {
		r.notes.Add(last[0].Place, conf.Changed, "cache %d is added to the server block, since %s has none of its own", limit, stockForward)
	} else {
		r.notes.Add(last[0].Place, conf.Warning, "forwarded names are no longer cached, unless their server block has the cache plugin")
	}
}

// lowestLimits returns at least 1 s, which is the least that stock takes.
func lowestLimits(forwarders []conf.Stanza) (limit, denialLimit int) {
	var limits, denialLimits []int
	for _, s := range forwarders {
		option := s.Last("cache")
		ttls := []int{defaultMaxTTL, defaultMaxTTL / 2}
		for i, word := range option[1:min(len(option), 3)] {
			if ttl, known := seconds(word.Text); known {
				ttls[i], ttls[1] = ttl, ttl
			}
		}
		limits, denialLimits = append(limits, ttls[0]), append(denialLimits, ttls[1])
	}
	return max(slices.Min(limits), 1), max(slices.Min(denialLimits), 1)
}

func zonesOf(b *conf.Block, args conf.Stanza) plugin.Zones {
	if len(args) == 0 {
		args = b.Keys
	}
	if len(args) == 0 || args.HasVariable() {
		return plugin.Zones{"."}
	}
	return plugin.OriginsFromArgsOrServerBlock(conf.Texts(args), nil)
}

func zonesOverlap(a, b plugin.Zones) bool {
	return slices.ContainsFunc(a, b.Contains) || slices.ContainsFunc(b, a.Contains)
}

func within(zones, outer plugin.Zones) bool {
	return !slices.ContainsFunc(zones, func(zone string) bool { return !outer.Contains(zone) })
}

func zoneName(zone string) string { return cmp.Or(strings.TrimSuffix(zone, "."), ".") }

// seconds reads a TTL as seqforward does.
func seconds(text string) (ttl int, known bool) {
	if d, err := time.ParseDuration(text); err == nil {
		return int(d / time.Second), true
	}
	ttl, err := strconv.Atoi(text)
	return ttl, err == nil
}

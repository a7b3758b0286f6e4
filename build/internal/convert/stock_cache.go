package convert

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnsutil"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// The answers of kubernetes pass through cache, and those of clusterrecords do not. This file says what follows from that.

// cacheStanza is what a stanza of the stock cache plugin does.
type cacheStanza struct {
	conf.Stanza
	zones plugin.Zones
	// ttls and disabled are by the kind of reply: success or denial.
	ttls     map[string]*ttlRange
	disabled map[string]plugin.Zones
}

type ttlRange struct{ least, most int }

// defaultTTLs are those for a success. A denial gets half as much at most.
func defaultTTLs() ttlRange {
	return ttlRange{int(dnsutil.MinimalDefaultTTL / time.Second), int(dnsutil.MaximumDefaultTTL / time.Second)}
}

func readCache(b *conf.Block, s conf.Stanza) cacheStanza {
	least, most := defaultTTLs().least, defaultTTLs().most
	c := cacheStanza{
		Stanza:   s,
		ttls:     map[string]*ttlRange{"success": {least, most}, "denial": {least, most / 2}},
		disabled: map[string]plugin.Zones{},
	}
	args := s.Args()
	if len(args) > 0 {
		if ttl, err := strconv.Atoi(args[0].Text); err == nil {
			c.ttls["success"].most, c.ttls["denial"].most, args = ttl, ttl, args[1:]
		}
	}
	c.zones = zonesOf(b, args)

	// success|denial CAPACITY [TTL] [MINTTL]
	for _, option := range s.Options("success", "denial") {
		ttls := c.ttls[option.Name()]
		for i, limit := range []*int{&ttls.most, &ttls.least} {
			if len(option) > i+2 {
				*limit, _ = strconv.Atoi(option[i+2].Text)
			}
		}
	}
	// disable success|denial [ZONES...]
	for _, option := range s.Options("disable") {
		if len(option) > 1 {
			c.disabled[option[1].Text] = plugin.OriginsFromArgsOrServerBlock(conf.Texts(option[2:]), []string{"."})
		}
	}
	return c
}

// storedOf returns those of the zones in which the cache stores some replies, without their last dot.
func (c cacheStanza) storedOf(zones plugin.Zones) (stored []string) {
	for _, zone := range zones {
		disabled := c.disabled["success"].Contains(zone) && c.disabled["denial"].Contains(zone)
		if !disabled && zonesOverlap(plugin.Zones{zone}, c.zones) {
			stored = append(stored, zoneName(zone))
		}
	}
	return stored
}

func zoneName(zone string) string {
	if zone == "." {
		return zone
	}
	return strings.TrimSuffix(zone, ".")
}

// cacheOf returns a block's cache. A second one would be refused.
func cacheOf(b *conf.Block) (cacheStanza, bool) {
	stanzas := b.Named("cache")
	if len(stanzas) == 0 {
		return cacheStanza{}, false
	}
	return readCache(b, stanzas[0]), true
}

func (r *rewrite) noteCacheBypass(b *conf.Block, p plan) {
	if ttl, found := value(p.stanza, "ttl"); found && b.Partial() {
		r.notes.Add(ttl.Place, conf.Warning, "if ttl is above the limit of the server block's cache, clients will keep cluster names longer than they do now")
	}
	cache, found := cacheOf(b)
	if !found {
		return
	}
	if stored := cache.storedOf(zonesOf(b, p.stanza.Args())); len(stored) > 0 {
		r.notes.Add(p.stanza[0].Place, conf.Changed, "the cluster's records in %s no longer pass through cache (%s); clients still keep them for their TTL",
			strings.Join(stored, ", "), cache.Stanza[0].Place)
	}
	r.compareTTLs(b, p, cache)
}

func (r *rewrite) noteCacheReturn(b *conf.Block, s conf.Stanza) {
	cache, found := cacheOf(b)
	if !found {
		return
	}
	if stored := cache.storedOf(zonesOf(b, s.Args())); len(stored) > 0 {
		r.notes.Add(s[0].Place, conf.Changed, "the cluster's records in %s pass through cache (%s) again, so a change can show later",
			strings.Join(stored, ", "), cache.Stanza[0].Place)
	}
}

// compareTTLs warns where clients have been getting the cache's TTL, and will now get the plugin's.
// The cache's disable option does not matter: it changes the TTLs of what it does not store, too.
func (r *rewrite) compareTTLs(b *conf.Block, p plan, cache cacheStanza) {
	ttl, at, cacheAt := p.DefaultTTL, p.stanza[0].Place, cache.Stanza[0].Place
	written, found := value(p.stanza, "ttl")
	if found {
		ttl, _ = strconv.Atoi(written.Text)
		at = written.Place
	}
	if written.Unset != "" || slices.ContainsFunc(cache.Stanza, func(w conf.Word) bool { return w.Unset != "" }) {
		r.notes.Add(at, conf.Warning, "if ttl is above the limit of cache (%s), clients will keep cluster names longer than they do now", cacheAt)
		return
	}
	if !zonesOverlap(zonesOf(b, p.stanza.Args()), cache.zones) {
		return
	}

	success, denial := cache.ttls["success"], cache.ttls["denial"]
	switch most, least := min(success.most, denial.most), max(success.least, denial.least); {
	case ttl > most:
		what := "answers"
		if ttl <= success.most {
			what = "denials"
		}
		r.notes.Add(at, conf.Warning, "ttl %d is above the limit of cache (%s), which no longer applies: clients will keep %s for %[1]d s instead of %[4]d s; write ttl %[4]d to avoid that",
			ttl, cacheAt, what, most)
	case ttl < least:
		r.notes.Add(at, conf.Warning, "ttl %d is below the minimum of cache (%s), which no longer applies: clients will ask again after %[1]d s instead of %[3]d s",
			ttl, cacheAt, least)
	}
}

func zonesOf(b *conf.Block, args []conf.Word) plugin.Zones {
	if len(args) == 0 {
		args = b.Keys
	}
	if len(args) == 0 || variable(args) {
		return plugin.Zones{"."}
	}
	return plugin.OriginsFromArgsOrServerBlock(conf.Texts(args), nil)
}

func zonesOverlap(a, b plugin.Zones) bool {
	return slices.ContainsFunc(a, b.Contains) || slices.ContainsFunc(b, a.Contains)
}

package convert

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// This file moves the cache plugin into the seqforward stanzas, and back.

// needNoCache are the directives behind cache that answer from memory, or not at all.
var needNoCache = []string{ourRecords, ourForward, "azuresync", "header", "hosts", "k8s_external", "loop", "minimal", "on", "template", "tls", "transfer", "view"}

// defaultHostsTTL is that of the hosts plugin.
const defaultHostsTTL = 3600

// moveCaches comes after the stanzas have been converted. A cache in a snippet moves in every block that imports it, or in none.
func (r *rewrite) moveCaches() {
	stays := reasons{}
	for _, b := range r.blocks {
		if cache, found := cacheOf(b); found {
			stays.add(cache.Stanza, r.whyCacheStays(b, cache))
		}
	}
	for _, b := range r.blocks {
		switch cache, found := cacheOf(b); {
		case !found:
		case !stays.has(cache.Stanza):
			r.moveCache(b, cache)
		case len(r.ours(b, ourForward)) > 0:
			r.notes.Add(cache.Stanza[0].Place, conf.Kept, "cache stays, so express does not reuse forwarded replies: %s", stays[cache.Stanza[0].ID()])
		}
	}
}

func (r *rewrite) whyCacheStays(b *conf.Block, cache cacheStanza) string {
	forwarders := r.ours(b, ourForward)
	switch {
	case len(forwarders) == 0:
		return "a server block that has it has no " + ourForward
	case !editable(cache.Stanza...):
		return "it is in an imported file, which is not printed"
	case b.Partial(), !b.Owns(cache.Stanza) && len(r.fileOf[b].Unseen) > 0:
		return "server blocks that are not here may need it"
	case variable(cache.Stanza):
		return "it has a value from the environment"
	}
	for _, s := range b.Stanzas {
		name := r.nameOf(s)
		if slices.Index(dnsserver.Directives, name) > slices.Index(dnsserver.Directives, "cache") && !slices.Contains(needNoCache, name) {
			return fmt.Sprintf("it also serves %s (%s)", name, s[0].Place)
		}
		if mustChange := name == ourForward || name == "hosts"; mustChange && (!editable(s...) || !b.Owns(s) && !s[0].Beside(cache.Stanza[0])) {
			return fmt.Sprintf("%s (%s) would have to change, and is imported", name, s[0].Place)
		}
	}
	for _, s := range forwarders {
		if all, some := r.cacheCovers(b, cache, s); some && !all {
			return fmt.Sprintf("it is for only some of the names that %s (%s) takes", ourForward, s[0].Place)
		}
	}
	for _, option := range cache.Options() {
		if !r.canMove(b, cache, option) {
			return fmt.Sprintf("%s has nothing like %s", ourForward, conf.Join(option))
		}
	}
	return ""
}

// cacheCovers reports whether the cache is for all, and for some, of a forwarder's names.
func (r *rewrite) cacheCovers(b *conf.Block, cache cacheStanza, forwarder conf.Stanza) (all, some bool) {
	route := r.routeOf(forwarder)
	all = within(zonesOf(b, nil), cache.zones) || !route.uncertain && within(route.from, cache.zones)
	return all, all || route.uncertain || zonesOverlap(route.from, cache.zones)
}

func within(zones, outer plugin.Zones) bool {
	return !slices.ContainsFunc(zones, func(zone string) bool { return !outer.Contains(zone) })
}

func (r *rewrite) canMove(b *conf.Block, cache cacheStanza, option conf.Option) bool {
	switch option.Name() {
	case "success", "denial":
		return cache.ttls[option.Name()].least <= defaultTTLs().least
	case "serve_stale":
		return true
	case "disable":
		// The names that clusterrecords answers itself never reach seqforward.
		return len(option) > 2 && slices.ContainsFunc(r.ours(b, ourRecords), func(records conf.Stanza) bool {
			disabled := zonesOf(b, option[2:])
			fallsThrough := slices.ContainsFunc(records.Options("fallthrough"), func(o conf.Option) bool {
				return len(o) == 1 || zonesOverlap(disabled, zonesOf(b, o[1:]))
			})
			return !fallsThrough && within(disabled, zonesOf(b, records.Args()))
		})
	}
	return false
}

func (r *rewrite) moveCache(b *conf.Block, cache cacheStanza) {
	limit, denialLimit := cache.ttls["success"].most, cache.ttls["denial"].most
	options := []string{fmt.Sprintf("cache %d %d", limit, denialLimit)}
	if most := defaultTTLs().most; limit == most && denialLimit == most/2 {
		options[0] = "cache"
	} else if limit == denialLimit {
		options[0] = fmt.Sprint("cache ", limit)
	}
	if stale, found := cache.Last("serve_stale"); found {
		duration := append(conf.Texts(stale), "1h")[1] // that is stock's default
		if ttl, _ := seconds(duration); ttl == 0 {
			duration = "off"
		}
		options = append(options, "serve_stale "+duration)
	}

	r.editor.Remove(cache.Stanza)
	r.notes.Add(cache.Stanza[0].Place, conf.Changed, "cache moves into %s as %q, which bounds its memory, lets express reuse its replies, and raises no TTL",
		ourForward, strings.Join(options, ", "))
	for _, s := range r.ours(b, ourForward) {
		all, _ := r.cacheCovers(b, cache, s)
		for _, option := range options {
			if name, _, _ := strings.Cut(option, " "); all && len(s.Options(name)) == 0 {
				r.addOptions(s, option)
			}
		}
	}
	for _, s := range b.Named("hosts") {
		if within(zonesOf(b, s.Args()[min(1, len(s.Args())):]), cache.zones) {
			r.capHostsTTL(s, limit)
		}
	}
	for _, s := range b.Named("template", "k8s_external") {
		if s.Mentions("answer", "ttl") {
			r.notes.Add(s[0].Place, conf.Warning, "the TTLs of %s are no longer limited to %d s by cache", s.Name(), limit)
		}
	}
}

func (r *rewrite) capHostsTTL(hosts conf.Stanza, limit int) {
	ttl := defaultHostsTTL
	written, found := value(hosts, "ttl")
	if found {
		ttl, _ = strconv.Atoi(written.Text)
	}
	switch {
	case ttl <= limit:
		return
	case found:
		r.editor.Replace(strconv.Itoa(limit), written)
	default:
		r.addOptions(hosts, fmt.Sprint("ttl ", limit))
	}
	r.notes.Add(hosts[0].Place, conf.Changed, "hosts gets ttl %d, which is what cache has let clients see", limit)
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
	if stale, found := value(cached[0], "serve_stale"); found && stale.Text != "off" {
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
		option, _ := s.Last("cache")
		ttls := []int{defaultTTLs().most, defaultTTLs().most / 2}
		for i, word := range option[1:min(len(option), 3)] {
			if ttl, known := seconds(word.Text); known {
				ttls[i], ttls[1] = ttl, ttl
			}
		}
		limits, denialLimits = append(limits, ttls[0]), append(denialLimits, ttls[1])
	}
	return max(slices.Min(limits), 1), max(slices.Min(denialLimits), 1)
}

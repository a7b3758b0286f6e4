package convert

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// This file moves the cache plugin into the seqforward stanzas.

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
	case !cache.Editable():
		return "it is in an imported file, which is not printed"
	case b.Partial(), !b.Owns(cache.Stanza) && len(r.fileOf[b].Unseen) > 0:
		return "server blocks that are not here may need it"
	case cache.HasVariable():
		return "it has a value from the environment"
	}
	for _, s := range b.Stanzas {
		name := r.nameOf(s)
		if slices.Index(dnsserver.Directives, name) > slices.Index(dnsserver.Directives, "cache") && !slices.Contains(needNoCache, name) {
			return fmt.Sprintf("it also serves %s (%s)", name, s[0].Place)
		}
		if mustChange := name == ourForward || name == "hosts"; mustChange && (!s.Editable() || !b.Owns(s) && !s[0].Beside(cache.Stanza[0])) {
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

func (r *rewrite) canMove(b *conf.Block, cache cacheStanza, option conf.Option) bool {
	switch option.Name() {
	case "success":
		return cache.success.minTTL <= defaultMinTTL
	case "denial":
		return cache.denial.minTTL <= defaultMinTTL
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
	limit, denialLimit := cache.success.maxTTL, cache.denial.maxTTL
	options := []string{fmt.Sprintf("cache %d %d", limit, denialLimit)}
	if limit == defaultMaxTTL && denialLimit == defaultMaxTTL/2 {
		options[0] = "cache"
	} else if limit == denialLimit {
		options[0] = fmt.Sprint("cache ", limit)
	}
	if stale := cache.Last("serve_stale"); stale != nil {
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
		ttl := defaultHostsTTL
		if written, found := s.Value("ttl"); found {
			ttl, _ = strconv.Atoi(written.Text)
		}
		if ttl > limit && within(zonesOf(b, s.Args()[min(1, len(s.Args())):]), cache.zones) {
			r.setOption(s, "ttl", strconv.Itoa(limit))
			r.notes.Add(s[0].Place, conf.Changed, "hosts gets ttl %d, which is what cache has let clients see", limit)
		}
	}
	for _, s := range b.Named("template", "k8s_external") {
		if s.Mentions("answer", "ttl") {
			r.notes.Add(s[0].Place, conf.Warning, "the TTLs of %s are no longer limited to %d s by cache", s.Name(), limit)
		}
	}
}

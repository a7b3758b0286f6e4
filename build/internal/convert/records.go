package convert

import (
	"slices"
	"strconv"

	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

func (r *rewrite) whyRecordsStay(b *conf.Block, s conf.Stanza) string {
	if option, found := s.Last("fallthrough"); found && len(option) == 1 && s.EndsOnLineOf(option) {
		return "it takes the brace after fallthrough for a zone, so nothing falls through, whereas everything would in " +
			ourRecords + "; move the brace to a line of its own, or remove fallthrough"
	}
	var surplus []conf.Word
	for _, words := range slices.Concat(obsolete(s), ignoredWords(s)) {
		surplus = append(surplus, words...)
	}
	return r.whyNot(b, s, ourRecords, surplus)
}

// isClusterDomain reports whether a word is the only forward zone, which no pod that serves can leave empty.
func isClusterDomain(s conf.Stanza, word conf.Word) bool {
	return s.Name() == stockRecords && slices.Contains(s.Args(), word) && !slices.ContainsFunc(s.Args(), func(other conf.Word) bool {
		return other != word && !zonesOverlap(plugin.Host(other.Text).NormalizeExact(), plugin.Zones{"arpa."})
	})
}

// obsolete returns the options that stock refuses since 1.7.0, and we only warn of.
func obsolete(s conf.Stanza) []conf.Option { return s.Options("upstream", "resyncperiod") }

// ignoredWords returns what stock passes over, and we refuse.
func ignoredWords(s conf.Stanza) (ignored []conf.Option) {
	for _, option := range s.Options("ttl", "ignore", "startup_timeout") {
		if len(option) > 2 {
			ignored = append(ignored, option[2:])
		}
	}
	return ignored
}

func (r *rewrite) dropObsolete(s conf.Stanza) {
	for _, option := range obsolete(s) {
		r.drop(option, "it has no effect, and stock CoreDNS refuses it")
	}
}

func (r *rewrite) convertRecords(b *conf.Block, s conf.Stanza) {
	effect := "the same records, but for the differences that its README lists"
	if len(b.Named("cache")) > 0 {
		effect += "; cluster names now bypass cache, so a change shows at once"
	}
	r.rename(s, ourRecords, effect)
	for _, zone := range s.Args() {
		if zone.Unset != "" {
			r.notes.Add(zone.Place, conf.Warning, "the pod must set $%s, since %s refuses an empty zone", zone.Unset, ourRecords)
		}
	}
	r.dropObsolete(s)
	for _, words := range ignoredWords(s) {
		r.drop(words, stockRecords+" ignores what follows the value, and "+ourRecords+" refuses it")
	}
	if len(obsolete(s)) > 0 {
		r.editor.Finish(s)
	}
	for _, option := range s.Options("apiserver_qps", "apiserver_burst", "apiserver_max_inflight") {
		r.notes.Add(option[0].Place, conf.Warning, "%s has no effect in %s, but does limit %s", option.Name(), stockRecords, ourRecords)
	}
	if ttl, found := value(s, "ttl"); found && b.Partial() {
		r.notes.Add(ttl.Place, conf.Warning, "if ttl is above the limit of the server block's cache, clients will keep cluster names longer than they do now")
	}
	for _, cache := range b.Named("cache") {
		r.compareTTLs(b, s, cache)
	}
}

// The defaults of the two plugins, in seconds.
const (
	defaultTTL                      = 5
	cacheSuccessMax, cacheDenialMax = 3600, 1800
	cacheMin                        = 5
)

// compareTTLs warns where clients have been getting the cache's TTL, and will now get the plugin's.
// The cache's disable option does not matter: it changes the TTLs of what it does not store, too.
func (r *rewrite) compareTTLs(b *conf.Block, s, cache conf.Stanza) {
	args := cache.Args()
	limits := map[string]*ttlRange{"success": {cacheMin, cacheSuccessMax}, "denial": {cacheMin, cacheDenialMax}}
	if len(args) > 0 {
		if most, err := strconv.Atoi(args[0].Text); err == nil {
			limits["success"].most, limits["denial"].most, args = most, most, args[1:]
		}
	}
	for _, option := range cache.Options("success", "denial") {
		limits[option.Name()].set(option)
	}

	ttl, at := defaultTTL, s[0].Place
	written, found := value(s, "ttl")
	if found {
		ttl, _ = strconv.Atoi(written.Text)
		at = written.Place
	}
	if written.Unset != "" || slices.ContainsFunc(cache, func(w conf.Word) bool { return w.Unset != "" }) {
		r.notes.Add(at, conf.Warning, "if ttl is above the limit of cache (%s), clients will keep cluster names longer than they do now", cache[0].Place)
		return
	}
	if !zonesOverlap(zonesOf(b, s.Args()), zonesOf(b, args)) {
		return
	}

	success, denial := limits["success"], limits["denial"]
	switch most, least := min(success.most, denial.most), max(success.least, denial.least); {
	case ttl > most:
		what := "answers"
		if ttl <= success.most {
			what = "denials"
		}
		r.notes.Add(at, conf.Warning, "ttl %d is above the limit of cache (%s), which no longer applies: clients will keep %s for %[1]d s instead of %[4]d s; write ttl %[4]d to avoid that",
			ttl, cache[0].Place, what, most)
	case ttl < least:
		r.notes.Add(at, conf.Warning, "ttl %d is below the minimum of cache (%s), which no longer applies: clients will ask again after %[1]d s instead of %[3]d s",
			ttl, cache[0].Place, least)
	}
}

type ttlRange struct{ least, most int }

// set reads: success|denial CAPACITY [TTL] [MINTTL].
func (r *ttlRange) set(option conf.Option) {
	for i, limit := range []*int{&r.most, &r.least} {
		if len(option) > i+2 {
			*limit, _ = strconv.Atoi(option[i+2].Text)
		}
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

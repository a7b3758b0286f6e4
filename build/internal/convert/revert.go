package convert

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// stockDirectives is read before the main package puts those of plugin.cfg in their place.
var stockDirectives = slices.Clone(dnsserver.Directives)

// farewells says what to know of dropping a plugin that has no counterpart.
var farewells = map[string]string{
	"azuresync": "records in Azure stay as they are, and are no longer updated. First run it once with release, " +
		"or its finalizers will block the deletion of clusters",
}

// ToStock returns a Corefile for stock CoreDNS, and a note on all that is lost.
func ToStock(f *conf.File) (string, conf.Notes) {
	r := newRewrite(f)
	done := map[conf.ID]bool{}
	for _, b := range r.blocks {
		r.closeForwards(b)
		left := len(b.Stanzas)
		for _, s := range b.Stanzas {
			reason, goes := whyStanzaGoes(b, s)
			switch {
			case !goes && s.Name() != ourRecords && s.Name() != ourForward:
			case !r.editable(s...):
				r.notes.Add(s[0].Place, conf.Error, "%s is in an imported file, and only %s is rewritten; revert that file first", s.Name(), f.Name)
			case goes:
				left--
				r.editor.Remove(s)
				r.notes.Add(s[0].Place, conf.Dropped, "%s: %s", s.Name(), reason)
			case done[s[0].ID()]:
			case s.Name() == ourRecords:
				r.revertRecords(s)
			default:
				r.revertForward(s)
			}
			done[s[0].ID()] = true
		}
		if left < len(b.Stanzas) && !b.Partial() && !slices.ContainsFunc(b.Stanzas, func(s conf.Stanza) bool { return mayAnswer(b, s) }) {
			r.notes.Add(b.Keys[0].Place, conf.Warning, "this server block is left with nothing to answer from; it starts, and fails every question for its zones")
		}
	}
	r.placeForwards()
	return r.editor.String(), r.notes
}

func whyStanzaGoes(b *conf.Block, s conf.Stanza) (reason string, goes bool) {
	switch name := s.Name(); {
	case name == ourRecords:
		return "stock CoreDNS cannot serve manifests, so its names are gone", servesFiles(s)
	case name == "k8s_external":
		return "it does not start without the stanza that served manifests", slices.ContainsFunc(b.Named(ourRecords), servesFiles)
	case name == ourForward || slices.Contains(stockDirectives, name):
		return "", false
	case farewells[name] != "":
		return "stock CoreDNS has no such plugin; " + farewells[name], true
	default:
		// One that this binary lacks too may be a typing mistake, or be in the binary that comes next.
		return "stock CoreDNS has no such plugin", slices.Contains(dnsserver.Directives, name)
	}
}

func servesFiles(s conf.Stanza) bool { return len(s.Options("manifests")) > 0 }

// mayAnswer is false for what is dropped, and for the plugins that a block has whatever it serves.
func mayAnswer(b *conf.Block, s conf.Stanza) bool {
	_, goes := whyStanzaGoes(b, s)
	return !goes && !slices.Contains([]string{"bind", "cache", "errors", "health", "loadbalance", "log", "loop", "prometheus", "ready", "reload"}, s.Name())
}

var (
	notEqual   = regexp.MustCompile(`\s*!=\s*([^\s,]*)`)
	comparison = regexp.MustCompile(`[<>]`)
)

func (r *rewrite) revertRecords(s conf.Stanza) {
	r.rename(s, stockRecords, "cache applies to cluster names again")
	r.dropObsolete(s)
	for _, option := range s.Options("search_shortcut") {
		r.drop(option, stockRecords+" has no such option, so pods walk their whole search path again")
	}
	for _, option := range s.Options("startup_timeout") {
		if d, err := time.ParseDuration(conf.Join(option[1:])); err == nil && d == 0 {
			r.replace(option, "startup_timeout 1ms", stockRecords+" crashes on 0")
		}
	}
	for _, option := range s.Options("labels", "namespace_labels") {
		switch selector := conf.Join(option[1:]); {
		case comparison.MatchString(selector):
			r.drop(option, stockRecords+" cannot compare labels by size, so what this hid is now served")
		case notEqual.MatchString(selector) && r.editable(option...):
			written := strings.ReplaceAll(r.file.Written(option), `"`, "")
			r.replace(option, notEqual.ReplaceAllString(written, " notin ($1)"), stockRecords+" knows only this spelling")
		}
	}
	for _, option := range s.Options("apiserver_qps", "apiserver_burst", "apiserver_max_inflight") {
		r.notes.Add(option[0].Place, conf.Warning, "%s has no effect in %s", option.Name(), stockRecords)
	}
	r.editor.Finish(s)
}

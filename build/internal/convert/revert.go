package convert

import (
	"slices"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/conversion"
)

// stockDirectives is read before the main package puts those of plugin.cfg in their place.
var stockDirectives = slices.Clone(dnsserver.Directives)

// ToStock returns a Corefile for stock CoreDNS, and a note on all that is lost.
func ToStock(f *conf.File) (string, conf.Notes) {
	r := newRewrite(f)
	done := map[conf.ID]bool{}
	for _, b := range r.blocks {
		r.closeForwards(b)
		left := len(b.Stanzas)
		for _, s := range b.Stanzas {
			reason, goes := whyStanzaGoes(b, s)
			p, ours := planOf(s, conversion.Revert)
			switch {
			case !goes && !ours:
			case !r.editable(s...):
				r.notes.Add(s[0].Place, conf.Error, "%s is in an imported file, and only %s is rewritten; revert that file first", s.Name(), f.Name)
			case goes:
				left--
				r.editor.Remove(s)
				r.notes.Add(s[0].Place, conf.Dropped, "%s: %s", s.Name(), reason)
			case !done[s[0].ID()]:
				r.apply(p)
				r.editor.Finish(s, p.addedOptions()...)
				if s.Name() == ourRecords {
					r.noteCacheReturn(b, s)
				}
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
	if p, ours := planOf(s, conversion.Revert); ours {
		return p.Obstacle, p.Obstacle != ""
	}
	if s.Name() == "k8s_external" {
		return "it does not start without the stanza that served manifests", slices.ContainsFunc(b.Named(ourRecords), func(records conf.Stanza) bool {
			_, goes := whyStanzaGoes(b, records)
			return goes
		})
	}
	// One that this binary lacks too may be a typing mistake, or be in the binary that comes next.
	return "stock CoreDNS has no such plugin", !slices.Contains(stockDirectives, s.Name()) && slices.Contains(dnsserver.Directives, s.Name())
}

// mayAnswer is false for what is dropped, and for the plugins that a block has whatever it serves.
func mayAnswer(b *conf.Block, s conf.Stanza) bool {
	_, goes := whyStanzaGoes(b, s)
	return !goes && !slices.Contains([]string{"bind", "cache", "errors", "health", "loadbalance", "log", "loop", "prometheus", "ready", "reload"}, s.Name())
}

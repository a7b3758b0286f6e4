package convert

import (
	"slices"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/conversion"
)

// stockDirectives is read before the main package puts those of plugin.cfg in their place.
var stockDirectives = slices.Clone(dnsserver.Directives)

// ToStock makes Corefiles fit for stock CoreDNS. It returns the changes, and a note on all that is lost.
func ToStock(files ...*conf.File) (*conf.Editor, conf.Notes) {
	r := newRewrite(files)
	if r.notes.Failed() {
		return r.editor, r.notes
	}
	done := map[conf.ID]bool{}
	for b, s := range r.stanzas {
		r.closeForward(b, s)
		if !done[s[0].ID()] {
			r.revert(b, s)
		}
		done[s[0].ID()] = true
	}
	r.placeForwards()
	for _, b := range r.blocks {
		r.restoreCache(b)
	}
	for _, f := range files {
		r.removeEmptiedBlocks(f)
	}
	return r.editor, r.notes
}

func (r *rewrite) revert(b *conf.Block, s conf.Stanza) {
	reason, goes := whyStanzaGoes(b, s)
	p, ours := planOf(s, conversion.Revert)
	switch {
	case !goes && !ours:
	case !s.Editable():
		r.notes.Add(s[0].Place, conf.Error, "%s is in an imported file, which is not printed; revert that file first", s.Name())
	case goes:
		r.editor.Remove(s)
		r.notes.Add(s[0].Place, conf.Dropped, "%s: %s", s.Name(), reason)
	default:
		r.editor.Finish(s, r.apply(p)...)
		if s.Name() == ourRecords {
			r.noteCachedZones(b, s, "pass through cache (%s) again, so a change can show later")
		}
	}
}

// closeForward mends a forward that takes its closing brace for an argument, which works only while no other follows.
func (r *rewrite) closeForward(b *conf.Block, s conf.Stanza) {
	options := s.Options()
	if s.Name() == stockForward && len(options) > 0 && s.EndsOnLineOf(options[len(options)-1]) && s.Editable() && len(b.Named(ourForward)) > 0 {
		r.editor.Finish(s)
		r.notes.Add(s[0].Place, conf.Changed, "the closing brace gets a line of its own, so that another forward can follow")
	}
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

var (
	// blockHelpers answer nothing, and matter only to their own server block.
	blockHelpers = []string{"bind", "cache", "errors", "loadbalance", "log", "loop"}
	// processHelpers answer nothing either, but probes, scrapes and reloads depend on them.
	processHelpers = []string{"health", "prometheus", "ready", "reload"}
)

// removeEmptiedBlocks takes out the server blocks that have lost all that they answered from.
// Left in, they would fail every question for their zones.
func (r *rewrite) removeEmptiedBlocks(f *conf.File) {
	left := len(f.Blocks)
	for _, b := range f.Blocks {
		emptied, helpsProcess := isEmptied(b)
		if !emptied {
			continue
		}
		isLast := left == 1 && !f.Source.HoldsBlocks()
		if helpsProcess || isLast || len(b.Unseen) > 0 || b.Ends == nil || !b.Ends.Editable() {
			r.notes.Add(b.Keys[0].Place, conf.Warning, "this server block is left with nothing to answer from; it starts, and fails every question for its zones")
			continue
		}
		left--
		r.editor.Remove(b.Ends)
		r.notes.Add(b.Keys[0].Place, conf.Dropped, "this server block: it has nothing left to answer from, so its names now go to the block of a wider zone, if there is one")
	}
}

func isEmptied(b *conf.Block) (emptied, helpsProcess bool) {
	if b.Partial() {
		return false, false
	}
	for _, s := range b.Stanzas {
		switch _, goes := whyStanzaGoes(b, s); {
		case goes:
			emptied = true
		case slices.Contains(processHelpers, s.Name()):
			helpsProcess = true
		case !slices.Contains(blockHelpers, s.Name()):
			return false, false
		}
	}
	return emptied, helpsProcess
}

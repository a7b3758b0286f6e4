package convert

import (
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/conversion"
)

// closeForwards mends a forward that takes its closing brace for an argument, which works only while no other follows.
func (r *rewrite) closeForwards(b *conf.Block) {
	if len(b.Named(ourForward)) == 0 {
		return
	}
	for _, s := range b.Named(stockForward) {
		if options := s.Options(); len(options) > 0 && s.EndsOnLineOf(options[len(options)-1]) && editable(s...) {
			r.editor.Finish(s)
			r.notes.Add(s[0].Place, conf.Changed, "the closing brace gets a line of its own, so that another forward can follow")
		}
	}
}

// placeForwards keeps each name going where it went. It comes last, since it moves whole stanzas.
func (r *rewrite) placeForwards() {
	placed := map[conf.ID]bool{}
	for _, b := range r.blocks {
		anchor, misplaced := r.misplaced(b)
		for _, s := range b.Named(ourForward) {
			if placed[s[0].ID()] || !editable(s...) {
				continue
			}
			placed[s[0].ID()] = true
			switch {
			case slices.ContainsFunc(misplaced, func(other conf.Stanza) bool { return other[0].ID() == s[0].ID() }):
				r.notes.Add(s[0].Place, conf.Changed, "it moves below the forward at %s, which was asked first and still is", anchor[0].Place)
				r.rewriteAfter(anchor, s)
			case len(r.routeOf(s).from) > 1, len(r.pinnedZones(s)) > 0:
				r.rewriteAfter(s, s)
			}
		}
	}
}

// misplaced returns a block's last forward, and the seqforward stanzas that must move below it.
func (r *rewrite) misplaced(b *conf.Block) (anchor conf.Stanza, stanzas []conf.Stanza) {
	var above []conf.Stanza
	overtakes := false
	for _, s := range b.Named(stockForward, ourForward) {
		if s.Name() == ourForward {
			above = append(above, s)
			continue
		}
		anchor, stanzas = s, above
		overtakes = overtakes || slices.ContainsFunc(above, func(ours conf.Stanza) bool { return r.routeOf(ours).overlaps(r.routeOf(s)) })
		if r.routeOf(s).handsOver && len(b.Named(ourForward)) > 0 {
			r.notes.Add(s[0].Place, conf.Warning, "this forward may now hand questions to what was %s", ourForward)
		}
	}
	for _, s := range b.Named(ourForward) {
		if len(b.Unseen) > 0 {
			r.notes.Add(s[0].Place, conf.Warning, "a forward in %s was asked before this stanza, and now is only if it is imported above it", b.Unseen[0].Text)
		}
	}
	if !overtakes {
		return nil, nil
	}
	isFixed := func(s conf.Stanza) bool { return !b.Owns(s) || !editable(s...) || s[0].Source != anchor[0].Source }
	if isFixed(anchor) || slices.ContainsFunc(stanzas, isFixed) {
		r.notes.Add(stanzas[0][0].Place, conf.Warning, "this now takes names that went to a forward further down; move it, or its import, below %s", anchor[0].Place)
		return nil, nil
	}
	return anchor, stanzas
}

// rewriteAfter writes a stanza after another, once for each of its zones, since forward takes only the first zone of a CIDR.
func (r *rewrite) rewriteAfter(anchor, s conf.Stanza) {
	text, zones := r.editor.Take(s), r.routeOf(s).from
	for _, zone := range r.pinnedZones(s) {
		head, options := pinnedForward(s, zone)
		r.editor.PutAfter(anchor, r.editor.Format(anchor, head, options...))
	}
	if len(zones) <= 1 {
		r.editor.PutAfter(anchor, text)
		return
	}
	from := conf.Written(s[1:2])
	r.notes.Add(s[0].Place, conf.Changed, "%s becomes %d stanzas, since forward takes only the first zone of a CIDR", from, len(zones))
	for _, zone := range zones {
		r.editor.PutAfter(anchor, strings.Replace(text, from, strings.TrimSuffix(zone, "."), 1))
	}
}

// pinnedZones returns the zones whose names a stanza takes, and sends only to its first upstream.
func (r *rewrite) pinnedZones(s conf.Stanza) (zones []string) {
	if len(s.Args()) < 2 {
		return nil
	}
	route := r.routeOf(s)
	for _, option := range s.Options("pin") {
		for _, word := range option[1:] {
			if word.Variable || route.uncertain {
				zones = append(zones, word.Raw)
				continue
			}
			pinned := plugin.Zones(plugin.Host(word.Text).NormalizeExact())
			for _, zone := range slices.Concat(pinned, route.from) {
				if pinned.Contains(zone) && route.takes(zone) && !slices.Contains(zones, zoneName(zone)) {
					zones = append(zones, zoneName(zone))
				}
			}
		}
	}
	return zones
}

// pinnedForward returns a stanza for one zone that has only the first upstream, and the options that stock has too.
func pinnedForward(s conf.Stanza, zone string) (head string, options []string) {
	p, _ := planOf(s, conversion.Revert)
	for i, line := range p.lines {
		concernsLine := func(edit conversion.Edit) bool { return edit.Line == i }
		if i == 0 || line.Name() == "policy" || line.Name() == "failover" || slices.ContainsFunc(p.Drops, concernsLine) {
			continue
		}
		text := conf.Written(line)
		if at := slices.IndexFunc(p.Replacements, concernsLine); at >= 0 {
			text = strings.Replace(text, line[0].Raw, p.Replacements[at].Text, 1)
		}
		options = append(options, text)
	}

	first := s.Args()[1]
	if mayBeFile := strings.ContainsAny(first.Text, `/\`) && !strings.Contains(first.Text, "://") || strings.HasSuffix(first.Text, ".conf"); mayBeFile || first.Variable {
		// Only the pod can tell which server is first there. With these, forward never tries another.
		options = append(options, "policy sequential", "max_fails 0", "max_connect_attempts 1")
	}
	return stockForward + " " + zone + " " + first.Raw, options
}

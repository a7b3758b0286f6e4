package convert

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/conversion"
)

// This file keeps each name going to the upstreams that it went to.

// route is which names a forward or seqforward stanza takes.
type route struct {
	// from is empty if the zone is not known.
	from, except plugin.Zones
	// uncertain is whether the pod may have another zone.
	uncertain bool
	// handsOver is whether some questions go on to the next forward.
	handsOver bool
}

func (r *rewrite) routeOf(s conf.Stanza) route {
	if known, found := r.routes[s[0].ID()]; found {
		return known
	}
	result := route{uncertain: true, handsOver: s[len(s.Args()):].Mentions("next", "next_on_nodata")}
	if args := s.Args(); len(args) > 0 && args[0].Unset == "" {
		result.from = plugin.Host(args[0].Text).NormalizeExact()
		result.uncertain = len(result.from) == 0 || args[0].Variable
	}
	for _, option := range s.Options("except") {
		if !option.HasVariable() {
			result.except = append(result.except, plugin.OriginsFromArgsOrServerBlock(conf.Texts(option[1:]), nil)...)
		}
	}
	r.routes[s[0].ID()] = result
	return result
}

// overlaps reports whether there may be a name that both routes take.
func (a route) overlaps(b route) bool {
	return a.uncertain || b.uncertain || slices.ContainsFunc(a.from, b.takes) || slices.ContainsFunc(b.from, a.takes)
}

// takes follows both plugins, in which except never covers the zone's own name.
func (a route) takes(name string) bool {
	return covers(a.from, name) && (!covers(a.except, name) || slices.Contains(a.from, name))
}

// covers is Contains, with a cheap test first.
func covers(zones plugin.Zones, name string) bool {
	return slices.ContainsFunc(zones, func(zone string) bool {
		return strings.HasSuffix(name, zone) && plugin.Name(zone).Matches(name)
	})
}

// whyForwardStays returns how a switch would send some name elsewhere, or "".
func (r *rewrite) whyForwardStays(b *conf.Block, s conf.Stanza) string {
	switch from, unseenBlocks := r.routeOf(s).from, r.fileOf[b].Unseen; {
	case s.Name() != stockForward:
	case len(from) > 1:
		return fmt.Sprintf("it takes only %s of %s, and %s would take all %d zones", from[0], s[1].Text, ourForward, len(from))
	case r.routeOf(s).handsOver:
		return "it hands questions to the next forward, which " + ourForward + " cannot do"
	case b.Partial():
		return "the rest of its server block is not here, and any other forward in it would be asked before " + ourForward
	case !b.Owns(s) && s[0].Source.Printed && len(unseenBlocks) > 0:
		return fmt.Sprintf("a block in %s may import this stanza too, and a forward there would be asked before %s", unseenBlocks[0].Text, ourForward)
	}
	return ""
}

// keepRouting adds the stanzas whose conversion would send a name elsewhere. Wherever they are
// written, a block's forward stanzas are all asked before its seqforward stanzas.
func (r *rewrite) keepRouting(b *conf.Block, stays reasons) {
	stanzas := b.Named(stockForward, ourForward)
	// A stanza that stays holds back those above it, so going upwards settles a block in one round.
	for i, earlier := range slices.Backward(stanzas) {
		earlierRoute := r.routeOf(earlier)
		for _, later := range stanzas[i+1:] {
			switch isOurs := earlier.Name() == ourForward; {
			case later.Name() != stockForward, stays.has(later) && (isOurs || earlierRoute.handsOver):
			case isOurs && earlierRoute.overlaps(r.routeOf(later)):
				stays.add(later, fmt.Sprintf("it is asked before the %s at %s, and after a switch that would take its names", ourForward, earlier[0].Place))
			case !isOurs && earlierRoute.handsOver:
				stays.add(later, fmt.Sprintf("the forward at %s hands questions on only while a forward follows it", earlier[0].Place))
			case !stays.has(earlier) && stays.has(later) && earlierRoute.overlaps(r.routeOf(later)):
				stays.add(earlier, fmt.Sprintf("the forward at %s stays, and after a switch it would be asked first and take this one's names", later[0].Place))
			}
		}
	}
}

// placeForwards keeps each name going where it went. It comes last, since it moves whole stanzas.
func (r *rewrite) placeForwards() {
	placed := map[conf.ID]bool{}
	for _, b := range r.blocks {
		anchor, misplaced := r.misplaced(b)
		for _, s := range b.Named(ourForward) {
			if placed[s[0].ID()] || !s.Editable() {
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
	isFixed := func(s conf.Stanza) bool { return !b.Owns(s) || !s.Editable() || s[0].Source != anchor[0].Source }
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
		at := slices.IndexFunc(p.Edits, func(edit conversion.Edit) bool { return edit.Line == i })
		switch {
		case i == 0 || line.Name() == "policy" || line.Name() == "failover":
		case at < 0:
			options = append(options, conf.Written(line))
		case !p.Edits[at].DropsLine():
			options = append(options, strings.Replace(conf.Written(line), line[0].Raw, p.Edits[at].Text, 1))
		}
	}

	first := s.Args()[1]
	if mayBeFile := strings.ContainsAny(first.Text, `/\`) && !strings.Contains(first.Text, "://") || strings.HasSuffix(first.Text, ".conf"); mayBeFile || first.Variable {
		// Only the pod can tell which server is first there. With these, forward never tries another.
		options = append(options, "policy sequential", "max_fails 0", "max_connect_attempts 1")
	}
	return stockForward + " " + zone + " " + first.Raw, options
}

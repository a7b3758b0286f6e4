package convert

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// maxForwards limits the forward and seqforward stanzas of one server block, since each is compared with all the others.
const maxForwards = 1000

func (r *rewrite) checkForwardCount(b *conf.Block) {
	if stanzas := b.Named(stockForward, ourForward); len(stanzas) > maxForwards {
		r.notes.Add(stanzas[maxForwards][0].Place, conf.Error,
			"this server block has more than %d forward and seqforward stanzas, which is the limit for -convert and -revert", maxForwards)
	}
}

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
	result := route{uncertain: true}
	if args := s.Args(); len(args) > 0 && args[0].Unset == "" {
		result.from = plugin.Host(args[0].Text).NormalizeExact()
		result.uncertain = len(result.from) == 0 || args[0].Variable
	}
	for _, option := range s.Options() {
		if option.Name() == "except" && !variable(option) {
			result.except = append(result.except, plugin.OriginsFromArgsOrServerBlock(conf.Texts(option[1:]), nil)...)
		}
		if slices.ContainsFunc(option, func(w conf.Word) bool { return w.Text == "next" || w.Text == "next_on_nodata" }) {
			result.handsOver = true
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
	unseenBlocks := r.fileOf[b].Unseen
	if from := r.routeOf(s).from; len(from) > 1 {
		return fmt.Sprintf("it takes only %s of %s, and %s would take all %d zones", from[0], s[1].Text, ourForward, len(from))
	}
	switch {
	case r.routeOf(s).handsOver:
		return "it hands questions to the next forward, which " + ourForward + " cannot do"
	case b.Partial():
		return "the rest of its server block is not here, and any other forward in it would be asked before " + ourForward
	case !b.Owns(s) && editable(s[0]) && len(unseenBlocks) > 0:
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
			switch {
			case later.Name() != stockForward:
			case earlier.Name() == ourForward:
				if !stays.has(later) && earlierRoute.overlaps(r.routeOf(later)) {
					stays.add(later, fmt.Sprintf("it is asked before the %s at %s, and after a switch that would take its names", ourForward, earlier[0].Place))
				}
			case earlierRoute.handsOver:
				if !stays.has(later) {
					stays.add(later, fmt.Sprintf("the forward at %s hands questions on only while a forward follows it", earlier[0].Place))
				}
			case !stays.has(earlier) && stays.has(later) && earlierRoute.overlaps(r.routeOf(later)):
				stays.add(earlier, fmt.Sprintf("the forward at %s stays, and after a switch it would be asked first and take this one's names", later[0].Place))
			}
		}
	}
}

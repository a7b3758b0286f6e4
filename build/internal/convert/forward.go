package convert

import (
	"fmt"
	"slices"

	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// whyForwardStays returns how a switch would send some name elsewhere, or "".
func (r *rewrite) whyForwardStays(b *conf.Block, s conf.Stanza) string {
	if from := fromZones(s); len(from) > 1 {
		return fmt.Sprintf("it takes only %s of %s, and %s would take all %d zones", from[0], s[1].Text, ourForward, len(from))
	}
	switch {
	case handsOver(s):
		return "it hands questions to the next forward, which " + ourForward + " cannot do"
	case b.Partial():
		return "the rest of its server block is not here, and any other forward in it would be asked before " + ourForward
	case len(b.Unseen) > 0:
		return fmt.Sprintf("a forward in %s (imported at %s) would be asked before %s; if the pod has none there, you can switch by hand",
			b.Unseen[0].Text, b.Unseen[0].Place, ourForward)
	case s[0].Imported() && r.editable(s[0]) && len(r.file.Unseen) > 0:
		return fmt.Sprintf("a block in %s may import this snippet too, and a forward there would be asked before %s", r.file.Unseen[0].Text, ourForward)
	}
	return ""
}

func handsOver(s conf.Stanza) bool {
	return slices.ContainsFunc(s.Options(), func(o conf.Option) bool {
		return slices.ContainsFunc(o, func(w conf.Word) bool { return w.Text == "next" || w.Text == "next_on_nodata" })
	})
}

// keepRouting adds the stanzas whose conversion would send a name elsewhere. Wherever they are
// written, a block's forward stanzas are all asked before its seqforward stanzas.
func keepRouting(b *conf.Block, stays reasons) {
	stanzas := b.Named(stockForward, ourForward)
	for i, earlier := range stanzas {
		for _, later := range stanzas[i+1:] {
			switch {
			case later.Name() != stockForward:
			case earlier.Name() == ourForward:
				if overlap(earlier, later) {
					stays.add(later, fmt.Sprintf("it is asked before the %s at %s, and after a switch that would take its names", ourForward, earlier[0].Place))
				}
			case handsOver(earlier):
				stays.add(later, fmt.Sprintf("the forward at %s hands questions on only while a forward follows it", earlier[0].Place))
			case stays.has(later) && overlap(earlier, later):
				stays.add(earlier, fmt.Sprintf("the forward at %s stays, and after a switch it would be asked first and take this one's names", later[0].Place))
			}
		}
	}
}

// fromZones returns nothing if the zone is not known.
func fromZones(s conf.Stanza) plugin.Zones {
	if args := s.Args(); len(args) > 0 && args[0].Unset == "" {
		return plugin.Host(args[0].Text).NormalizeExact()
	}
	return nil
}

// overlap reports whether there may be a name that both stanzas take.
func overlap(a, b conf.Stanza) bool {
	if len(fromZones(a)) == 0 || len(fromZones(b)) == 0 || a[1].Variable || b[1].Variable {
		return true
	}
	return slices.ContainsFunc(fromZones(a), takenBy(b)) || slices.ContainsFunc(fromZones(b), takenBy(a))
}

func takenBy(s conf.Stanza) func(name string) bool {
	from := fromZones(s)
	var except plugin.Zones
	for _, option := range s.Options("except") {
		if !variable(option) {
			except = append(except, plugin.OriginsFromArgsOrServerBlock(conf.Texts(option[1:]), nil)...)
		}
	}
	// In both plugins, except never covers the zone's own name.
	return func(name string) bool {
		return from.Contains(name) && (!except.Contains(name) || slices.Contains(from, name))
	}
}

package convert

import (
	"fmt"
	"slices"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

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

package zonesync

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// overlapPause is how long a hub that has another zone of the name is left alone. That zone may be
// in any subscription, so only another write can tell whether it is still there.
const overlapPause = time.Hour

// overlap is a hub's refusal of a link.
type overlap struct {
	err   error
	until time.Time
}

// applyExtras goes on after a failure. It reports a hub's recent refusal again instead of asking for another.
func (p *Private) applyExtras(ctx context.Context, w *writer, client azure.Client, extras []plan.Change) {
	for _, change := range extras {
		var hub string
		if link, isLink := change.(plan.LinkChange); isLink {
			hub = strings.ToLower(cmp.Or(link.New, link.Old).VNet)
		}
		if refused := p.overlaps[hub]; time.Now().Before(refused.until) {
			if change.Action() == plan.Create {
				w.AddError(refused.err)
			}
			continue
		}
		err := w.apply(ctx, client, change)
		if azure.KindOf(err) == azure.Overlapping {
			p.overlaps[hub] = overlap{err, time.Now().Add(overlapPause)}
		}
		retryWasDue := w.Retry
		w.AddError(err)
		if azure.KindOf(err) == azure.Denied {
			// No cluster waits for an extra, and a whole fleet's retries would use up the identity's writes.
			w.Retry = retryWasDue
		}
	}
}

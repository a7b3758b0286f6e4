package zonesync

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// CheckOrphan reports a delegation whose Cluster has vanished. That Cluster may be
// alive under another management cluster, so the delegation goes only once its zone has.
func (p *Public) CheckOrphan(ctx context.Context) (Result, error) {
	w := p.shared.newWriter(p.claim, nil)
	w.Orphan = true
	parent := p.shared.Base.Cached(p.claim.Cluster.Name)
	name := parent.Zone.FQDN(parent.Name)

	if id, named := p.claim.DelegatedZone(parent); !named || !p.isGone(ctx, w, id) {
		w.Notices = []string{fmt.Sprintf("the delegation of %s is an orphan: Cluster %s no longer exists. It stays until its zone is known to be gone", name, p.claim.Cluster)}
		return w.Result, nil
	}
	if err := w.applyPlan(ctx, nil, p.claim.Undelegate(parent)); err != nil {
		w.Notices = []string{fmt.Sprintf("the delegation of %s is an orphan whose zone is gone, and cannot be removed: %v", name, err)}
		return w.Result, err
	}
	w.Orphan = p.shared.DryRun
	return w.Result, nil
}

// wasDeniedWhatIsGone is for a zone that an earlier identity made. The present one may get 403 whether or not it exists.
func (p *Public) wasDeniedWhatIsGone(ctx context.Context, w *writer, err error, id plan.ZoneID) bool {
	return azure.KindOf(err) == azure.Denied && p.isGone(ctx, w, id)
}

// isGone reports whether Azure answers 404 for a zone. The identity that made it is not known any more, so it tries
// those that are likely to have rights there: the last that worked in the subscription, the default, and the base zone's.
func (p *Public) isGone(ctx context.Context, w *writer, id plan.ZoneID) (gone bool) {
	answers := func(client azure.Client, err error) bool {
		if err != nil {
			return false
		}
		_, err = client.Zone(ctx, id)
		gone = isMissing(err)
		return err == nil || gone
	}
	clients, subscription := p.shared.Clients, id.Group.Subscription

	if proven, ok := p.shared.proven.Load(strings.ToLower(subscription)); ok && answers(clients.For(ctx, proven.(intent.Access))) {
		return gone
	}
	access, err := p.shared.Settings.DefaultAccess(p.shared.Fleet())
	access.Subscription = subscription
	if err == nil && answers(clients.For(ctx, access)) {
		return gone
	}
	w.Retry = w.Retry || errors.Is(err, capi.ErrNotSynced)
	answers(clients.Base(subscription))
	return gone
}

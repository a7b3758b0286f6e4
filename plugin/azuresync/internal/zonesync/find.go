package zonesync

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// foundZone is a public zone, which is nil if it does not exist, with the client for its subscription.
type foundZone struct {
	client  azure.Client
	zone    *plan.Zone
	records []plan.Record
}

// cachedZone is still current while the zone's apex NS record has the same ETag.
type cachedZone struct {
	zone     plan.Zone
	apexETag string
}

// findZone prefers the zone that the delegation leads to, wherever that is now. Neither a move, a passing 404 nor a change
// of subscription or group may swap a zone that others have filled for an empty one. earlier is what the last call found.
func (p *Public) findZone(ctx context.Context, w *writer, want intent.Public, parent plan.Parent, earlier plan.Absence) (foundZone, error) {
	delegated, ours := w.planner.DelegatedZone(parent)
	if !ours {
		return p.readZone(ctx, want.Access, want.Zone)
	}
	found, err := p.locateZone(ctx, want.Access, delegated, isDelegatedBy(parent))
	if found.zone != nil {
		if !found.zone.ID.Is(want.Zone) {
			w.notice(plan.Kept, "the zone stays at %s, although a new one would go to %s", found.zone.ID, want.Zone.Group)
		}
		return found, nil
	}
	if err != nil && retryFor(err) == Soon {
		return found, err
	}
	// An identity that may not look in a group gets 403 whether or not the zone exists, and its listings leave the group out.
	switch at, exists, answered := p.searchAsOthers(ctx, w, delegated, isDelegatedBy(parent)); {
	case err != nil && (exists || !answered):
		return found, err
	case exists && at.Is(delegated):
		return found, plan.AzureError.With("Azure has the zone %s in %s, and answers 404 for it", at.Name, at.Group.Name)
	case exists:
		w.Retry = max(w.Retry, Later)
		return found, plan.AzureDenied.With("the zone %s has been moved to %s, where the cluster's identity may not read it; its delegation stays", at.Name, at.Group)
	}
	if p.absence = p.shared.missed(earlier); !p.absence.Lasted(plan.RemakeAfter) {
		return found, plan.AzureError.With("the zone %s is not in %s, nor elsewhere in that subscription; it is made again if that lasts", delegated.Name, delegated.Group)
	}
	return p.readZone(ctx, want.Access, want.Zone)
}

func isDelegatedBy(parent plan.Parent) func(plan.Zone) bool {
	return func(zone plan.Zone) bool { return parent.LeadsToServers(zone.NameServers) }
}

func (s *Shared) missed(earlier plan.Absence) plan.Absence {
	if s.Rehearsal {
		return plan.Absence{Last: time.Now(), Misses: math.MaxInt}
	}
	return earlier.Missed(time.Now())
}

// locateZone is readZone for a zone that may have been moved.
func (p *Public) locateZone(ctx context.Context, access intent.Access, id plan.ZoneID, isIt func(plan.Zone) bool) (foundZone, error) {
	found, err := p.readZone(ctx, access, id)
	if err != nil || found.zone != nil {
		return found, err
	}
	at, exists, err := search(ctx, found.client, id, isIt)
	if !exists {
		return found, err
	}
	if found, err = p.readZone(ctx, access, at); err == nil && found.zone == nil {
		err = plan.AzureError.With("Azure lists the zone %s in %s, and answers 404 for it", at.Name, at.Group.Name)
	}
	return found, err
}

// search looks for a zone at its id, and then through its subscription, as far as the client may.
func search(ctx context.Context, client azure.Client, id plan.ZoneID, isIt func(plan.Zone) bool) (at plan.ZoneID, exists bool, err error) {
	_, refusal := client.Zone(ctx, id)
	if !isMissing(refusal) && !isDenied(refusal) {
		return id, refusal == nil, refusal
	}
	zones, err := client.ZonesNamed(ctx, id.Name)
	if i := slices.IndexFunc(zones, func(zone plan.Zone) bool { return zone.ID.Is(id) || isIt(zone) }); i >= 0 {
		return zones[i].ID, true, nil
	}
	if isDenied(refusal) || isDenied(err) {
		err = ignoreMissing(refusal)
	}
	return id, false, err
}

func (p *Public) readZone(ctx context.Context, access intent.Access, id plan.ZoneID) (found foundZone, err error) {
	access.Subscription = id.Group.Subscription
	if found.client, err = p.shared.Clients.For(ctx, access); err != nil {
		return found, err
	}
	if found.records, err = found.client.Records(ctx, id); err == nil {
		err = p.refreshCache(ctx, found, id)
	}
	if err != nil {
		return foundZone{client: found.client}, ignoreMissing(err)
	}
	p.shared.proven.Store(strings.ToLower(access.Subscription), access)
	found.zone = new(p.cached.zone)
	return found, nil
}

func (p *Public) refreshCache(ctx context.Context, found foundZone, id plan.ZoneID) (err error) {
	apex := plan.Parent{Name: plan.Apex, Records: found.records}.Delegation()
	if apex != nil && apex.ETag == p.cached.apexETag && id == p.cached.zone.ID {
		return nil
	}
	p.cached = cachedZone{}
	if p.cached.zone, err = found.client.Zone(ctx, id); err == nil && apex != nil {
		p.cached.apexETag = apex.ETag
	}
	return err
}

// isGone reports whether a search for a zone finds none, where the identity that made it is of no use.
func (p *Public) isGone(ctx context.Context, w *writer, id plan.ZoneID, isIt func(plan.Zone) bool) bool {
	_, exists, answered := p.searchAsOthers(ctx, w, id, isIt)
	return answered && !exists
}

// searchAsOthers searches with the identities that are likely to have rights in the subscription: the last that worked
// there, the default, and the base zone's. Azure lists only what the caller may read, so only a find ends the search.
func (p *Public) searchAsOthers(ctx context.Context, w *writer, id plan.ZoneID, isIt func(plan.Zone) bool) (at plan.ZoneID, exists, answered bool) {
	finds := func(client azure.Client, err error) bool {
		if err == nil {
			at, exists, err = search(ctx, client, id, isIt)
		}
		answered = answered || err == nil
		return exists
	}
	clients, subscription := p.shared.Clients, id.Group.Subscription

	proven, ok := p.shared.proven.Load(strings.ToLower(subscription))
	if ok && finds(clients.For(ctx, proven.(intent.Access))) {
		return at, true, true
	}
	access, err := p.shared.Settings.DefaultAccess(p.shared.Fleet())
	access.Subscription = subscription
	if err == nil && finds(clients.For(ctx, access)) {
		return at, true, true
	}
	if errors.Is(err, capi.ErrNotSynced) {
		w.Retry = Soon
	}
	finds(clients.Base(subscription))
	return at, exists, answered
}

// CheckDelegation sees that a delegation does not dangle, for a Cluster whose zone cannot be made.
func (p *Public) CheckDelegation(ctx context.Context) Result {
	w := p.shared.newWriter(p.cluster, nil, nil)
	w.planner.Adopt = false
	// Without the base zone there is nothing to check.
	parent, _ := p.shared.Base.Parent(ctx, p.cluster.Name)
	earlier := p.absence
	p.absence = plan.Absence{}
	if id, named := w.planner.DelegatedZone(parent); named && p.isGone(ctx, w, id, isDelegatedBy(parent)) {
		p.absence = p.shared.missed(earlier)
	}
	w.AddError(p.removeDangling(ctx, w))
	return w.Result
}

// CheckOrphan is CheckDelegation for a Cluster that has vanished, and may be alive under another management cluster.
func (p *Public) CheckOrphan(ctx context.Context) Result {
	result, name := p.CheckDelegation(ctx), p.shared.Base.ID.FQDN(p.cluster.Name)
	result.Orphan = len(result.Changes) == 0
	result.notice(plan.Orphan, "the delegation of %s is an orphan: Cluster %s no longer exists. It stays until its zone is known to be gone", name, p.cluster)
	for _, problem := range result.Problems {
		result.notice(plan.Orphan, "the delegation of %s is an orphan whose zone is gone, and cannot be removed: %v", name, problem)
	}
	return result
}

// removeDangling is for a zone that cannot be made again. Whoever got the same name servers would have the name.
func (p *Public) removeDangling(ctx context.Context, w *writer) error {
	if p.absence.Misses == 0 {
		return nil
	}
	w.Retry = max(w.Retry, Later)
	removal := w.planner.Undelegate(p.shared.Base.Cached(p.cluster.Name), p.absence)
	if p.absence.Lasted(plan.RemakeAfter) {
		w.notice(plan.Kept, "the zone %s is missing and cannot be made again, so its delegation goes once that has lasted %s",
			p.shared.Base.ID.FQDN(p.cluster.Name), plan.DanglingAfter)
	}
	return w.applyPlan(ctx, nil, removal)
}

package reconcile

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// cachedZone saves a read at rest. It is still current while the zone's apex NS record has the same ETag.
type cachedZone struct {
	zone     plan.Zone
	apexETag string
}

func (c *cachedZone) get(ctx context.Context, client azure.Client, id plan.ZoneID, records []plan.Record) (zone plan.Zone, err error) {
	apex := plan.Parent{Name: plan.Apex, Records: records}.Delegation()
	if apex != nil && apex.ETag == c.apexETag && id == c.zone.ID {
		return c.zone, nil
	}
	if zone, err = client.Zone(ctx, id); err == nil && apex != nil {
		*c = cachedZone{zone, apex.ETag}
	}
	return zone, err
}

// actual returns the zone that was found, or nil.
func (r *run) actual() *plan.Actual {
	if r.found == nil {
		return nil
	}
	return &r.found.Actual
}

func (r *run) setFound(actual plan.Actual) {
	r.found = &Zone{Actual: actual, Tenant: r.client.Tenant(), planner: r.planner}
}

// readZone reads a zone with its contents.
func (r *run) readZone(ctx context.Context, id plan.ZoneID) (err error) {
	var actual plan.Actual
	if id.Private {
		actual.Zone, err = r.client.Zone(ctx, id)
	}
	if err == nil {
		actual.Records, err = r.client.Records(ctx, id)
	}
	if err == nil && id.Private {
		actual.Links, err = r.client.Links(ctx, id)
	} else if err == nil {
		actual.Zone, err = r.job.cached.get(ctx, r.client, id, actual.Records)
	}
	if r.part == ingressPart {
		actual.Shared, actual.Peers = true, r.Peers(r.c.fleet.Snapshot(), r.key, id)
	}
	if err == nil {
		r.setFound(actual)
	}
	return err
}

// readPublic signs in to a public zone's subscription, and reads the zone if there is one.
func (r *run) readPublic(ctx context.Context, access intent.Access, id plan.ZoneID) (err error) {
	r.found, access.Subscription = nil, id.Group.Subscription
	if r.client, err = r.clients.For(ctx, access); err != nil {
		return err
	}
	if err = r.readZone(ctx, id); err == nil {
		r.lastAccess.Store(strings.ToLower(access.Subscription), access)
	}
	return ignoreMissing(err)
}

// zoneSearch describes a public zone that may have been moved: where it was, and the name servers of its delegation.
type zoneSearch struct {
	id      plan.ZoneID
	servers []string
	// matches recognises the zone in another resource group.
	matches func(plan.Zone) bool
}

func delegatedBy(parent plan.Parent, id plan.ZoneID) zoneSearch {
	return zoneSearch{id, ptr.Deref(parent.Delegation(), plan.Record{}).Values, parent.LeadsTo}
}

// findZone prefers the zone that the delegation leads to, wherever that is now. Neither a move, a passing 404 nor a change
// of subscription or group may swap a zone that others have filled for an empty one. earlier is what the last run found.
func (r *run) findZone(ctx context.Context, parent plan.Parent, earlier plan.Absence) error {
	desired := r.task.zone
	id, ours := r.planner.DelegatedZone(parent)
	if !ours {
		return r.readPublic(ctx, desired.Access, desired.ID)
	}
	exists, err := r.locate(ctx, desired.Access, delegatedBy(parent, id))
	if r.found != nil && !r.found.ID.Is(desired.ID) {
		r.notice(plan.Kept, "the zone stays at %s, although a new one would go to %s", r.found.ID, desired.ID.Group)
	}
	if r.found != nil && !r.found.ID.Is(id) {
		r.inventory.drop(idOf(id))
	}
	if exists || err != nil {
		return err
	}
	if r.countMiss(earlier); !r.job.absence.Lasted(plan.RemakeAfter) {
		return plan.AzureError.With("the zone %s is not in %s, nor elsewhere in that subscription; it is made again if that lasts", id.Name, id.Group)
	}
	r.inventory.drop(idOf(id))
	return r.readPublic(ctx, desired.Access, desired.ID)
}

// countMiss has a rehearsal take a zone that is missing now for one that stays so.
func (r *run) countMiss(earlier plan.Absence) {
	if r.job.absence = earlier.Missed(time.Now()); r.c.isRehearsal() {
		r.job.absence = plan.Absence{Last: time.Now(), Misses: math.MaxInt}
	}
}

// locate reads a zone wherever it is now. It fails unless it has read the zone, or a search by all identities has found none.
func (r *run) locate(ctx context.Context, access intent.Access, s zoneSearch) (exists bool, err error) {
	if err = r.locateAs(ctx, access, s); r.found != nil || err != nil && retryFor(err) == soon {
		return r.found != nil, err
	}
	// An identity that may not look in a group gets 403 whether or not the zone exists, and its listings leave the group out.
	switch at, exists, answered := r.searchAsOthers(ctx, s); {
	case err != nil && (exists || !answered):
		return exists, err
	case !exists:
		return false, nil
	case at.Is(s.id):
		return true, plan.AzureError.With("Azure has the zone %s in %s, and answers 404 for it", at.Name, at.Group.Name)
	case at.Name == "":
		r.retry = max(r.retry, later)
		return true, plan.AzureDenied.With("the zone %s has left %s, and its name servers still answer for it; give the cluster's identity its role "+
			"where the zone is now, or delete the delegation to get a new zone", s.id.Name, s.id.Group)
	default:
		r.retry = max(r.retry, later)
		return true, plan.AzureDenied.With("the zone %s has been moved to %s, where the cluster's identity may not read it", at.Name, at.Group)
	}
}

// locateAs is readPublic for a zone that may have been moved, as far as one identity can see.
func (r *run) locateAs(ctx context.Context, access intent.Access, s zoneSearch) error {
	if err := r.readPublic(ctx, access, s.id); err != nil || r.found != nil {
		return err
	}
	at, exists, err := s.search(ctx, r.client)
	if !exists {
		return err
	}
	if err = r.readPublic(ctx, access, at); err == nil && r.found == nil {
		err = plan.AzureError.With("Azure lists the zone %s in %s, and answers 404 for it", at.Name, at.Group.Name)
	}
	return err
}

// search looks for the zone at its id, and then through its subscription, as far as the client may.
func (s zoneSearch) search(ctx context.Context, client azure.Client) (at plan.ZoneID, exists bool, err error) {
	_, refusal := client.Zone(ctx, s.id)
	if !azure.Is(refusal, azure.Missing, azure.Denied) {
		return s.id, refusal == nil, refusal
	}
	zones, err := client.ZonesNamed(ctx, s.id.Name)
	if i := slices.IndexFunc(zones, func(zone plan.Zone) bool { return zone.ID.Is(s.id) || s.matches(zone) }); i >= 0 {
		return zones[i].ID, true, nil
	}
	if azure.Is(refusal, azure.Denied) || azure.Is(err, azure.Denied) {
		err = ignoreMissing(refusal)
	}
	return s.id, false, err
}

// searchAsOthers searches with the identities that are likely to have rights in the subscription: the last that worked there,
// the default, and the base zone's. Each sees only what it may read, so the zone's name servers have the last word. at is then empty.
func (r *run) searchAsOthers(ctx context.Context, s zoneSearch) (at plan.ZoneID, exists, answered bool) {
	finds := func(client azure.Client, err error) bool {
		if err == nil {
			at, exists, err = s.search(ctx, client)
		}
		answered = answered || err == nil
		return exists
	}
	subscription := s.id.Group.Subscription
	last, hasWorked := r.lastAccess.Load(strings.ToLower(subscription))
	access, err := r.DefaultAccess(r.c.fleet.Snapshot())
	if access.Subscription = subscription; errors.Is(err, capi.ErrNotSynced) {
		r.retry = soon
	}
	if hasWorked && finds(r.clients.For(ctx, last.(intent.Access))) || err == nil && finds(r.clients.For(ctx, access)) || finds(r.clients.Base(subscription)) {
		return at, true, true
	}
	return plan.ZoneID{}, r.Azure.IsServed(ctx, s.id.Name, s.servers), answered
}

// checkDelegation sees that a delegation does not dangle, for a Cluster whose zone cannot be made.
func (r *run) checkDelegation(ctx context.Context) error {
	r.planner.Adopt = false
	parent, _ := r.baseZone.Parent(ctx, r.key.Name) // without the base zone there is nothing to check
	earlier := r.job.absence
	r.job.absence = plan.Absence{}
	if id, ours := r.planner.DelegatedZone(parent); ours {
		if _, exists, answered := r.searchAsOthers(ctx, delegatedBy(parent, id)); answered && !exists {
			r.countMiss(earlier)
		}
	}
	return r.removeDangling(ctx)
}

// checkOrphan is checkDelegation for a Cluster that has vanished, and may be alive under another management cluster.
func (r *run) checkOrphan(ctx context.Context) error {
	if _, err := r.c.fleet.Reread(ctx, r.key, nil); !errors.Is(err, capi.ErrAbsent) {
		return capi.ErrOvertaken // the watch is behind, or the API server cannot say
	}
	err, name := r.checkDelegation(ctx), r.baseZone.ID.FQDN(r.key.Name)
	r.orphan = len(r.changes) == 0
	r.notice(plan.Orphan, "the delegation of %s is an orphan: Cluster %s no longer exists. It stays until its zone is known to be gone", name, r.key)
	if err != nil {
		r.notice(plan.Orphan, "the delegation of %s is an orphan whose zone is gone, and cannot be removed: %v", name, err)
	}
	return err
}

// removeDangling is for a zone that cannot be made again. Whoever got the same name servers would have the name.
func (r *run) removeDangling(ctx context.Context) error {
	if r.job.absence.Misses == 0 {
		return nil
	}
	r.retry = max(r.retry, later)
	if r.job.absence.Lasted(plan.RemakeAfter) {
		r.notice(plan.Kept, "the zone %s is missing and cannot be made again, so its delegation goes once that has lasted %s",
			r.baseZone.ID.FQDN(r.key.Name), plan.DanglingAfter)
	}
	return r.applyAll(ctx, r.planner.Undelegate(r.baseZone.Cached(r.key.Name), r.job.absence))
}

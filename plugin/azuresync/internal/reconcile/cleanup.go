package reconcile

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// leastCleanUp is how long clean-up gets even if it begins late, such as after a pause, unless delete_timeout is shorter.
const leastCleanUp = 5 * time.Minute

// removePublic removes a deleted Cluster's delegation, then its public zone, and retires its resource group.
func (r *run) removePublic(ctx context.Context) error {
	// Each object has a watch of its own, so the deletion of one may be seen before the pause of the other.
	live, err := r.c.fleet.Reread(ctx, r.key, r.cluster.Infra)
	if errors.Is(err, capi.ErrAbsent) || err == nil && (live.UID != r.cluster.UID || !live.IsDeleted() || live.IsPaused()) {
		return capi.ErrOvertaken
	} else if err != nil {
		return err
	}
	parent, err := r.undelegate(ctx)
	if err != nil {
		return err
	}
	// The other jobs wait for this, and the rest can take minutes.
	r.update(func(p *progress) {
		p.undelegated, p.mayAdopt = cmp.Or(p.undelegated, time.Now()), p.mayAdopt || r.planner.Adopt
	})
	r.c.enqueue(r.key)

	access, err := r.task.zone.Access, r.task.err
	zones := r.zonesToRemove()
	if err != nil && r.cluster.IsCAPZ() && r.cluster.Infra == nil {
		// The name of its identity has gone with the AzureCluster.
		if access, err = r.DefaultAccess(r.c.fleet.Snapshot()); len(zones) == 0 {
			return nil
		}
	}
	if err != nil {
		return err
	}
	unlock, err := r.c.lock(ctx, r.key.Name)
	if err != nil {
		return err
	}
	defer unlock()
	for _, id := range zones {
		err := r.removeZone(ctx, parent, access, id)
		if r.addError(err); err == nil {
			r.inventory.drop(idOf(id))
		}
	}
	return nil
}

// undelegate returns the name as it is without the Cluster's delegation.
func (r *run) undelegate(ctx context.Context) (parent plan.Parent, err error) {
	if parent, err = r.baseZone.Reread(ctx, r.key.Name); err == nil && r.planner.Adopt {
		parent, err = r.adoptToRemove(ctx, parent)
	}
	if err != nil {
		return parent, err
	}
	name := parent.Zone.FQDN(parent.Name)
	if id, ours := r.planner.DelegatedZone(parent); ours {
		// The delegation is too urgent to wait if this fails.
		_ = r.writeAhead(ctx, idOf(id), item{Kind: zoneKinds[publicPart], Values: parent.Delegation().Values})
	} else if parent.HasUnmarkedDelegation() {
		r.notice(plan.Kept, "the delegation of %s is kept, since it is not known to be this Cluster's. If its zone goes, delete it too, or it invites a takeover", name)
	}
	if err := r.applyAll(ctx, r.planner.Undelegate(parent, plan.Absence{})); err != nil {
		return parent, err
	}
	// A zone that goes leaves any delegation to it dangling, so one answer is not enough to go by.
	if parent, err = r.baseZone.Reread(ctx, r.key.Name); err == nil && r.planner.HoldsDelegation(parent) {
		err = plan.BaseZoneUnavailable.With("the delegation of %s is still there", name)
	}
	return parent, err
}

// adoptToRemove is for a deletion that dns-operator-azure or a former owner did not live to see. It marks what it may, so
// that a successor can finish. Without proof that the name is the Cluster's, it has the rest of the run adopt nothing.
func (r *run) adoptToRemove(ctx context.Context, parent plan.Parent) (plan.Parent, error) {
	var api plan.Target
	desired, err := r.task.zone, r.task.err
	if err == nil {
		marked, _ := r.planner.DelegatedZone(parent)
		r.job.cached = cachedZone{}
		if err = r.locateAs(ctx, desired.Access, delegatedBy(parent, cmp.Or(marked, desired.ID))); r.found != nil {
			api, err = r.resolveAPI(ctx)
		}
	}
	if !r.planner.MayAdopt(parent, r.actual(), plan.Evidence{API: api}) {
		if r.planner = r.planner.WithoutAdoption(); err != nil && retryFor(err) == soon {
			return parent, err
		}
		return parent, nil
	}
	if r.found == nil || r.planner.CheckParent(parent, r.actual()) != nil {
		return parent, nil
	}
	if parent.HasUnmarkedDelegation() {
		if err := r.applyAll(ctx, r.planner.Delegate(parent, r.found.Zone)); err != nil {
			return parent, err
		}
	}
	// The delegation is too urgent to wait for these.
	r.addError(r.applyAll(ctx, r.planner.Records(r.found.ID, r.found.Records, desired.WithAPI(api)).Updates()))
	return r.baseZone.Reread(ctx, parent.Name)
}

// zonesToRemove returns the public zones that are stored on the Cluster, and then the one that its objects name.
func (r *run) zonesToRemove() (zones []plan.ZoneID) {
	stored := slices.Sorted(maps.Keys(r.inventory.of(zoneKinds[publicPart])))
	for _, text := range append(strings.Split(r.cluster.Annotations[capi.ZoneAnnotation], ","), stored...) {
		if id, ok := plan.ParsePublicZone(text, r.baseZone.ID.FQDN(r.key.Name)); ok && !id.Is(r.task.zone.ID) && !slices.ContainsFunc(zones, id.Is) {
			zones = append(zones, id)
		}
	}
	if r.task.err == nil {
		zones = append(zones, r.task.zone.ID)
	}
	return zones
}

func (r *run) removeZone(ctx context.Context, parent plan.Parent, access intent.Access, id plan.ZoneID) (err error) {
	r.job.cached = cachedZone{}
	entry, isKnown := r.inventory.of()[idOf(id)]
	zone := zoneSearch{id, entry.Values, func(zone plan.Zone) bool { return r.planner.Owns(zone.Labels) }}
	if isKnown || id != r.task.zone.ID {
		_, err = r.locate(ctx, access, zone)
	} else {
		err = r.locateAs(ctx, access, zone)
	}
	if r.found != nil {
		err = r.leave(ctx, func(zone plan.Actual) plan.Plan { return r.planner.RemovePublic(parent, zone) })
	}
	if err != nil || !r.task.zone.MakesGroup || r.client == nil {
		return err
	}
	// An earlier identity may have made a group that the objects no longer name.
	if err = r.leaveGroup(ctx, id.Group); id != r.task.zone.ID && azure.Is(err, azure.Denied) {
		return nil
	}
	return err
}

// leave removes the Cluster's share of the zone that was found, which may be all of it.
func (r *run) leave(ctx context.Context, removal func(plan.Actual) plan.Plan) error {
	for isFresh := false; ; isFresh = true {
		step := removal(r.found.Actual)
		// A zone's ETag does not cover its records, and a link takes a minute to go. So a second listing must agree before the zone goes.
		deletesZone := step.DeletesZone()
		again := deletesZone && (!isFresh || len(step.Changes) > 1)
		if again {
			step.Changes = step.Changes[:len(step.Changes)-1]
		}
		switch locked, err := r.applyPlan(ctx, step); {
		case locked && err == nil && deletesZone && r.planner.Deleting:
			return r.vacate(ctx)
		case locked || err != nil || !again:
			return err
		}
		if err := r.readZone(ctx, r.found.ID); err != nil {
			return err
		}
	}
}

// vacate leaves a zone that a lock keeps with nothing of the Cluster's in it, and free for the next of its name.
func (r *run) vacate(ctx context.Context) error {
	if err := r.applyAll(ctx, r.planner.Records(r.found.ID, r.found.Records, plan.Desired{})); err != nil {
		return err
	}
	// A change of its links may have changed its ETag.
	zone, err := r.client.Zone(ctx, r.found.ID)
	if err != nil || !r.planner.Owns(zone.Labels) {
		return ignoreMissing(err)
	}
	return r.apply(ctx, plan.Vacate(zone))
}

// reconcileDeletion lets go of a Cluster that is being deleted, once its clean-up is done or has run out of time.
func (c *Controller) reconcileDeletion(ctx context.Context, seen observation, summaries []summary) (requeueAt time.Time, err error) {
	cluster := seen.cluster
	finalizers := []string{capi.Finalizer}
	if slices.ContainsFunc(summaries, func(s summary) bool { return s.domain.Adopt }) {
		finalizers = append(finalizers, capi.OperatorFinalizer)
	} else if cluster.EitherHas(capi.OperatorFinalizer) {
		c.noticeOnce(cluster, plan.Kept.With("the deletion waits for dns-operator-azure's finalizer; if that no longer runs, use the option adopt"))
	}
	summaries = slices.DeleteFunc(summaries, func(s summary) bool { return !s.domain.needsCleanUp(cluster, s.progress) })
	if len(summaries) == 0 {
		return time.Time{}, nil
	}

	if !seen.cleanUpEnded.Load() {
		all := combine(summaries)
		began, deadline := cleanUpTimes(cluster, summaries)
		if done := !all.pending && len(all.problems) == 0; deadline.IsZero() || !done && (time.Now().Before(deadline) || c.isRehearsal()) {
			if len(all.problems) > 0 {
				err = c.syncCondition(ctx, seen, summaries)
			}
			if cluster.Hook != capi.NoHook && !deadline.IsZero() {
				// This keeps a restart from beginning delete_timeout anew.
				err = errors.Join(err, c.edit(ctx, cluster.Object, capi.Annotate(capi.CleanUpAnnotation, began.UTC().Format(time.RFC3339Nano))))
			}
			return deadline, err
		}
		seen.cleanUpEnded.Store(true)
		for _, s := range summaries {
			seen.in[s.domain].update((*progress).forgetHealth)
			c.announceCleanUp(cluster, s, slices.Sorted(maps.Keys(seen.in[s.domain].inventory.of(zoneKinds[:]...))))
		}
		c.wakeNamesakes(seen.key)
		c.enqueue(seen.key)
	}
	// Without the infrastructure object, a successor could not check that the zones in the inventory have gone.
	if err := c.edit(ctx, cluster.Object, seen.saveInventories); err != nil {
		return time.Time{}, err
	}
	// The Cluster goes last, since no job would look at its infrastructure object once it is gone.
	return time.Time{}, c.removeFinalizers(ctx, cluster.Objects(), finalizers...)
}

// cleanUpTimes returns the moment from which delete_timeout counts, of which a wait for a hook is no
// part, and when clean-up is given up. Both are zero while that would leave a delegation dangling.
func cleanUpTimes(cluster *capi.Cluster, summaries []summary) (began, deadline time.Time) {
	var undelegated time.Time
	var timeout time.Duration
	for _, s := range summaries {
		if s.undelegated.IsZero() {
			return began, deadline
		}
		if timeout = max(timeout, s.domain.DeleteTimeout); s.undelegated.After(undelegated) {
			undelegated = s.undelegated
		}
	}
	began, err := time.Parse(time.RFC3339, cluster.Annotations[capi.CleanUpAnnotation])
	switch {
	case cluster.Hook == capi.NoHook:
		began = cluster.Deleted
	// A time from before the deletion has come with a copy of the object.
	case err != nil || began.Before(cluster.Deleted) || began.After(undelegated):
		began = undelegated
	}
	return began, began.Add(max(timeout, undelegated.Sub(began)+min(timeout, leastCleanUp)))
}

// awaitsListingUntil is for a deleted Cluster that may have left a domain's selector. Only a listing of that base zone
// shows its delegation there. The wait has an end, so that one broken base zone does not stop the deletions under the others.
func (c *Controller) awaitsListingUntil(cluster *capi.Cluster) time.Time {
	for _, d := range c.domains {
		if known, _ := d.baseZone.State(); !known && cluster.IsDeleting() && !d.Release && !d.selects(cluster) {
			return c.started.Add(min(d.DeleteTimeout, leastCleanUp))
		}
	}
	return time.Time{}
}

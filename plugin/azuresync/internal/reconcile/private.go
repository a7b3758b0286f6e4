package reconcile

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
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

// syncPrivate keeps a Cluster's share of a private zone: the zone, its records and its links.
func (r *run) syncPrivate(ctx context.Context) error {
	desired := r.task.zone
	r.problems, r.notices = slices.Clone(desired.Problems), slices.Clone(desired.Notices)
	// The zone is named after the AzureCluster, which could be named after someone else's Cluster.
	if name, _ := plan.Relative(desired.ID.Name, r.Base); r.part == apiPart && name != r.key.Name {
		parent, err := r.baseZone.Parent(ctx, name)
		if err != nil {
			return err
		}
		if err := r.planner.CheckParent(parent, nil); err != nil {
			// It may have been made before the name was taken.
			r.addError(plan.Conflict.With("the private zone %s would hide a name: %v", desired.ID.Name, err))
			return r.leavePrivate(ctx, false)
		}
	}
	unlock, err := r.openPrivate(ctx)
	if err != nil {
		return err
	}
	defer unlock()

	r.job.unused = false
	err = r.readZone(ctx, desired.ID)
	if r.noZone = azure.Is(err, azure.Missing); r.noZone {
		if !desired.Wants[0].Known() {
			return nil // an empty zone would hide the public one
		}
		if err = r.createZone(ctx); err == nil {
			err = r.readZone(ctx, desired.ID)
		}
	}
	if err != nil {
		return err
	}
	if r.keep(); r.part == apiPart {
		r.zone.Hubs = r.Links
	}
	changes := r.planner.KeepPrivate(r.zone.Actual, desired.Desired)
	if err := r.applyAll(ctx, changes); err != nil {
		return err
	}
	// Each hub takes about a minute, for which the condition need not wait.
	if len(changes.Extras) > 0 && r.part == apiPart && r.read().reports[apiPart].usability != usable {
		interim := r.report
		interim.interim, interim.zone = true, new(*r.zone)
		r.publish(interim)
		r.c.queue.Add(job{cluster: r.key, part: objectsPart})
	}
	r.applyExtras(ctx, plan.Plan{Extras: changes.Extras})
	return nil
}

// applyExtras goes on after a failure. It reports a hub's recent refusal again instead of asking for another.
func (r *run) applyExtras(ctx context.Context, p plan.Plan) {
	r.addRemarks(p)
	for _, change := range p.Extras {
		var hub string
		if link, isLink := change.(plan.LinkChange); isLink {
			hub = strings.ToLower(cmp.Or(link.New, link.Old).VNet)
		}
		if refused := r.job.overlaps[hub]; time.Now().Before(refused.until) {
			if change.Action() == plan.Create {
				r.addError(refused.err)
			}
			continue
		}
		err, retryWasDue := r.apply(ctx, change), r.retry
		switch r.addError(err); azure.KindOf(err) {
		case azure.Overlapping:
			r.job.overlaps[hub] = overlap{err, time.Now().Add(overlapPause)}
		case azure.Denied:
			// No cluster waits for an extra, and a whole fleet's retries would use up the identity's writes.
			r.retry = retryWasDue
		}
	}
}

// usesPrivate reports whether the Cluster is known to have a share in a zone of this job's.
// If not, a failure to look is no Problem: a fleet that uses no private zones need have no rights to them.
func (r *run) usesPrivate() bool { return len(r.inventory.of(zoneKinds[r.part])) > 0 }

// prunePrivate leaves a zone that the Cluster does not ask for. It looks once even if the inventory
// lacks the zone, which an earlier release may have made, or another Cluster may have handed over.
func (r *run) prunePrivate(ctx context.Context) error {
	if r.job.unused || time.Now().Before(r.job.nextLook) && !r.usesPrivate() {
		return nil
	}
	err := r.leavePrivate(ctx, false)
	if err == nil || r.usesPrivate() || isOvertaken(err) {
		return err
	}
	// Each wait is as long as all before it.
	r.job.failingSince = cmp.Or(r.job.failingSince, time.Now())
	r.job.nextLook = time.Now().Add(time.Since(r.job.failingSince))
	return nil
}

// removePrivate leaves the zone of a Cluster that is being deleted.
func (r *run) removePrivate(ctx context.Context) error {
	if !r.task.mayAdopt {
		r.planner = r.planner.WithoutAdoption()
	}
	// What has no mark may serve a Cluster that has not been adopted.
	mayBeShared := r.part == ingressPart && slices.ContainsFunc(r.Sharers(r.c.fleet.Snapshot(), r.key, r.task.zone.ID), (*capi.Cluster).IsLiving)
	err := r.leavePrivate(ctx, r.planner.Adopt && r.task.wanted && !mayBeShared)
	if r.task.wanted || r.usesPrivate() || isOvertaken(err) || !r.job.unused && azure.IsTemporary(err) {
		return err
	}
	return nil
}

// leavePrivate removes the Cluster's share of the zone. With adopt, it first marks what the Cluster would have adopted.
func (r *run) leavePrivate(ctx context.Context, adopt bool) error {
	if r.task.err != nil {
		return r.task.err
	}
	unlock, err := r.openPrivate(ctx)
	if err != nil {
		return err
	}
	defer unlock()

	id := r.task.zone.ID
	if err = r.readZone(ctx, id); err == nil && adopt {
		if err = r.applyAll(ctx, r.planner.KeepPrivate(r.found.Actual, r.task.zone.Desired).Updates()); err == nil {
			err = r.readZone(ctx, id)
		}
	}
	switch {
	case err == nil:
		if removal := r.planner.LeavePrivate(r.found.Actual); len(removal.Changes)+len(removal.Notices) > 0 {
			r.inventory.put(idOf(id), item{Kind: zoneKinds[r.part]})
			err = r.leave(ctx, r.planner.LeavePrivate)
		}
	case r.found != nil || !azure.Is(err, azure.Missing):
	case time.Since(r.inventory.of()[idOf(id)].Creating).Abs() < creationTime:
		err = plan.AzureError.With("Azure may still be creating the private zone %s in %s", id.Name, id.Group.Name)
	case r.task.wanted || r.usesPrivate():
		err = r.checkGroupAnswers(ctx, id.Group)
	default:
		err = nil
	}
	// A living Cluster tries again at each resync to remove what it has had to leave.
	if err == nil && (len(r.notices) == 0 || r.planner.Deleting) {
		r.job.unused = true
		r.inventory.drop(idOf(id))
	}
	return err
}

// openPrivate signs in and takes the zone's lock, since several Clusters may share it.
func (r *run) openPrivate(ctx context.Context) (unlock func(), err error) {
	if r.client, err = r.clients.For(ctx, r.task.zone.Access); err != nil {
		return nil, err
	}
	return r.c.lock(ctx, idOf(r.task.zone.ID))
}

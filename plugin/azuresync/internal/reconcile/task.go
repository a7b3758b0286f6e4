package reconcile

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// action is what a zone's job has to do.
type action int

const (
	idle action = iota
	// reportError is for a zone whose input is unusable.
	reportError
	syncPublic
	removePublic
	checkOrphan
	syncPrivate
	prunePrivate
	removePrivate
)

// isCleanUp reports whether the action is part of a Cluster's deletion.
func (a action) isCleanUp() bool { return a == removePublic || a == removePrivate }

// task is the whole input of a zone's job. While it stays equal, Azure is not asked before the next resync.
type task struct {
	action action
	zone   intent.Zone
	// err is why what the Cluster should have is not known.
	err error
	// wanted says that the Cluster's annotations ask for the private zone.
	wanted, mayAdopt bool
	// resync is the value of capi.ResyncAnnotation.
	resync string
}

func (t task) equal(u task) bool { return reflect.DeepEqual(t, u) }

func (d *domain) selects(cluster *capi.Cluster) bool { return d.Selector.Matches(cluster.Labels) }

func (c *Controller) selects(cluster *capi.Cluster) bool {
	return slices.ContainsFunc(c.domains, func(d *domain) bool { return d.selects(cluster) })
}

// isActive reports whether anything may be done for a Cluster.
func (c *Controller) isActive(seen observation) bool {
	// A deleted Cluster can get no finalizer any more, so without one nothing may be written for it before its clean-up.
	unguarded := seen.cluster.AwaitsHook() && !seen.cluster.Has(capi.Finalizer)
	return c.selects(seen.cluster) && !seen.cluster.IsPaused() && !unguarded && !c.hasOtherWriter(seen)
}

// covers reports whether an active Cluster is in the domain. One that is being deleted
// is cleaned up even under release, or after it has left the selector for another domain's.
func (d *domain) covers(seen observation) bool {
	if !seen.cluster.IsDeleting() {
		return d.selects(seen.cluster) && !d.Release
	}
	return d.selects(seen.cluster) || !seen.in[d].read().undelegated.IsZero() || d.holdsDelegation(seen.key)
}

// holdsDelegation goes by the last listing. It counts a former owner's too.
func (d *domain) holdsDelegation(key capi.Key) bool {
	return plan.Planner{Owner: d.Owner, Former: d.Former, Cluster: plan.ClusterKey(key)}.HoldsDelegation(d.baseZone.Cached(key.Name))
}

// reconcileZone runs a zone's task if that has changed or is due, and reports the result. It returns when to look again.
func (c *Controller) reconcileZone(ctx context.Context, j job) (requeueAt time.Time) {
	endTurn, isTurn := c.turns.LoadAndDelete(j)
	if isTurn {
		defer endTurn.(func())()
	}
	d, seen := j.domain, c.observe(j)
	if seen.state == nil {
		c.backoff.Forget(j)
		return time.Time{}
	}
	in := seen.in[d]
	last, known := &in.jobs[j.part], in.read()
	t, previous := c.taskFor(d, j.part, seen, known), known.reports[j.part]
	if j.part == publicPart && t.action != syncPublic {
		in.update((*progress).endWatch)
	}
	forced := last.task.action != idle && t.resync != last.task.resync
	if last.invalid.Swap(false) || forced || last.overlaps == nil {
		// Another Cluster may have handed a part of a private zone to this one.
		last.due, last.nextLook, last.unused, last.overlaps = time.Time{}, time.Time{}, false, map[string]overlap{}
	}

	same := t.equal(last.task)
	// A name that an earlier process may have left without a record cannot wait.
	isFirstLook := last.task.action == idle && !last.wasPaused && !t.action.isCleanUp() &&
		(seen.cluster == nil || seen.cluster.Created.Before(c.started)) && len(in.inventory.of(replacedRecord)) == 0
	switch routine := same || isFirstLook; {
	case t.action == idle:
		c.forgetZone(j, seen)
		return time.Time{}
	case t.action.isCleanUp() && previous.task.action.isCleanUp() && len(previous.problems) == 0:
		// A clean-up that has succeeded is not repeated, since its identity may be deleted next.
		return time.Time{}
	case same && !last.due.IsZero() && (time.Now().Before(last.due) || c.isRehearsal()):
		return last.due
	case same && last.retry == soon:
	case routine && !isTurn && !c.isRehearsal():
		last.task, last.due = t, time.Time{}
		c.routine.Add(j)
		return time.Time{}
	default:
		last.routine = routine
	}

	last.task, last.due = t, time.Time{}
	r := c.newRun(j, seen, t)
	r.addError(r.do(ctx, forced))
	// Such a failure says nothing about the Cluster, and is only to be tried again.
	isInconclusive := func(p plan.Problem) bool {
		return isOvertaken(p) || azure.Is(p, azure.Stale) && c.backoff.NumRequeues(j) < quietRaces
	}
	if ctx.Err() == nil && !slices.ContainsFunc(r.problems, isInconclusive) {
		r.announce(previous)
		r.publish(r.report)
	}
	if last.retry = r.retry; r.failed() && t.action.isCleanUp() {
		last.retry = max(last.retry, later)
	}
	last.due = time.Now().Add(c.untilDue(j, last.retry))

	c.enqueue(j.cluster)
	switch {
	case len(r.changes) == 0:
	case j.part == publicPart && d.Adopt:
		c.wakeNamesakes(j.cluster)
	case j.part == ingressPart:
		for _, sharer := range d.Sharers(c.fleet.Snapshot(), j.cluster, t.zone.ID) {
			c.invalidate(job{sharer.Key, d, ingressPart})
		}
	}
	return last.due
}

// forgetZone forgets the last run. What Azure holds for a Cluster that is paused now may have
// changed when it no longer is, and a time without searches is no part of a zone's absence.
func (c *Controller) forgetZone(j job, seen observation) {
	c.backoff.Forget(j)
	last := &seen.in[j.domain].jobs[j.part]
	last.task, last.retry, last.absence = task{}, atResync, plan.Absence{}
	last.wasPaused = seen.cluster != nil && seen.cluster.IsPaused()
	seen.in[j.domain].update(func(p *progress) { p.reports[j.part] = report{} })
	isOrphan := func(d *domain) bool { return !d.Release && d.holdsDelegation(seen.key) }
	if seen.cluster == nil && !slices.ContainsFunc(c.domains, isOrphan) {
		c.drop(seen)
	}
}

// taskFor decides what a zone's job has to do. It does no I/O.
func (c *Controller) taskFor(d *domain, part part, seen observation, known progress) (t task) {
	fleet, cluster := c.fleet.Snapshot(), seen.cluster
	switch {
	case !fleet.Synced:
		return task{}
	case cluster == nil && !d.Release && d.holdsDelegation(seen.key):
		return task{action: checkOrphan}
	case cluster == nil || !c.isActive(seen) || !d.covers(seen) || errors.Is(cluster.InfraErr, capi.ErrNotSynced) || seen.cleanUpEnded.Load():
		return task{}
	}
	if last := seen.lastInfra.Load(); cluster.IsDeleting() && errors.Is(cluster.InfraErr, capi.ErrAbsent) && last != nil && last.Ref == cluster.InfraRef {
		cluster = new(*cluster)
		cluster.Infra = last
	}
	switch part {
	case publicPart:
		t = d.publicTask(fleet, cluster, known)
		t.zone.SharesGroup = t.action == syncPublic && c.sharesGroup(fleet, d, seen, t.zone)
	case apiPart:
		t = d.privateTask(fleet, cluster, known, intent.APIZone)
	default:
		t = d.privateTask(fleet, cluster, known, intent.IngressZone)
	}
	if t.action != idle {
		t.resync = cluster.Annotations[capi.ResyncAnnotation]
	}
	return t
}

// sharesGroup reports whether an earlier domain has the Cluster's zone in the same resource group.
func (c *Controller) sharesGroup(fleet *capi.Snapshot, d *domain, seen observation, desired intent.Zone) bool {
	return slices.ContainsFunc(c.domains[:slices.Index(c.domains, d)], func(earlier *domain) bool {
		other, err := earlier.Public(fleet, seen.cluster)
		return err == nil && earlier.covers(seen) && other.ID.Group == desired.ID.Group
	})
}

func (d *domain) publicTask(fleet *capi.Snapshot, cluster *capi.Cluster, known progress) task {
	// Clean-up can do without an object that is absent, but one that cannot be read may be paused.
	if cluster.Infra == nil && (!cluster.IsDeleting() || errors.Is(cluster.InfraErr, capi.ErrUnreadable)) {
		return task{action: reportError, err: plan.InfrastructureMissing.With("%v", cluster.InfraErr)}
	}
	desired, err := d.Public(fleet, cluster)
	switch {
	// A clean-up with adopt waits for the identities too, since it must read the zone to know whose it is.
	case errors.Is(err, capi.ErrNotSynced) && (!cluster.IsDeleting() || d.Adopt):
		return task{}
	case cluster.IsDeleting() && d.needsCleanUp(cluster, known):
		return task{action: removePublic, zone: desired, err: err}
	case cluster.IsDeleting():
		return task{}
	case err != nil:
		return task{action: reportError, err: err}
	}
	return task{action: syncPublic, zone: d.WithServices(desired, known.services())}
}

func (d *domain) needsCleanUp(cluster *capi.Cluster, known progress) bool {
	ours := cluster.EitherHas(capi.Finalizer) || known.needsFinalizers || !known.undelegated.IsZero() || d.holdsDelegation(cluster.Key)
	// The operator often fails to save its finalizer.
	return ours || d.Adopt && (cluster.EitherHas(capi.OperatorFinalizer) || d.baseZone.Cached(cluster.Name).HasUnmarkedDelegation())
}

func (d *domain) privateTask(fleet *capi.Snapshot, cluster *capi.Cluster, known progress, role intent.Role) task {
	if !d.MayHavePrivate(cluster, role) {
		return task{}
	}
	desired, err := d.Private(fleet, cluster, role)
	t := task{zone: desired, err: err, wanted: d.WantsPrivate(cluster, role)}
	switch {
	case errors.Is(err, capi.ErrNotSynced):
		return task{}
	// The delegation goes before anything else does.
	case cluster.IsDeleting() && !known.undelegated.IsZero():
		t.action, t.mayAdopt = removePrivate, known.mayAdopt
	case cluster.IsDeleting() || cluster.Infra == nil || d.Adopt && !known.ownsName:
		return task{}
	case !t.wanted && cluster.EitherHas(capi.Finalizer):
		t.action = prunePrivate
	case !t.wanted || !known.ownsName:
		return task{}
	case err != nil:
		t.action = reportError
	default:
		t.action = syncPrivate
	}
	return t
}

package reconcile

import (
	"errors"
	"reflect"
	"slices"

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
	action  action
	public  intent.Public
	private intent.Private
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
	return plan.Planner{Owner: d.Owner, Former: d.Former, Cluster: key}.HoldsDelegation(d.base.Cached(key.Name))
}

// taskFor decides what a zone's job has to do. It does no I/O.
func (c *Controller) taskFor(d *domain, part part, seen observation, known facts) (t task) {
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
		t.public.SharesGroup = t.action == syncPublic && c.sharesGroup(fleet, d, seen, t.public)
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
func (c *Controller) sharesGroup(fleet *capi.Snapshot, d *domain, seen observation, want intent.Public) bool {
	return slices.ContainsFunc(c.domains[:slices.Index(c.domains, d)], func(earlier *domain) bool {
		other, err := earlier.Public(fleet, seen.cluster)
		return err == nil && earlier.covers(seen) && other.Zone.Group == want.Zone.Group
	})
}

func (d *domain) publicTask(fleet *capi.Snapshot, cluster *capi.Cluster, known facts) task {
	// Clean-up can do without an object that is absent, but one that cannot be read may be paused.
	if cluster.Infra == nil && (!cluster.IsDeleting() || errors.Is(cluster.InfraErr, capi.ErrUnreadable)) {
		return task{action: reportError, err: plan.InfrastructureMissing.With("%v", cluster.InfraErr)}
	}
	want, err := d.Public(fleet, cluster)
	switch {
	// Without proof nothing is adopted, so the proof must be waited for.
	case errors.Is(err, capi.ErrNotSynced) && (!cluster.IsDeleting() || d.Adopt):
		return task{}
	case cluster.IsDeleting() && d.needsCleanUp(cluster, known):
		return task{action: removePublic, public: want, err: err}
	case cluster.IsDeleting():
		return task{}
	case err != nil:
		return task{action: reportError, err: err}
	}
	return task{action: syncPublic, public: d.WithServices(want, known.services())}
}

func (d *domain) needsCleanUp(cluster *capi.Cluster, known facts) bool {
	ours := cluster.EitherHas(capi.Finalizer) || known.needsFinalizers || !known.undelegated.IsZero() || d.holdsDelegation(cluster.Key)
	// The operator often fails to save its finalizer.
	return ours || d.Adopt && (cluster.EitherHas(capi.OperatorFinalizer) || d.base.Cached(cluster.Name).HasUnmarkedDelegation())
}

func (d *domain) privateTask(fleet *capi.Snapshot, cluster *capi.Cluster, known facts, role intent.Role) task {
	if !d.MayHavePrivate(cluster, role) {
		return task{}
	}
	want, err := d.Private(fleet, cluster, role)
	t := task{private: want, err: err, wanted: d.WantsPrivate(cluster, role)}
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

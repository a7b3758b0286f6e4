package reconcile

import (
	"errors"
	"fmt"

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
	wanted bool
}

func (t task) equal(u task) bool {
	return t.action == u.action && t.public.Equal(u.public) && t.private.Equal(u.private) &&
		fmt.Sprint(t.err) == fmt.Sprint(u.err) && t.wanted == u.wanted
}

// taskFor decides what a zone's job has to do. It does no I/O. parent is what the base zone holds at the Cluster's name.
func (cfg Config) taskFor(part part, seen observation, known facts, parent plan.Parent) task {
	switch cluster := seen.cluster; {
	case cfg.Release || !seen.fleet.Synced:
		return task{}
	case cluster == nil:
		// A former owner's orphans are still its own.
		if (plan.Claim{Owner: cfg.Owner, Cluster: seen.key}).HoldsDelegation(parent) {
			return task{action: checkOrphan}
		}
		return task{}
	case !cfg.isActive(cluster) || errors.Is(cluster.InfraErr, capi.ErrNotSynced):
		return task{}
	case part == publicPart:
		return cfg.publicTask(seen.fleet, cluster, known, parent)
	case part == apiPart:
		return cfg.privateTask(seen.fleet, cluster, known, intent.APIZone)
	default:
		return cfg.privateTask(seen.fleet, cluster, known, intent.IngressZone)
	}
}

func (cfg Config) publicTask(fleet *capi.Snapshot, cluster *capi.Cluster, known facts, parent plan.Parent) task {
	// Clean-up can do without an object that is absent, but one that cannot be read may be paused.
	if cluster.Infra == nil && (!cluster.IsDeleting() || errors.Is(cluster.InfraErr, capi.ErrUnreadable)) {
		return task{action: reportError, err: plan.InfrastructureMissing.With("%v", cluster.InfraErr)}
	}
	want, err := cfg.Public(fleet, cluster)
	switch {
	case cluster.IsDeleting() && cfg.needsCleanUp(cluster, known, parent):
		return task{action: removePublic, public: want, err: err}
	case cluster.IsDeleting() || errors.Is(err, capi.ErrNotSynced):
		return task{}
	case err != nil:
		return task{action: reportError, err: err}
	}
	return task{action: syncPublic, public: want.WithServices(known.services())}
}

func (cfg Config) needsCleanUp(cluster *capi.Cluster, known facts, parent plan.Parent) bool {
	ours := cluster.EitherHas(capi.Finalizer) || known.needsFinalizers || !known.undelegated.IsZero() ||
		cfg.claim(cluster.Key).HoldsDelegation(parent)
	// The operator often fails to save its finalizer.
	operators := cluster.EitherHas(capi.OperatorFinalizer) || parent.HasUnmarkedDelegation()
	return !known.cleanUpEnded && (ours || cfg.Adopt && operators)
}

func (cfg Config) privateTask(fleet *capi.Snapshot, cluster *capi.Cluster, known facts, role intent.Role) task {
	if !cfg.MayHavePrivate(cluster, role) {
		return task{}
	}
	want, err := cfg.Private(fleet, cluster, role)
	t := task{private: want, err: err, wanted: cfg.WantsPrivate(cluster, role)}
	// The delegation goes before anything else does.
	mayCleanUp := !known.undelegated.IsZero() && !known.cleanUpEnded

	switch {
	case errors.Is(err, capi.ErrNotSynced):
		return task{}
	case cluster.IsDeleting() && mayCleanUp:
		t.action = removePrivate
	case cluster.IsDeleting() || cluster.Infra == nil:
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

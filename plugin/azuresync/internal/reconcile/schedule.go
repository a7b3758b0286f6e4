package reconcile

import (
	"context"
	"errors"
	"hash/maphash"
	"reflect"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// task is the whole input of a pass, as plain data. While it stays equal, Azure is not asked before the next resync.
type task interface{ run(*pass) error }

// cannot is the task of a part whose input is unusable.
type cannot struct{ err error }

func (c cannot) run(*pass) error { return c.err }

// taskFor returns nil if there is nothing to do now. The caller holds the lock.
func (c *Controller) taskFor(part part, fleet *capi.Snapshot, t *tracker) task {
	cluster := fleet.Clusters[t.key]
	switch {
	case c.cfg.Release || !fleet.Synced:
		return nil
	case cluster == nil:
		// A former owner's orphans are still its own.
		if part == publicZone && (plan.Claim{Owner: c.cfg.Owner, Cluster: t.key}).HoldsDelegation(c.base.cached(t.key.Name)) {
			return checkOrphan{}
		}
		return nil
	case !c.isActive(cluster) || errors.Is(cluster.InfraErr, capi.ErrNotSynced):
		return nil
	case part == publicZone:
		return c.publicTask(fleet, cluster, t)
	}

	role := intent.APIZone
	if part == ingressZone {
		role = intent.IngressZone
	}
	deleting, wanted := cluster.IsDeleting(), c.cfg.WantsPrivate(cluster, role)
	if !c.cfg.MayHavePrivate(cluster) || deleting && (t.undelegated.IsZero() || t.released) {
		return nil
	}
	want, err := c.cfg.Private(fleet, cluster, role)
	switch {
	case errors.Is(err, capi.ErrNotSynced):
		return nil
	case deleting || !wanted && cluster.EitherHas(capi.Finalizer):
		return leavePrivate{want: want, role: role, err: err, wanted: wanted, deleting: deleting}
	case !wanted || !t.hasName:
		return nil
	case err != nil:
		return cannot{err}
	}
	return keepPrivate{want: want, role: role}
}

func (c *Controller) publicTask(fleet *capi.Snapshot, cluster *capi.Cluster, t *tracker) task {
	// An object that cannot be read may be paused.
	if cluster.Infra == nil && (!cluster.IsDeleting() || errors.Is(cluster.InfraErr, capi.ErrUnreadable)) {
		return cannot{plan.InfrastructureMissing.With("%v", cluster.InfraErr)}
	}
	want, err := c.cfg.Public(fleet, cluster)
	switch {
	case cluster.IsDeleting() && c.needsCleanUp(cluster, t):
		return removePublic{want: want, err: err}
	case cluster.IsDeleting() || errors.Is(err, capi.ErrNotSynced):
		return nil
	case err != nil:
		return cannot{err}
	}
	services := t.knownServices()
	services.Failure = "" // it changes the verdict, and nothing in Azure
	return keepPublic{want: want, services: services, mayBegin: intent.Provisioned(cluster) || cluster.EitherHas(capi.Finalizer)}
}

func (c *Controller) needsCleanUp(cluster *capi.Cluster, t *tracker) bool {
	return !t.released && (cluster.EitherHas(capi.Finalizer) || c.cfg.Adopt && cluster.EitherHas(capi.OperatorFinalizer) ||
		t.secured || !t.undelegated.IsZero() || c.claim(t.key).HoldsDelegation(c.base.cached(t.key.Name)))
}

// runPart runs a pass, if the part's task has changed or is due.
func (c *Controller) runPart(ctx context.Context, j job) {
	p := c.begin(ctx, j)
	if p == nil {
		return
	}
	p.execute()

	c.mu.Lock()
	defer c.mu.Unlock()
	progress := &p.tracker.parts[j.part]
	progress.due = c.nextResync(j)
	if p.retry {
		delay := min(firstRetry<<min(progress.failures, 16), c.cfg.lastRetry())
		progress.failures, progress.due = progress.failures+1, time.Now().Add(delay)
	} else {
		progress.failures = 0
	}
	if !p.inconclusive {
		p.announce(progress.report)
		progress.report = p.report
	}
	// This also schedules the part's next pass.
	c.enqueue(j.cluster)
}

func (c *Controller) begin(ctx context.Context, j job) *pass {
	c.mu.Lock()
	defer c.mu.Unlock()
	fleet := c.fleet.Snapshot()
	cluster := fleet.Clusters[j.cluster]
	t := c.track(j.cluster, cluster)
	if cluster != nil && !cluster.IsDeleting() && (t.released || !t.undelegated.IsZero()) {
		// Only its infrastructure object was deleted, and it may get another.
		c.untrack(j.cluster)
		t = c.track(j.cluster, cluster)
	}

	task, progress := c.taskFor(j.part, fleet, t), &t.parts[j.part]
	if keep, _ := task.(keepPublic); j.part == publicZone && !keep.want.FollowsServices {
		t.unfollowServices()
	}
	switch {
	case task == nil:
		*progress = progress.idle()
		if cluster == nil && j.part == publicZone && fleet.Synced {
			c.untrack(j.cluster)
		}
		return nil
	case isFinal(task) && isFinal(progress.report.task) && len(progress.report.problems) == 0 && !c.cfg.DryRun:
		// What is clean stays so, even if the identity that it took is deleted next.
		return nil
	case !progress.poked && time.Now().Before(progress.due) && reflect.DeepEqual(task, progress.task):
		c.queue.AddAfter(j, time.Until(progress.due))
		return nil
	}
	progress.task, progress.poked = task, false
	return &pass{
		Controller: c, term: ctx, fleetSeen: fleet, cluster: cluster, tracker: t, part: j.part, claim: c.claim(j.cluster),
		failures: progress.failures, report: report{task: task},
	}
}

// idle forgets the last pass. What Azure holds for a Cluster that is paused now may have changed when it no longer is.
func (p progress) idle() progress { return progress{footprint: p.footprint} }

var phaseSeed = maphash.MakeSeed()

// nextResync gives each job its own moment in the period, so that a fleet's reads never come all at once.
func (c *Controller) nextResync(j job) time.Time {
	period := c.cfg.Resync
	phase := time.Duration(maphash.Comparable(phaseSeed, j) % uint64(period))
	return c.started.Add((time.Since(c.started)+phase)/period*period + period - phase)
}

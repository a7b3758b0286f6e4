package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

const (
	// syncTimeout is several times what a private zone and its link take together.
	syncTimeout = 10 * time.Minute
	// quietRaces is how often in a row a write may lose to someone else's before that is a Problem.
	quietRaces = 3
)

// reconcileZone runs a zone's task if that has changed or is due, and reports the result. It returns when to look again.
func (c *Controller) reconcileZone(ctx context.Context, j job) (requeueAt time.Time) {
	seen := c.states.observe(j)
	if seen.state == nil {
		c.schedule.backoff.Forget(j)
		return time.Time{}
	}
	last := &seen.state.runs[j.part]
	if last.invalid.Swap(false) {
		last.due = time.Time{}
		if private := seen.state.private[j.part]; private != nil {
			private.Invalidate()
		}
	}

	known := seen.state.read()
	t, previous := c.cfg.taskFor(j.part, seen, known, c.base.Cached(j.cluster.Name)), known.reports[j.part]
	if watches := t.action == syncPublic && t.public.FollowsServices; j.part == publicPart && !watches {
		seen.state.update((*facts).endWatch)
	}
	switch {
	case t.action == idle:
		c.forgetZone(j, seen)
		return time.Time{}
	case t.action.isCleanUp() && previous.isCleanedUp() && !c.cfg.DryRun:
		// What is clean stays so, even if the identity that it took is deleted next.
		return time.Time{}
	case t.equal(last.task) && time.Now().Before(last.due):
		return last.due
	}

	last.task, last.due = t, time.Time{}
	result, err := c.runTask(ctx, j.part, seen, t)
	result.AddError(err)

	conclusive := ctx.Err() == nil && isConclusive(result, c.schedule.backoff.NumRequeues(j))
	if conclusive {
		c.reporter.announce(seen.key, c.eventSubject(seen), previous, result)
		footing := c.footingAfter(j.part, seen, report{t, result})
		seen.state.update(func(f *facts) { f.reports[j.part], f.footings[j.part] = report{t, result}, footing })
	}
	failsDeletion := len(result.Errors) > 0 && seen.isDeleting()
	last.due = c.schedule.next(j, result.Retry || !conclusive || failsDeletion)

	c.enqueue(j.cluster)
	if j.part == ingressPart && len(result.Changes) > 0 && !c.cfg.DryRun {
		for _, sharer := range c.cfg.Sharers(c.fleet.Snapshot(), j.cluster, t.private.Zone) {
			c.invalidate(job{sharer.Key, ingressPart})
		}
	}
	return last.due
}

// forgetZone forgets the last run. What Azure holds for a Cluster that is paused now may have changed when it no longer is.
func (c *Controller) forgetZone(j job, seen observation) {
	c.schedule.backoff.Forget(j)
	seen.state.runs[j.part].task = task{}
	seen.state.update(func(f *facts) { f.reports[j.part], f.footings[j.part] = report{}, footing{} })
	if seen.cluster == nil && seen.fleet.Synced {
		c.states.drop(seen)
	}
}

func (r report) isCleanedUp() bool { return r.task.action.isCleanUp() && len(r.Problems) == 0 }

func (o observation) isDeleting() bool { return o.cluster != nil && o.cluster.IsDeleting() }

// isConclusive is false for a result that says nothing about the Cluster, and is only to be tried again.
func isConclusive(result zonesync.Result, retries int) bool {
	return !slices.ContainsFunc(result.Errors, func(err error) bool {
		return zonesync.IsOvertaken(err) || zonesync.IsLostRace(err) && retries < quietRaces
	})
}

// runTask hands a task to package zonesync. term outlives the call.
func (c *Controller) runTask(term context.Context, part part, seen observation, t task) (zonesync.Result, error) {
	ctx, cancel := context.WithTimeout(term, syncTimeout)
	defer cancel()
	ctx = azure.WithGuard(ctx, func() error { return c.mayWrite(seen) })
	finalize := func(ctx context.Context) error { return c.finalize(ctx, seen) }

	switch private := seen.state.private[part]; t.action {
	case syncPublic:
		result, err := seen.state.public.Sync(ctx, t.public, finalize)
		return c.afterPublicSync(term, seen, t.public, result), err
	case removePublic:
		return c.removePublic(ctx, seen, t)
	case checkOrphan:
		if _, err := c.fleet.Reread(ctx, seen.key, nil); !errors.Is(err, capi.ErrAbsent) {
			// The watch is behind, or the API server cannot say.
			return zonesync.Result{}, capi.ErrOvertaken
		}
		return seen.state.public.CheckOrphan(ctx)
	case syncPrivate:
		return private.Sync(ctx, t.private, finalize)
	case prunePrivate:
		return private.Prune(ctx, t.private, t.err, finalize)
	case removePrivate:
		return private.Remove(ctx, t.private, t.err, t.wanted)
	default:
		return zonesync.Result{}, t.err
	}
}

// mayWrite is asked just before each write, which may be long after the Cluster was observed.
func (c *Controller) mayWrite(seen observation) error {
	if err := c.leading(); err != nil {
		return err
	}
	before, now := seen.cluster, c.fleet.Snapshot().Clusters[seen.key]
	switch {
	case before == nil && now == nil:
		return nil
	case before == nil || now == nil || now.UID != before.UID:
		return capi.ErrOvertaken
	case !c.cfg.isActive(now) || now.IsDeleting() != before.IsDeleting():
		return capi.ErrOvertaken
	}
	return nil
}

// finalize is a Cluster's zonesync.Finalize.
func (c *Controller) finalize(ctx context.Context, seen observation) error {
	if c.cfg.DryRun {
		return nil
	}
	if !seen.cluster.BothHave(capi.Finalizer) {
		if c.mayWrite(seen) != nil {
			return capi.ErrOvertaken
		}
		if err := c.objects.addFinalizers(ctx, seen.cluster); err != nil {
			return err
		}
	}
	seen.state.update(func(f *facts) { f.needsFinalizers = true })
	return nil
}

// afterPublicSync tells the other jobs what they depend on, and follows the Services once there is a zone for their records.
func (c *Controller) afterPublicSync(term context.Context, seen observation, want intent.Public, result zonesync.PublicResult) zonesync.Result {
	seen.state.update(func(f *facts) {
		f.ownsName, f.addresses = result.OwnsName, result.Addresses
		if want.FollowsServices && result.Zone != nil && f.watch == nil && !f.dropped {
			f.watch, f.stopWatch = c.watchServices(term, seen.key)
		}
	})
	if c.cfg.DryRun && result.NeedsFinalizers && !seen.cluster.BothHave(capi.Finalizer) {
		line := fmt.Sprintf("+ finalizer %s on the Cluster and its %s", capi.Finalizer, seen.cluster.InfraRef.Kind.Kind)
		result.Changes = slices.Insert(result.Changes, 0, line)
	}
	return result.Result
}

func (c *Controller) watchServices(ctx context.Context, key capi.Key) (*workload.Watch, context.CancelFunc) {
	ctx, stop := context.WithCancel(ctx)
	watch := workload.NewWatch(key, c.fleet.Secret, c.cfg.Resync, func() { c.enqueue(key) })
	c.running.Go(func() { watch.Run(ctx) })
	return watch, stop
}

func (c *Controller) removePublic(ctx context.Context, seen observation, t task) (zonesync.Result, error) {
	// Each object has a watch of its own, so the deletion of one may be seen before the pause of the other.
	live, err := c.fleet.Reread(ctx, seen.key, seen.cluster.Infra)
	switch {
	case errors.Is(err, capi.ErrAbsent):
		return zonesync.Result{}, capi.ErrOvertaken
	case err != nil:
		return zonesync.Result{}, err
	case live.UID != seen.cluster.UID || live.IsPaused():
		return zonesync.Result{}, capi.ErrOvertaken
	}

	return seen.state.public.Remove(ctx, zonesync.Removal{
		Cluster: seen.cluster, Want: t.public, WantErr: t.err, SavedZone: live.Annotations[capi.ZoneAnnotation],
		SaveZone: func(id string) {
			// This is for a successor. The delegation is too urgent to wait for it if it fails.
			_ = c.fleet.Annotate(ctx, seen.cluster.Object, capi.ZoneAnnotation, id)
		},
		Undelegated: func() {
			seen.state.update(func(f *facts) {
				if f.undelegated.IsZero() {
					f.undelegated = time.Now()
				}
			})
			c.enqueue(seen.key)
		},
	})
}

// eventSubject is the object that a zone's Events are about: for an orphan the management cluster, or nil if that is absent.
func (c *Controller) eventSubject(seen observation) *capi.Object {
	if seen.cluster != nil {
		return &seen.cluster.Object
	}
	if management, err := seen.fleet.Infra(capi.Ref{Kind: capi.AzureClusterKind, Key: c.cfg.Management}); err == nil {
		return &management.Object
	}
	return nil
}

package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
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
	endTurn, isTurn := c.routine.takeTurn(j)
	defer endTurn()
	d, seen := j.domain, c.states.observe(j)
	if seen.state == nil {
		d.schedule.backoff.Forget(j)
		return time.Time{}
	}
	in := seen.in[d]
	last, known := &in.runs[j.part], in.read()
	t, previous := c.taskFor(d, j.part, seen, known), known.reports[j.part]
	if j.part == publicPart && t.action != syncPublic {
		in.update((*facts).endWatch)
	}
	if last.invalid.Swap(false) {
		if last.due = (time.Time{}); j.part != publicPart {
			in.private[j.part].Forget()
		}
	}

	same := t.equal(last.task)
	isFirstLook := last.task.action == idle && !last.wasPaused && !t.action.isCleanUp() && (seen.cluster == nil || seen.cluster.Created.Before(c.started))
	switch routine := same || isFirstLook; {
	case t.action == idle:
		c.forgetZone(j, seen)
		return time.Time{}
	case t.action.isCleanUp() && previous.task.action.isCleanUp() && len(previous.Problems) == 0:
		// What is clean stays so, even if the identity that it took is deleted next.
		return time.Time{}
	case same && !last.due.IsZero() && (time.Now().Before(last.due) || c.reporter.isRehearsal()):
		return last.due
	case same && last.retry == zonesync.Soon:
	case routine && !isTurn && !c.reporter.isRehearsal():
		last.task, last.due = t, time.Time{}
		c.routine.Add(j)
		return time.Time{}
	default:
		last.routine = routine
	}

	began, afresh := time.Now(), last.task.action != idle && t.resync != last.task.resync
	last.task, last.due = t, time.Time{}
	result := c.runTask(ctx, j, seen, t, afresh)

	last.retry = result.Retry
	if ctx.Err() == nil && isConclusive(result, d.schedule.backoff.NumRequeues(j)) {
		c.reporter.announce(seen.key, c.eventSubject(d, seen), previous, result)
		run := report{task: t, Result: result, at: began}
		run.basics = d.basicsAfter(j.part, seen, run)
		in.update(func(f *facts) { f.reports[j.part] = run })
	}
	if len(result.Errors) > 0 && t.action.isCleanUp() {
		last.retry = max(last.retry, zonesync.Later)
	}
	last.due = d.schedule.next(j, last.retry)

	c.enqueue(j.cluster)
	switch {
	case len(result.Changes) == 0:
	case j.part == publicPart && d.Adopt:
		c.wakeNamesakes(j.cluster)
	case j.part == ingressPart:
		for _, sharer := range d.Sharers(c.fleet.Snapshot(), j.cluster, t.private.Zone) {
			c.invalidate(job{sharer.Key, d, ingressPart})
		}
	}
	return last.due
}

// forgetZone forgets the last run. What Azure holds for a Cluster that is paused now may have changed when it no longer is.
func (c *Controller) forgetZone(j job, seen observation) {
	j.domain.schedule.backoff.Forget(j)
	if j.part == publicPart {
		seen.in[j.domain].public.Suspend()
	}
	last := &seen.in[j.domain].runs[j.part]
	last.task, last.retry, last.wasPaused = task{}, zonesync.AtResync, seen.cluster != nil && seen.cluster.IsPaused()
	seen.in[j.domain].update(func(f *facts) { f.reports[j.part] = report{} })
	isOrphan := func(d *domain) bool { return !d.Release && d.holdsDelegation(seen.key) }
	if seen.cluster == nil && !slices.ContainsFunc(c.domains, isOrphan) {
		c.states.drop(seen)
	}
}

// isConclusive is false for a result that says nothing about the Cluster, and is only to be tried again.
func isConclusive(result zonesync.Result, retries int) bool {
	return !slices.ContainsFunc(result.Errors, func(err error) bool {
		return zonesync.IsOvertaken(err) || zonesync.IsLostRace(err) && retries < quietRaces
	})
}

// runTask hands a task to package zonesync. term outlives the call. afresh says that a person has asked for the run.
func (c *Controller) runTask(term context.Context, j job, seen observation, t task, afresh bool) (result zonesync.Result) {
	ctx, cancel := context.WithTimeout(term, syncTimeout)
	defer cancel()
	in := seen.in[j.domain]
	if last := &in.runs[j.part]; last.routine {
		routine, hurry := context.WithCancel(ctx)
		defer hurry()
		last.inRoutine.Store(&routineRun{t, hurry})
		defer last.inRoutine.Store(nil)
		ctx = azure.AsRoutine(ctx, routine)
	}
	ctx = azure.WithGuard(ctx, func() error { return c.mayWrite(j.domain, seen) })
	finalize := func(ctx context.Context) error { return c.finalize(ctx, j.domain, seen) }

	private := in.private[j.part]
	if afresh && private != nil {
		private.Forget()
	} else if afresh {
		in.public.Forget(ctx)
	}
	switch t.action {
	case syncPublic:
		return c.syncPublic(ctx, term, j.domain, seen, t.public)
	case removePublic:
		return c.removePublic(ctx, j.domain, seen, t)
	case checkOrphan:
		if _, err := c.fleet.Reread(ctx, seen.key, nil); errors.Is(err, capi.ErrAbsent) {
			return in.public.CheckOrphan(ctx)
		}
		// The watch is behind, or the API server cannot say.
		result.AddError(capi.ErrOvertaken)
	case syncPrivate:
		return private.Sync(ctx, t.private, finalize)
	case prunePrivate:
		return private.Prune(ctx, t.private, t.err, finalize)
	case removePrivate:
		return private.Remove(ctx, t.private, t.err, t.wanted, t.mayAdopt)
	default:
		// An infrastructure object that cannot be read may be paused.
		if j.part == publicPart && !errors.Is(seen.cluster.InfraErr, capi.ErrUnreadable) {
			result = in.public.CheckDelegation(ctx)
		}
		result.AddError(t.err)
	}
	return result
}

// mayWrite is asked just before each write, which may be long after the Cluster was observed.
func (c *Controller) mayWrite(d *domain, seen observation) error {
	if err := c.leading(); err != nil {
		return err
	}
	before, now := seen.cluster, c.fleet.Snapshot().Clusters[seen.key]
	switch seen.cluster = now; {
	case before == nil && now == nil:
		return nil
	case before == nil || now == nil || now.UID != before.UID:
		return capi.ErrOvertaken
	case !c.isActive(seen) || now.IsDeleting() != before.IsDeleting() || !now.IsDeleting() && !d.covers(seen):
		return capi.ErrOvertaken
	}
	return nil
}

// finalize is a Cluster's zonesync.Finalize.
func (c *Controller) finalize(ctx context.Context, d *domain, seen observation) error {
	if !seen.cluster.IsGuarded() {
		if c.mayWrite(d, seen) != nil {
			return capi.ErrOvertaken
		}
		if err := c.addFinalizers(ctx, seen); err != nil {
			return err
		}
	}
	seen.in[d].update(func(f *facts) { f.needsFinalizers = true })
	return nil
}

// syncPublic tells the other jobs what they depend on, and follows the Services once there is a zone for their records.
func (c *Controller) syncPublic(ctx, term context.Context, d *domain, seen observation, want intent.Public) zonesync.Result {
	result := seen.in[d].public.Sync(ctx, want, func(ctx context.Context) error { return c.finalize(ctx, d, seen) })
	seen.in[d].update(func(f *facts) {
		f.ownsName, f.addresses = result.OwnsName, result.Addresses
		if !want.HasServices {
			f.endWatch()
		} else if len(d.IngressNamespaces) > 0 && result.Zone != nil && f.watch == nil && !f.dropped {
			key := seen.key
			watch := workload.NewWatch(key, d.IngressNamespaces, c.fleet.Secret, d.Resync, func() { c.enqueue(key) })
			watching, stop := context.WithCancel(term)
			c.running.Go(func() { watch.Run(watching) })
			f.watch, f.stopWatch = watch, stop
		}
	})
	return result.Result
}

func (c *Controller) removePublic(ctx context.Context, d *domain, seen observation, t task) (result zonesync.Result) {
	// Each object has a watch of its own, so the deletion of one may be seen before the pause of the other.
	live, err := c.fleet.Reread(ctx, seen.key, seen.cluster.Infra)
	if errors.Is(err, capi.ErrAbsent) || err == nil && (live.UID != seen.cluster.UID || !live.IsDeleted() || live.IsPaused()) {
		err = capi.ErrOvertaken
	}
	if result.AddError(err); err != nil {
		return result
	}
	return seen.in[d].public.Remove(ctx, zonesync.Removal{
		Cluster: seen.cluster, Want: t.public, WantErr: t.err,
		SaveZone: func(id plan.ZoneID) {
			// This is for a successor. The delegation is too urgent to wait for it if it fails.
			_ = c.edit(ctx, seen.cluster.Object, noteZone(id, true))
		},
		Undelegated: func(mayAdopt bool) {
			seen.in[d].update(func(f *facts) {
				f.undelegated, f.mayAdopt = cmp.Or(f.undelegated, time.Now()), f.mayAdopt || mayAdopt
			})
			c.enqueue(seen.key)
		},
	})
}

// eventSubject is the object that a zone's Events are about: for an orphan the management cluster, or nil if that is absent.
func (c *Controller) eventSubject(d *domain, seen observation) *capi.Object {
	if seen.cluster != nil {
		return &seen.cluster.Object
	}
	if management, err := c.fleet.Snapshot().Infra(capi.Ref{Kind: capi.AzureClusterKind, Key: d.Management}); err == nil {
		return &management.Object
	}
	return nil
}

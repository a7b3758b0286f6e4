package reconcile

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/util/workqueue"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

const (
	// The wait after a failure doubles from firstRetry up to lastRetry, or to resync if that is shorter.
	firstRetry, lastRetry = 250 * time.Millisecond, time.Minute
	// lastQuickRetry is the longest wait after a failure that should pass. The SDK's own retries add 3 s.
	lastQuickRetry = 10 * time.Second
	// listingPatience is how long the first checks wait for all kinds, so as to go in the best order.
	listingPatience = 2 * time.Second
	// quietRaces is how often in a row a write may lose to someone else's before that is a Problem.
	quietRaces = 3

	// routineRuns is how many routine checks run at a time. The others wait as keys, and cost no goroutine.
	routineRuns, routineTurn = 32, 10 * time.Second
	// Most jobs find nothing to do and end at once, but a whole fleet's would take 100 MB of stacks if all began together.
	startingJobs, startingTurn = 64, 100 * time.Millisecond
)

// retry says when to try again. That of several failures is the greatest of theirs.
type retry int

const (
	// atResync is for a success, and for what waits on a change that a watch or the resync will show.
	atResync retry = iota
	// later is for what a person may mend unseen, such as a role or a secret.
	later
	// soon is for what passes by itself.
	soon
)

func retryFor(err error) retry {
	problem, isProblem := errors.AsType[plan.Problem](err)
	switch {
	case azure.IsTemporary(err) || azure.Is(err, azure.Stale) || problem.Reason == plan.AzureError:
		return soon
	case slices.Contains([]plan.Reason{plan.IdentityUnusable, plan.AddressUnknown, plan.BaseZoneUnavailable}, problem.Reason):
		return later
	case isProblem || azure.IsRefusal(err):
		return atResync
	case azure.Is(err, azure.Missing) || azure.KindOf(err) == 0:
		return soon
	}
	return later
}

var phaseSeed = maphash.MakeSeed()

// untilDue returns how long a job that has just run can rest. After a success that is between half a resync and a
// whole one. Each job settles on its own moment in the period, so that a fleet's reads never come all at once.
func (c *Controller) untilDue(j job, when retry) time.Duration {
	period := j.domain.Resync
	switch when {
	case soon:
		return min(c.backoff.When(j), period, lastQuickRetry)
	case later:
		return min(c.backoff.When(j), period)
	}
	c.backoff.Forget(j)
	phase := time.Duration(maphash.Comparable(phaseSeed, j) % uint64(period))
	rest := period - (time.Since(c.started)+phase)%period
	if rest < period/2 {
		// That moment is too soon and the one after too late, so go halfway to the one after.
		return (rest + period) / 2
	}
	return rest
}

// dispatch starts a queue's jobs until ctx ends, while fewer than most have their turn.
// No turn lasts longer than length, so a few jobs that hang hold up no others.
func dispatch(ctx context.Context, queue workqueue.TypedInterface[job], most int64, length time.Duration, start func(j job, endTurn func())) {
	context.AfterFunc(ctx, queue.ShutDown)
	for free := semaphore.NewWeighted(most); free.Acquire(ctx, 1) == nil; {
		j, shutDown := queue.Get()
		if shutDown {
			return
		}
		release := sync.OnceFunc(func() { free.Release(1) })
		timer := time.AfterFunc(length, release)
		start(j, func() {
			timer.Stop()
			release()
		})
	}
}

// enqueue has all of a Cluster's jobs look at their input. A job whose input is the same costs no request.
func (c *Controller) enqueue(key capi.Key) {
	for _, d := range c.domains {
		for _, part := range zoneParts {
			c.queue.Add(job{key, d, part})
		}
	}
	c.queue.Add(job{cluster: key, part: objectsPart})
}

// watchFleet enqueues the Clusters that have changed, until ctx ends.
func (c *Controller) watchFleet(ctx context.Context) {
	// A Cluster that changed while no replica was running is likely among those that changed last, so these are checked first.
	listing, cancel := context.WithTimeout(ctx, listingPatience)
	defer cancel()
	for _, key := range capi.AwaitComplete(listing, c.fleet.Snapshot).Changed(new(capi.Snapshot)) {
		for _, d := range c.domains {
			c.routine.Add(job{key, d, publicPart})
		}
	}

	for before := new(capi.Snapshot); ; {
		before = c.enqueueChanged(before)
		select {
		case <-ctx.Done():
			return
		case <-before.Outdated:
		}
	}
}

func (c *Controller) enqueueChanged(before *capi.Snapshot) (now *capi.Snapshot) {
	if now = c.fleet.Snapshot(); now == before {
		return now
	}
	for key := range before.Clusters {
		if now.Clusters[key] == nil {
			c.enqueue(key)
		}
	}
	if slices.ContainsFunc(c.domains, func(d *domain) bool { return !now.SameDefaults(before, d.Management) }) {
		// An identity or the management cluster can concern any Cluster or orphan, so all count as new.
		before = new(capi.Snapshot)
		for key := range c.allStates() {
			c.enqueue(key)
		}
	}
	for _, key := range now.Changed(before) {
		c.enqueue(key)
	}
	if len(now.Strays) > 0 {
		c.queue.Add(job{part: straysPart})
	}
	return now
}

// onBaseListed wakes the Clusters whose names someone else has touched, and those that may be orphans.
func (c *Controller) onBaseListed(d *domain, changed []plan.Record) {
	fleet := c.fleet.Snapshot()
	for key := range c.allStates() {
		touched := slices.ContainsFunc(changed, func(r plan.Record) bool { return r.Concerns(key.Name) })
		if touched {
			c.invalidate(job{key, d, publicPart})
		}
		// A listing can show that there is something to clean up, or that there is not.
		if cluster := fleet.Clusters[key]; touched || cluster == nil || cluster.IsDeleted() || cluster.EitherHas(capi.OperatorFinalizer) {
			c.enqueue(key)
		}
	}
	for _, record := range d.baseZone.Records() {
		mark, ok := record.Labels.Mark()
		if key := capi.Key(mark.Cluster); ok && record.Type == plan.NS && record.Name == key.Name && fleet.Clusters[key] == nil {
			c.queue.Add(job{key, d, publicPart})
		}
	}
}

// wakeNamesakes is for when a name may have changed hands.
func (c *Controller) wakeNamesakes(cluster capi.Key) {
	for key := range c.allStates() {
		for _, d := range c.domains {
			if key.Name == cluster.Name && key != cluster {
				c.invalidate(job{key, d, publicPart})
			}
		}
	}
}

package reconcile

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/util/workqueue"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

const (
	// The wait after a failure doubles from firstRetry up to lastRetry, or to resync if that is shorter.
	firstRetry, lastRetry = 250 * time.Millisecond, time.Minute
	// lastQuickRetry is the longest wait after a failure that should pass. The SDK's own retries add 3 s.
	lastQuickRetry = 10 * time.Second
	// listingPatience is how long the first checks wait for all kinds, so as to go in the best order.
	listingPatience = 2 * time.Second
)

func newBackoff[Key comparable](resync time.Duration) workqueue.TypedRateLimiter[Key] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[Key](firstRetry, min(resync, lastRetry))
}

// schedule says when a zone's job runs again if its input stays the same.
type schedule struct {
	resync time.Duration
	epoch  time.Time
	seed   maphash.Seed
	// backoff counts failed runs. The queue's own cannot, since a job also leaves the queue when it is not due.
	backoff workqueue.TypedRateLimiter[job]
}

func newSchedule(resync time.Duration) schedule {
	return schedule{resync: resync, epoch: time.Now(), seed: maphash.MakeSeed(), backoff: newBackoff[job](resync)}
}

// next returns when a job that has just run is due.
func (s schedule) next(j job, retry zonesync.Retry) time.Time {
	switch retry {
	case zonesync.Soon:
		return time.Now().Add(min(s.backoff.When(j), lastQuickRetry))
	case zonesync.Later:
		return time.Now().Add(s.backoff.When(j))
	}
	s.backoff.Forget(j)
	return time.Now().Add(s.untilResync(j))
}

// untilResync returns between half a period and a whole one. Each job
// settles on its own moment in the period, so that a fleet's reads never come all at once.
func (s schedule) untilResync(j job) time.Duration {
	phase := time.Duration(maphash.Comparable(s.seed, j) % uint64(s.resync))
	wait := s.resync - (time.Since(s.epoch)+phase)%s.resync
	if wait < s.resync/2 {
		// That moment is too soon and the one after too late, so go halfway to the one after.
		return (wait + s.resync) / 2
	}
	return wait
}

const (
	// routineRuns is how many routine checks run at a time. The others wait as keys, and cost no goroutine.
	routineRuns, routineTurn = 32, 10 * time.Second
	// Most jobs find nothing to do and end at once, but a whole fleet's would take 100 MB of stacks if all began together.
	startingJobs, startingTurn = 64, 100 * time.Millisecond
)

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

// routineQueue holds the jobs that are due although nothing is known to have changed. A change never waits in it.
type routineQueue struct {
	workqueue.TypedInterface[job]
	// turns holds, for each job whose turn has come, the func() that ends it.
	turns sync.Map
}

func newRoutineQueue() *routineQueue { return &routineQueue{TypedInterface: workqueue.NewTyped[job]()} }

// run gives each job its turn and starts it, until ctx ends.
func (q *routineQueue) run(ctx context.Context, start func(job)) {
	dispatch(ctx, q, routineRuns, routineTurn, func(j job, endTurn func()) {
		q.turns.Store(j, endTurn)
		q.Done(j)
		start(j)
	})
}

// takeTurn reports whether a job's turn has come.
func (q *routineQueue) takeTurn(j job) (end func(), isTurn bool) {
	if end, isTurn := q.turns.LoadAndDelete(j); isTurn {
		return end.(func()), true
	}
	return func() {}, false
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

// invalidate makes a zone's job read Azure again, although its input is the same.
func (c *Controller) invalidate(j job) {
	if state := c.states.get(j.cluster); state != nil {
		state.in[j.domain].runs[j.part].invalid.Store(true)
	}
	c.queue.Add(j)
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
		for key := range c.states.all() {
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
func (c *Controller) onBaseListed(d *domain, records, changed []plan.Record) {
	fleet := c.fleet.Snapshot()
	for key := range c.states.all() {
		touched := slices.ContainsFunc(changed, func(r plan.Record) bool { return r.Concerns(key.Name) })
		if touched {
			c.invalidate(job{key, d, publicPart})
		}
		// A listing can show that there is something to clean up, or that there is not.
		if cluster := fleet.Clusters[key]; touched || cluster == nil || cluster.IsDeleted() || cluster.EitherHas(capi.OperatorFinalizer) {
			c.enqueue(key)
		}
	}
	for _, record := range records {
		if mark, ok := record.Labels.Mark(); ok && record.Type == plan.NS && record.Name == mark.Cluster.Name && fleet.Clusters[mark.Cluster] == nil {
			c.queue.Add(job{mark.Cluster, d, publicPart})
		}
	}
}

// wakeNamesakes is for when a name may have changed hands.
func (c *Controller) wakeNamesakes(cluster capi.Key) {
	for key := range c.states.all() {
		for _, d := range c.domains {
			if key.Name == cluster.Name && key != cluster {
				c.invalidate(job{key, d, publicPart})
			}
		}
	}
}

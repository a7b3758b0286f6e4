package azure

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/utils/lru"
)

const (
	// minute is the span of DNS's limits, with room for requests that take unequal times to arrive.
	minute = 62 * time.Second
	// maxLanes is several times what a thousand Clusters use in a minute.
	maxLanes = 8192
)

var errRateLimited = &Error{Kind: Transient, text: "waiting for Azure's rate limit"}

// pace spaces requests out.
type pace interface{ Wait(context.Context) error }

// armClass is a kind of request that ARM counts for each subscription and principal: in a
// token bucket in the public cloud, and by the hour in those of the US Government and China.
type armClass struct {
	name                     string
	size, perSecond, perHour float64
}

var (
	armReads   = armClass{"read", 250, 25, 12_000}
	armWrites  = armClass{"write", 200, 10, 1_200}
	armDeletes = armClass{"delete", 200, 10, 15_000}
)

// pace stays a little under the limit, since requests take unequal times to arrive. Of an hour's requests
// a fifth may go at once and the rest are spread, so that a repair never waits for the next hour.
func (c armClass) pace(hourly bool) pace {
	burst, perSecond := c.size*0.9, c.perSecond
	if hourly {
		burst = c.perHour / 5
		perSecond = (c.perHour - burst) / (time.Hour + minute).Seconds()
	}
	return rate.NewLimiter(rate.Limit(perSecond), int(burst))
}

// readsPerMinute allows half at once and spreads the rest. Reads recur, so they should slow down rather than stop.
func readsPerMinute(n int) pace { return rate.NewLimiter(rate.Every(minute/time.Duration(n/2)), n/2) }

// writesPerMinute allows n in any minute, all at once if need be.
func writesPerMinute(n int) pace { return window{semaphore.NewWeighted(int64(n))} }

type window struct{ *semaphore.Weighted }

func (w window) Wait(ctx context.Context) error {
	err := w.Acquire(ctx, 1)
	if err == nil {
		time.AfterFunc(minute, func() { w.Release(1) })
	}
	return err
}

// scope is a set of requests that Azure counts together.
type scope struct {
	key string
	// newPace is nil if no limit is known.
	newPace func() pace
}

// limits holds requests back, so that Azure need not.
type limits struct {
	mu    sync.Mutex // guards lanes, and each one's pausedUntil
	lanes *lru.Cache
}

// lane is the queue of one scope. Only the request at its head draws on the pace, so one that gives up costs the others nothing.
type lane struct {
	head *semaphore.Weighted
	// routine lets one routine request at a time into the queue, so that a change never waits behind more.
	routine *semaphore.Weighted
	pace    pace
	// pausedUntil comes from Retry-After.
	pausedUntil time.Time
}

func newLimits() *limits { return &limits{lanes: lru.New(maxLanes)} }

// pause holds back all requests in the scope for at least d. It returns their lane, and how long that is held back.
func (l *limits) pause(s scope, d time.Duration) (*lane, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cached, _ := l.lanes.Get(s.key)
	found, _ := cached.(*lane)
	if found == nil {
		found = &lane{head: semaphore.NewWeighted(1), routine: semaphore.NewWeighted(1), pace: rate.NewLimiter(rate.Inf, 0)}
		if s.newPace != nil {
			found.pace = s.newPace()
		}
		l.lanes.Add(s.key, found)
	}
	if until := time.Now().Add(d); until.After(found.pausedUntil) {
		found.pausedUntil = until
	}
	return found, time.Until(found.pausedUntil)
}

// wait returns when a request may be sent in the scope.
func (l *limits) wait(ctx context.Context, s scope) error {
	lane, _ := l.pause(s, 0)
	if whileRoutine, isRoutine := ctx.Value(routineKey{}).(context.Context); isRoutine && lane.routine.Acquire(whileRoutine, 1) == nil {
		defer lane.routine.Release(1)
	}
	err := lane.head.Acquire(ctx, 1)
	if err == nil {
		defer lane.head.Release(1)
		if err = l.awaitPause(ctx, s); err == nil {
			err = lane.pace.Wait(ctx)
		}
	}
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		return errRateLimited
	}
	return err
}

func (l *limits) awaitPause(ctx context.Context, s scope) error {
	for {
		_, left := l.pause(s, 0)
		if deadline, limited := ctx.Deadline(); left <= 0 || ctx.Err() != nil {
			return ctx.Err()
		} else if limited && left > time.Until(deadline) {
			return errRateLimited
		}
		select {
		case <-ctx.Done():
		case <-time.After(left):
		}
	}
}

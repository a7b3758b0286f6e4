package azure

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// minute is the span of DNS's limits, with room for requests that take unequal times to arrive.
const minute = 62 * time.Second

var errRateLimited = &Error{Kind: Transient, text: "waiting for Azure's rate limit"}

// pace spaces requests out.
type pace interface {
	// take counts a request if one may be sent now, and returns 0. Otherwise it returns how long to wait.
	take(now time.Time) time.Duration
	// isRested reports whether it is as good as new.
	isRested(now time.Time) bool
}

// bucket is a token bucket.
type bucket struct{ *rate.Limiter }

func (b bucket) take(now time.Time) time.Duration {
	if b.AllowN(now, 1) {
		return 0
	}
	seconds := (1 - b.TokensAt(now)) / float64(b.Limit())
	return max(time.Duration(seconds*float64(time.Second)), time.Microsecond)
}

func (b bucket) isRested(now time.Time) bool { return b.TokensAt(now) >= float64(b.Burst()) }

// armClass is a kind of request that ARM counts for each subscription and principal: in a
// token bucket in the public cloud, and by the hour in those of the US Government and China.
type armClass struct {
	name                     string
	size, perSecond, perHour int
}

var (
	armReads   = armClass{"read", 250, 25, 12_000}
	armWrites  = armClass{"write", 200, 10, 1_200}
	armDeletes = armClass{"delete", 200, 10, 15_000}
)

// pace spares a little, for the same reason as in minute. Of an hour's requests a
// fifth may go at once and the rest are spread, so that a repair never waits for the next hour.
func (c armClass) pace(hourly bool) pace {
	if hourly {
		burst := c.perHour / 5
		return bucket{rate.NewLimiter(rate.Every((time.Hour+minute)/time.Duration(c.perHour-burst)), burst)}
	}
	return bucket{rate.NewLimiter(rate.Limit(c.perSecond), c.size*9/10)}
}

// readsPerMinute allows half at once and spreads the rest. Reads recur, so they should slow down rather than stop.
func readsPerMinute(n int) pace {
	return bucket{rate.NewLimiter(rate.Every(minute/time.Duration(n/2)), n/2)}
}

// window allows a number of requests in any minute, all at once if need be.
type window struct {
	size  int
	times []time.Time // of the last size requests, oldest first
}

func writesPerMinute(n int) pace { return &window{size: n} }

func (w *window) take(now time.Time) time.Duration {
	if len(w.times) == w.size {
		if wait := w.times[0].Add(minute).Sub(now); wait > 0 {
			return wait
		}
		w.times = w.times[1:]
	}
	w.times = append(w.times, now)
	return 0
}

func (w *window) isRested(now time.Time) bool {
	return len(w.times) == 0 || now.Sub(w.times[len(w.times)-1]) > minute
}

// scope is a set of requests that Azure counts together.
type scope struct {
	key string
	// newPace is nil if no limit is known.
	newPace func() pace
}

// limits holds requests back, so that Azure need not.
type limits struct {
	mu    sync.Mutex // guards lanes, and all in them
	lanes map[string]*lane
}

// lane is the queue of one scope. A request is counted only as it leaves, so one that gives up costs the others nothing.
type lane struct {
	// head is held by the request that is first in line.
	head chan struct{}
	pace pace
	used time.Time
	// pausedUntil comes from Retry-After.
	pausedUntil time.Time
}

func newLimits() *limits { return &limits{lanes: map[string]*lane{}} }

func (l *limits) lane(s scope) *lane {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := l.lanes[s.key]
	if found == nil {
		found = &lane{head: make(chan struct{}, 1)}
		if s.newPace != nil {
			found.pace = s.newPace()
		}
		l.lanes[s.key] = found
	}
	found.used = time.Now()
	return found
}

// wait returns when a request may be sent in the scope.
func (l *limits) wait(ctx context.Context, s scope) error {
	lane := l.lane(s)
	select {
	case lane.head <- struct{}{}:
		defer func() { <-lane.head }()
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		delay := l.take(lane)
		if delay == 0 {
			return nil
		}
		if deadline, limited := ctx.Deadline(); limited && delay > time.Until(deadline) {
			return errRateLimited
		}
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errRateLimited
	}
	return ctx.Err()
}

func (l *limits) take(lane *lane) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	lane.used = now
	switch {
	case lane.pausedUntil.After(now):
		return lane.pausedUntil.Sub(now)
	case lane.pace == nil:
		return 0
	}
	return lane.pace.take(now)
}

// pause holds back all requests in the scope, and not only the one that was refused.
func (l *limits) pause(s scope, d time.Duration) {
	lane := l.lane(s)
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := time.Now().Add(d); until.After(lane.pausedUntil) {
		lane.pausedUntil = until
	}
}

// forget drops the lanes that have become as good as new.
func (l *limits) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for key, lane := range l.lanes {
		idle := len(lane.head) == 0 && now.Sub(lane.used) > minute && now.After(lane.pausedUntil)
		if idle && (lane.pace == nil || lane.pace.isRested(now)) {
			delete(l.lanes, key)
		}
	}
}

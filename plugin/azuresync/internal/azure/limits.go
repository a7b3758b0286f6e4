package azure

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// minute is the span of DNS's limits, with room for requests that take unequal times to arrive.
const minute = 62 * time.Second

// pace spaces requests out.
type pace interface {
	// reserve books one request, and returns when it may be sent.
	reserve(now time.Time) time.Time
}

// bucket is a token bucket.
type bucket struct{ *rate.Limiter }

func (b bucket) reserve(now time.Time) time.Time { return now.Add(b.ReserveN(now, 1).DelayFrom(now)) }

// armBucket keeps to one of ARM's own buckets. A tenth is spared, for the same reason as in minute.
func armBucket(size, perSecond int) pace {
	return bucket{rate.NewLimiter(rate.Limit(perSecond), size*9/10)}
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

func (w *window) reserve(now time.Time) time.Time {
	if len(w.times) == w.size {
		if free := w.times[0].Add(minute); free.After(now) {
			now = free
		}
		w.times = w.times[1:]
	}
	w.times = append(w.times, now)
	return now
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

type lane struct {
	pace pace
	// last is when the latest request was or will be sent.
	last time.Time
	// pausedUntil comes from Retry-After.
	pausedUntil time.Time
}

func newLimits() *limits { return &limits{lanes: map[string]*lane{}} }

func (l *limits) update(s scope, change func(*lane) time.Time) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lanes[s.key] == nil {
		l.lanes[s.key] = new(lane)
		if s.newPace != nil {
			l.lanes[s.key].pace = s.newPace()
		}
	}
	lane := l.lanes[s.key]
	at := change(lane)
	if at.After(lane.last) {
		lane.last = at
	}
	return at
}

// wait returns when a request may be sent in the scope.
func (l *limits) wait(ctx context.Context, s scope) error {
	for reserved := false; ; {
		now := time.Now()
		at := l.update(s, func(lane *lane) time.Time {
			switch {
			case lane.pausedUntil.After(now):
				// A turn that passed during the pause is lost, or all who waited would go at once.
				reserved = false
				return lane.pausedUntil
			case reserved || lane.pace == nil:
				return now
			}
			reserved = true
			return lane.pace.reserve(now)
		})
		if !at.After(now) {
			return nil
		}
		if deadline, limited := ctx.Deadline(); limited && at.After(deadline) {
			return &Error{Kind: Transient, text: "waiting for Azure's rate limit"}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(at.Sub(now)):
		}
	}
}

// pause holds back all requests in the scope, and not only the one that was refused.
func (l *limits) pause(s scope, d time.Duration) {
	l.update(s, func(lane *lane) time.Time {
		if until := time.Now().Add(d); until.After(lane.pausedUntil) {
			lane.pausedUntil = until
		}
		return lane.pausedUntil
	})
}

// forget drops the lanes that have become as good as new.
func (l *limits) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, lane := range l.lanes {
		if time.Since(lane.last) > minute {
			delete(l.lanes, key)
		}
	}
}

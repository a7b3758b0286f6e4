package seqforward

import (
	"context"
	"errors"
	"sync"
	"time"
)

// flights joins identical questions. It is around the whole of failover, so an upstream's
// health is judged once for each real exchange.
type flights struct {
	mu    sync.Mutex
	byKey map[flightKey]*flight
}

// flightKey keeps TCP clients apart, since the question of a UDP client may settle for a truncated reply.
type flightKey struct {
	query string
	tcp   bool
}

type flight struct {
	// done is made by the first to join, since most flights have no one but their leader.
	done   chan struct{}
	result result
}

var errLeaderFailed = errors.New("the identical question that this one joined ended in a panic")

// share returns the result of resolve, or that of the identical question which is already under way. Each caller
// gets a reply of its own. If a leader is cancelled, another takes over, and resolve is told since when that has waited.
func (f *flights) share(ctx context.Context, key flightKey, resolve func(waitingSince time.Time) result) result {
	var waitingSince time.Time
	for {
		current, leads := f.enter(key)
		if leads {
			return f.lead(key, current, resolve, waitingSince)
		}
		if waitingSince.IsZero() {
			waitingSince = time.Now()
			joinedCount.Inc()
		}
		select {
		case <-current.done:
		case <-ctx.Done():
			return result{err: ctx.Err()}
		}
		if !current.result.cancelled {
			return current.result.copy()
		}
	}
}

func (f *flights) enter(key flightKey) (current *flight, leads bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if current = f.byKey[key]; current != nil {
		if current.done == nil {
			current.done = make(chan struct{})
		}
		return current, false
	}
	if f.byKey == nil {
		f.byKey = map[flightKey]*flight{}
	}
	current = new(flight)
	f.byKey[key] = current
	return current, true
}

func (f *flights) lead(key flightKey, led *flight, resolve func(time.Time) result, waitingSince time.Time) (got result) {
	got.err = errLeaderFailed
	// Deferred, since CoreDNS survives a panic, and the key would otherwise block its question for good.
	defer func() {
		f.mu.Lock()
		delete(f.byKey, key)
		f.mu.Unlock()
		if led.done != nil {
			led.result = got.copy()
			close(led.done)
		}
	}()
	return resolve(waitingSince)
}

func (r result) copy() result {
	if r.reply != nil {
		r.reply = r.reply.Copy()
	}
	return r
}

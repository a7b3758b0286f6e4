package seqforward

import (
	"context"
	"errors"
	"sync"
)

// flights joins identical questions. It is around the whole of failover, so an upstream's
// health is judged once for each real exchange.
type flights struct {
	mu    sync.Mutex
	byKey map[string]*flight
}

type flight struct {
	// done is made by the first to join, since most flights have no one but their leader.
	done   chan struct{}
	result result
}

var errLeaderFailed = errors.New("the identical question that this one joined ended in a panic")

// share returns the result of resolve, or that of the identical question which is already under way.
// Each caller gets a reply of its own. The leader stays to the end, even if its client has gone.
func (f *flights) share(ctx context.Context, key string, resolve func() result) (got result) {
	f.mu.Lock()
	if joined := f.byKey[key]; joined != nil {
		if joined.done == nil {
			joined.done = make(chan struct{})
		}
		f.mu.Unlock()
		joinedCount.Inc()
		select {
		case <-joined.done:
			return joined.result.copy()
		case <-ctx.Done():
			return result{err: ctx.Err()}
		}
	}
	if f.byKey == nil {
		f.byKey = map[string]*flight{}
	}
	led := &flight{result: result{err: errLeaderFailed}}
	f.byKey[key] = led
	f.mu.Unlock()

	// Deferred, since CoreDNS survives a panic, and the key would otherwise block its question for good.
	defer func() {
		f.mu.Lock()
		delete(f.byKey, key)
		f.mu.Unlock()
		if led.done != nil {
			got = led.result.copy()
			close(led.done)
		}
	}()
	led.result = resolve()
	return led.result
}

func (r result) copy() result {
	if r.reply != nil {
		r.reply = r.reply.Copy()
	}
	return r
}

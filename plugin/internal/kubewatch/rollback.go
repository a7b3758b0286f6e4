package kubewatch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// After etcd is restored from a backup, a watch that goes on from a version of before is accepted, and stays
// quiet. Only the API server's current version shows the difference, until new writes have made up for it.

// checkInterval is how long the version may stand still before the API server is asked for its own.
// It leaves 10 s of the promised 30 for the list. No watch lasts longer, so where each ends with a
// bookmark of a newer version, the API server is hardly ever asked.
const checkInterval = 20 * time.Second

// Rollback is a step back in an API server's resource versions.
type Rollback struct{ From, To uint64 }

func (r Rollback) String() string {
	return fmt.Sprintf("the resource version has gone back from %d to %d, as after a restore of etcd", r.From, r.To)
}

// parseVersion returns 0 for a version that is not a number, and so cannot be compared.
func parseVersion(text string) uint64 {
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0
	}
	return number
}

// version tracks the newest resource version that the store has seen.
type version struct {
	observer Observer
	// resumed asks for a check at once. A restore interrupts watches, and the sooner
	// the check follows, the fewer new writes there are to hide it.
	resumed chan struct{}
	// afterRollback is set from a rollback until an event has proved to be of the new history.
	afterRollback atomic.Bool

	mu   sync.Mutex // guards the fields below
	seen uint64
	// confirmedAt is when seen last grew, or was last checked.
	confirmedAt    time.Time
	wasInterrupted bool
}

func newVersion(observer Observer) *version {
	return &version{observer: observer, resumed: make(chan struct{}, 1), confirmedAt: time.Now()}
}

func (v *version) get() (seen uint64, checkAt time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.seen, v.confirmedAt.Add(checkInterval)
}

// advance is for the version of an event.
func (v *version) advance(to uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if to > v.seen {
		v.seen, v.confirmedAt = to, time.Now()
	}
}

// reset is for the version of a list, which is older than what has been seen only after a rollback.
func (v *version) reset(to uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if to < v.seen {
		v.afterRollback.Store(true)
		v.observer.RolledBack(Rollback{From: v.seen, To: to})
	}
	v.seen, v.confirmedAt, v.wasInterrupted = to, time.Now(), false
}

// checking returns the version that a check which starts now must find.
func (v *version) checking() (seen uint64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.confirmedAt = time.Now()
	return v.seen
}

// interrupted is for a watch that could not be opened, or did not last until its timeout.
func (v *version) interrupted() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.wasInterrupted = true
}

// watching is for a watch that has opened.
func (v *version) watching() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.wasInterrupted {
		v.wasInterrupted = false
		select {
		case v.resumed <- struct{}{}:
		default:
		}
	}
}

// awaitCheck returns when the API server should be asked for its version. It fails only when ctx ends.
func (v *version) awaitCheck(ctx context.Context) error {
	for {
		_, checkAt := v.get()
		if !time.Now().Before(checkAt) {
			return ctx.Err()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-v.resumed:
			return nil
		case <-time.After(time.Until(checkAt)):
		}
	}
}

var errCacheAhead = errors.New("the API server's cache holds changes that etcd has lost, so restart the API server")

// checkEvent fails for an event that a restore has undone. An API server that has
// run on through the restore still has those, and replays them after each list.
func (r *Reflector) checkEvent(ctx context.Context, resourceVersion string) error {
	if !r.version.afterRollback.Load() {
		return nil
	}
	current, err := r.client.currentVersion(ctx, r.resource.Load())
	if err == nil && current < parseVersion(resourceVersion) {
		return errCacheAhead
	}
	// If the version cannot be read, the event counts, and the next regular check judges it.
	r.version.afterRollback.Store(false)
	return nil
}

// awaitRollback returns the API server's version once that is behind the store's. It fails only when ctx ends.
func (r *Reflector) awaitRollback(ctx context.Context) (current uint64, err error) {
	for {
		if err := r.version.awaitCheck(ctx); err != nil {
			return 0, err
		}
		if err := r.retryAfter.wait(ctx); err != nil {
			return 0, err
		}
		// Events may overtake the reply, so it is compared with what was seen before the request.
		before := r.version.checking()
		if before == 0 {
			continue
		}
		current, err := r.client.currentVersion(ctx, r.resource.Load())
		if err != nil {
			// This fails while etcd is down, which keeps no change from us.
			continue
		}
		// A list may have found the rollback meanwhile.
		if after, _ := r.version.get(); current != 0 && current < min(before, after) {
			return current, nil
		}
	}
}

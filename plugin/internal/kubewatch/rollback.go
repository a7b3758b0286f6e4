package kubewatch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// After etcd is restored from a backup, a watch that goes on from a version of before is accepted, and stays
// quiet. Only the API server's current version shows the difference, until new writes have made up for it.

const (
	// checkInterval is the longest that the version may stand still before the API server is asked for its own.
	// It leaves 10 s of the promised 30 for the list. No watch lasts longer, so where each ends with a
	// bookmark of a newer version, the API server is hardly ever asked.
	checkInterval = 20 * time.Second
	// The version may stand still behind etcd's for minLag to maxLag. An API server whose cache is stuck looks like that, but so
	// does a healthy one: by default etcd tells it of its progress every 10 to 11 minutes, and skips a turn after a change.
	minLag, maxLag = 24 * time.Minute, 30 * time.Minute
)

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

// history is what is needed to compare the newest resource version that the store has seen with etcd's.
type history struct {
	seen uint64
	// confirmedAt is when seen was last known not to be ahead of etcd, and stuckAt is when it must have caught up.
	confirmedAt, checkAt, stuckAt time.Time
	// checked gives the result of the check that is under way, if any.
	checked chan check
	// afterRollback is set from a rollback until an event has proved to be of the new history.
	afterRollback bool
}

// check has what was seen before the request, since events may overtake the reply.
type check struct{ seen, current uint64 }

// set draws the times at random, since all replicas learn of a change at the same moment.
func (h *history) set(version uint64) {
	h.seen, h.confirmedAt = version, time.Now()
	h.checkAt = h.confirmedAt.Add(checkInterval - rand.N(checkInterval/2))
	h.stuckAt = h.confirmedAt.Add(minLag + rand.N(maxLag-minLag))
}

// restartHistory is for a version of the current state, which is older than what has been seen only after a rollback.
func (r *Reflector[T]) restartHistory(version uint64) {
	if version < r.history.seen {
		r.history.afterRollback = true
		r.observer.RolledBack(Rollback{From: r.history.seen, To: version})
	}
	r.history.set(version)
	r.history.checked = nil
}

var errCacheAhead = errors.New("the API server's cache holds changes that etcd has lost, so restart the API server")

// advanceHistory is for the version of an event. It fails for one that a restore has undone: an API
// server that has run on through the restore still has those, and replays them after each list.
func (r *Reflector[T]) advanceHistory(ctx context.Context, change watch.EventType, version uint64) error {
	h := &r.history
	// If the version cannot be read, the event counts, and the next regular check judges it.
	if h.afterRollback {
		if current := r.client.currentVersion(ctx, r.options.Resource); current != 0 && current < version {
			return errCacheAhead
		}
		h.afterRollback = false
	}
	if version > h.seen {
		// Each replica gets its bookmarks at times of its own.
		if h.set(version); change == watch.Bookmark {
			h.checkAt = time.Now().Add(checkInterval)
		}
	}
	return nil
}

// startCheck does not wait for the reply, which never comes while etcd is down.
func (r *Reflector[T]) startCheck(ctx context.Context) {
	h, resource, checked := &r.history, r.options.Resource, make(chan check, 1)
	began, sharedVersion := r.client.versionAfter(ctx, resource, h.confirmedAt)
	h.checked, h.confirmedAt, h.checkAt = checked, began, began.Add(checkInterval)
	if before := *h; before.seen != 0 {
		go func() {
			result := check{before.seen, sharedVersion()}
			if result.wentBack() || before.isStuck(result) {
				// That may have been the version of another kind, in another etcd.
				result.current = r.client.currentVersion(ctx, resource)
				checked <- result
			}
		}()
	}
}

func (c check) wentBack() bool { return c.current != 0 && c.current < c.seen }

func (h *history) isStuck(c check) bool { return c.current > h.seen && time.Now().After(h.stuckAt) }

func (r *Reflector[T]) needsList(result check) bool {
	if result.wentBack() {
		r.restartHistory(result.current)
	}
	return result.wentBack() || r.history.isStuck(result)
}

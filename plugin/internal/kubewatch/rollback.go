package kubewatch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"
)

// After etcd is restored from a backup, a watch that goes on from a version of before is accepted, and stays
// quiet. Only the API server's current version shows the difference, until new writes have made up for it.

// checkInterval is how long the version may stand still before the API server is asked for its own.
// It leaves 10 s of the promised 30 for the list. No watch lasts longer, so where each ends with a
// bookmark of a newer version, the API server is hardly ever asked.
const checkInterval = 20 * time.Second

// maxLag is how long the version may stand still behind etcd's. An API server whose cache is stuck looks like
// that, but so does a healthy one that hears of etcd's progress only every 10 minutes, which is etcd's default.
const maxLag = 15 * time.Minute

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

// history compares the newest resource version that the store has seen with etcd's.
type history struct {
	seen             uint64
	grownAt, checkAt time.Time
	// checked gives the result of the check that is under way, if any.
	checked chan check
	// afterRollback is set from a rollback until an event has proved to be of the new history.
	afterRollback bool
}

// check has what was seen before the request, since events may overtake the reply.
type check struct{ seen, current uint64 }

func (h *history) set(version uint64) {
	h.seen, h.grownAt, h.checkAt = version, time.Now(), time.Now().Add(checkInterval)
}

// restartAt is for a version of the current state, which is older than what has been seen only after a rollback.
func (h *history) restartAt(version uint64, observer Observer) {
	if version < h.seen {
		h.afterRollback = true
		observer.RolledBack(Rollback{From: h.seen, To: version})
	}
	h.set(version)
	h.checked = nil
}

var errCacheAhead = errors.New("the API server's cache holds changes that etcd has lost, so restart the API server")

// advance is for the version of an event. It fails for one that a restore has undone: an API
// server that has run on through the restore still has those, and replays them after each list.
func (h *history) advance(ctx context.Context, client *Client, resource Resource, version uint64) error {
	// If the version cannot be read, the event counts, and the next regular check judges it.
	if h.afterRollback {
		if current := client.currentVersion(ctx, resource); current != 0 && current < version {
			return errCacheAhead
		}
		h.afterRollback = false
	}
	if version > h.seen {
		h.set(version)
	}
	return nil
}

// startCheck does not wait for the reply, which never comes while etcd is down.
func (h *history) startCheck(ctx context.Context, client *Client, resource Resource) {
	seen, checked := h.seen, make(chan check, 1)
	h.checked, h.checkAt = checked, time.Now().Add(checkInterval)
	if seen != 0 {
		go func() { checked <- check{seen, client.currentVersion(ctx, resource)} }()
	}
}

func (h *history) needsList(result check, observer Observer) bool {
	if result.current != 0 && result.current < result.seen {
		h.restartAt(result.current, observer)
		return true
	}
	return result.current > h.seen && time.Since(h.grownAt) > maxLag
}

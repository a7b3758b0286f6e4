package reconcile

import (
	"hash/maphash"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// The wait after a failure doubles from firstRetry up to lastRetry, or to resync if that is shorter.
const firstRetry, lastRetry = 250 * time.Millisecond, time.Minute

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
func (s schedule) next(j job, retry bool) time.Time {
	if retry {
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

package apiwatch

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// repeatFailureAfter keeps a lasting failure in sight without flooding the log.
	repeatFailureAfter = time.Minute
	// renewalTakes is how long the gap between one watch's term and the next may be without counting as an outage.
	renewalTakes = time.Second
)

// health tracks whether a feed is receiving changes, and logs when that stops and resumes.
type health struct {
	resource resource

	mu sync.Mutex // guards the fields below
	// downSince is when the feed last had a complete list and an open watch. It is zero while it has.
	downSince time.Time
	// streaming is set while an open watch is still delivering its initial list.
	streaming bool
	// renewal is set while the feed is down only because a watch has served its term.
	renewal bool
	// doubted is set from a stall until something arrives. An open watch proves nothing then.
	doubted  bool
	reported failure
	reportAt time.Time
}

// failure is what makes one error worth a new log line after another.
type failure struct {
	verb   string
	reason string
}

func newHealth(r resource) *health { return &health{resource: r, downSince: time.Now()} }

func (h *health) downFor() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.downSince.IsZero() || h.renewal && time.Since(h.downSince) < renewalTakes {
		return 0
	}
	return time.Since(h.downSince)
}

func (h *health) watching(streamsList bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.streaming = streamsList; !streamsList && !h.doubted {
		h.up()
	}
}

func (h *health) listed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.doubted = false
	if h.streaming {
		h.streaming = false
		h.up()
	}
}

func (h *health) up() {
	if h.reported != (failure{}) {
		log.Infof("Watching %s again after %s", h.resource, time.Since(h.downSince).Round(time.Millisecond))
	}
	h.downSince, h.reported, h.renewal = time.Time{}, failure{}, false
}

// heard is for any sign of life on an open watch.
func (h *health) heard() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.doubted && !h.streaming {
		h.doubted = false
		h.up()
	}
}

func (h *health) inDoubt() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.doubted
}

func (h *health) watchEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.down(time.Now())
}

// renewing is watchEnded for one that has served its term.
func (h *health) renewing() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.renewal = h.downSince.IsZero()
	h.down(time.Now())
}

// stalled is watchEnded for one that was given up, and has been silent since heard.
func (h *health) stalled(heard time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.down(heard)
	h.doubted = true
	if h.isNews(failure{reason: "stalled"}) {
		log.Warningf("The watch of %s has stalled, with nothing received for %s: resuming it on a new connection",
			h.resource, time.Since(heard).Round(time.Second))
	}
}

func (h *health) down(since time.Time) {
	h.streaming = false
	if h.downSince.IsZero() {
		h.downSince = since
	}
}

// isNews reports whether a failure is to be logged, and takes it that it will be.
func (h *health) isNews(current failure) bool {
	if current == h.reported && time.Since(h.reportAt) < repeatFailureAfter {
		return false
	}
	h.reported, h.reportAt = current, time.Now()
	return true
}

func (h *health) failed(ctx context.Context, verb string, err error) {
	if ctx.Err() != nil {
		return
	}
	current := failure{reason: string(apierrors.ReasonForError(err)), verb: verb}
	if current.reason == "" {
		// Lists and watches fail in turn while the server cannot be reached.
		current = failure{reason: "unreachable"}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.renewal = false; !h.isNews(current) {
		return
	}
	switch {
	case apierrors.IsForbidden(err):
		log.Errorf("Not allowed to %s %s: grant that verb on that resource in the ClusterRole (%v)", verb, h.resource, err)
	case apierrors.IsNotFound(err) && h.resource.custom:
		log.Errorf("Cannot %s %s: multicluster needs that CRD, in version %s (%v)", verb, h.resource, h.resource.version.Version, err)
	default:
		log.Warningf("Cannot %s %s, will keep trying: %v", verb, h.resource, err)
	}
}

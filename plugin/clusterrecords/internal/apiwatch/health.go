package apiwatch

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// repeatFailureAfter keeps a lasting failure in sight without flooding the log.
const repeatFailureAfter = time.Minute

// health tracks whether a feed is receiving changes, and logs when that stops and resumes.
type health struct {
	resource resource

	mu sync.Mutex // guards the fields below
	// downSince is when the feed last had a complete list and an open watch. It is zero while it has.
	downSince time.Time
	// streaming is set while an open watch is still delivering its initial list.
	streaming bool
	reported  failure
	reportAt  time.Time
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
	if h.downSince.IsZero() {
		return 0
	}
	return time.Since(h.downSince)
}

func (h *health) watching(streamsList bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.streaming = streamsList; !streamsList {
		h.up()
	}
}

func (h *health) listed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.streaming {
		h.streaming = false
		h.up()
	}
}

func (h *health) up() {
	if h.reported != (failure{}) {
		log.Infof("Watching %s again after %s", h.resource, time.Since(h.downSince).Round(time.Millisecond))
	}
	h.downSince, h.reported = time.Time{}, failure{}
}

func (h *health) watchEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streaming = false
	if h.downSince.IsZero() {
		h.downSince = time.Now()
	}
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
	if current == h.reported && time.Since(h.reportAt) < repeatFailureAfter {
		return
	}
	h.reported, h.reportAt = current, time.Now()

	switch {
	case apierrors.IsForbidden(err):
		log.Errorf("Not allowed to %s %s: grant that verb on that resource in the ClusterRole (%v)", verb, h.resource, err)
	case apierrors.IsNotFound(err) && h.resource.custom:
		log.Errorf("Cannot %s %s: multicluster needs that CRD, in version %s (%v)", verb, h.resource, h.resource.version.Version, err)
	default:
		log.Warningf("Cannot %s %s, will keep trying: %v", verb, h.resource, err)
	}
}

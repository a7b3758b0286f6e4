package kubewatch

import (
	"sync"
	"time"
)

// renewalTakes is how long the gap between a watch's timeout and the next watch may be without counting as an outage.
const renewalTakes = time.Second

// health tracks whether changes are arriving, and tells the observer when that stops and resumes.
type health struct {
	observer Observer

	mu sync.Mutex // guards the fields below, and orders the observer's calls
	// downSince is when there last was a whole list and an open watch. It is zero while there is.
	downSince time.Time
	// streaming is set while an open watch is still delivering its initial list.
	streaming bool
	// renewal is set while the only reason for being down is that a watch has reached its timeout.
	renewal bool
	// unproven is set from a broken watch until the next has delivered something or has lasted,
	// since an API server refuses a watch by opening it and sending an error.
	unproven bool
	// afterStall is set from a stall until something arrives. Even a watch that lasts proves nothing then.
	afterStall bool
}

func newHealth(observer Observer) *health { return &health{observer: observer, downSince: time.Now()} }

func (h *health) downFor() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	isRenewing := h.renewal && time.Since(h.downSince) < renewalTakes
	if h.downSince.IsZero() || isRenewing {
		return 0
	}
	return time.Since(h.downSince)
}

func (h *health) isAfterStall() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.afterStall
}

// watching is for a watch that has opened.
func (h *health) watching(streamsList bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.streaming = streamsList
	if !streamsList && !h.unproven {
		h.up()
	}
}

// lasted is for a watch that has stayed open for a while, with no error.
func (h *health) lasted() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unproven && !h.afterStall {
		h.up()
	}
}

func (h *health) listed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unproven, h.afterStall = false, false
	if h.streaming {
		h.streaming = false
		h.up()
	}
}

// received is for any sign of life on an open watch.
func (h *health) received() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unproven && !h.streaming {
		h.up()
	}
}

func (h *health) watchEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.down(time.Now())
	h.unproven = true
}

// renewing is watchEnded for one that has reached its timeout.
func (h *health) renewing() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.renewal = h.downSince.IsZero()
	h.down(time.Now())
}

// stalled is watchEnded for one that was given up.
func (h *health) stalled(lastEvent time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.down(lastEvent)
	h.unproven, h.afterStall = true, true
	h.observer.Stalled(time.Since(lastEvent))
}

func (h *health) failed(verb string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.renewal, h.unproven = false, true
	h.observer.Failed(verb, err)
}

func (h *health) up() {
	if !h.downSince.IsZero() {
		h.observer.Watching(time.Since(h.downSince))
	}
	h.downSince = time.Time{}
	h.renewal, h.unproven, h.afterStall = false, false, false
}

func (h *health) down(since time.Time) {
	h.streaming = false
	if h.downSince.IsZero() {
		h.downSince = since
	}
}

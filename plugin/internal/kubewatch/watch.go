package kubewatch

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// respondTimeout is how long a watch may take to open, and a streamed list to go on.
	// It is over the 15 s for which a busy server may queue a request.
	respondTimeout = 20 * time.Second
	// watchTimeout is the least time for which a watch is asked to last. A quiet watch and a
	// stalled one look the same, until the API server ends the first on time.
	watchTimeout = 15 * time.Second
	// watchTimeoutAfterStall is shorter, since it is not yet known whether watches work again.
	watchTimeoutAfterStall = 3 * time.Second
	// stallGrace is how long a watch may be silent after its timeout.
	stallGrace = 5 * time.Second
	// provenAfter is how long a quiet watch must last to end an outage. A refusal comes at once.
	provenAfter = time.Second

	// shortWatch is client-go's limit: the reflector lists again if a watch ends sooner than this, with no event.
	shortWatch = time.Second
	// maxEmptyWatches is how many such watches in a row are resumed all the same.
	// More suggest an event that cannot be decoded, and only a list gets past that.
	maxEmptyWatches = 3
)

// timedWatch passes a watch's events on, and ends it if it stalls. To the reflector that
// is an ordinary end, so it watches on from the last event and lists nothing.
type timedWatch struct {
	reflector *Reflector
	watchdog  *watchdog
	timeout   time.Duration
	// streamsList is set for a watch that starts with a list. That may take longer than
	// any timeout, so the server has not been told of one, and it is ended from here.
	streamsList bool

	events            chan watch.Event
	stopOnce          sync.Once
	stopped, finished chan struct{}

	// Only relay's goroutine uses these. hasEvent leaves out the events of a streamed list.
	lastEvent, dueAt    time.Time
	isListing, hasEvent bool
}

func newTimedWatch(ctx context.Context, r *Reflector, streamsList bool) *timedWatch {
	w := &timedWatch{reflector: r, watchdog: newWatchdog(ctx, respondTimeout), streamsList: streamsList}
	// The jitter keeps kinds and replicas from renewing together.
	w.timeout = wait.Jitter(watchTimeout, 1.0/3).Truncate(time.Second)
	if r.health.isAfterStall() {
		w.timeout = watchTimeoutAfterStall
	}
	return w
}

func (w *timedWatch) start(ctx context.Context, source watch.Interface) {
	w.events, w.stopped, w.finished = make(chan watch.Event), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(w.finished)
		defer close(w.events)
		defer w.watchdog.release()
		defer source.Stop()
		w.relay(ctx, source)
	}()
}

// ResultChan implements watch.Interface.
func (w *timedWatch) ResultChan() <-chan watch.Event { return w.events }

// Stop implements watch.Interface. It waits, so that this watch's end is known before the next one's start.
func (w *timedWatch) Stop() {
	w.stopOnce.Do(func() { close(w.stopped) })
	<-w.finished
}

func (w *timedWatch) relay(ctx context.Context, source watch.Interface) {
	w.lastEvent, w.dueAt, w.isListing = time.Now(), time.Now().Add(w.timeout), w.streamsList
	timer := time.NewTimer(w.timeout)
	defer timer.Stop()
	var lasted <-chan time.Time
	if !w.streamsList {
		lasted = time.After(provenAfter)
	}
	for {
		timer.Reset(w.allowedSilence())
		select {
		case <-w.stopped:
			w.interrupted()
			return
		case <-lasted:
			w.reflector.health.lasted()
		case <-timer.C:
			w.timedOut()
			return
		case event, open := <-source.ResultChan():
			if !open || isBrokenStream(event) {
				w.closed()
				return
			}
			event = w.checked(ctx, event)
			w.received(event)
			select {
			case w.events <- event:
			case <-w.stopped:
			}
			if event.Type == watch.Error {
				w.interrupted()
				return
			}
		}
	}
}

func (w *timedWatch) allowedSilence() time.Duration {
	switch {
	case w.isListing:
		return respondTimeout
	case w.streamsList:
		return time.Until(w.dueAt)
	default:
		// Events that are still arriving after the timeout are a backlog, not a stall.
		return max(time.Until(w.dueAt), 0) + stallGrace
	}
}

// checked replaces an event that a restore has undone with an error, after which the reflector lists again.
func (w *timedWatch) checked(ctx context.Context, event watch.Event) watch.Event {
	object, hasVersion := event.Object.(meta.Object)
	if !hasVersion || w.isListing || event.Type == watch.Error {
		return event
	}
	if err := w.reflector.checkEvent(ctx, object.GetResourceVersion()); err != nil {
		w.reflector.health.failed("watch", err)
		return watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired(err.Error()).ErrStatus}
	}
	return event
}

func (w *timedWatch) received(event watch.Event) {
	if event.Type == watch.Error {
		w.refused(apierrors.FromObject(event.Object))
		return
	}
	w.lastEvent = time.Now()
	w.reflector.health.received()
	switch {
	case !w.isListing:
		w.hasEvent = true
	case endsList(event):
		w.isListing, w.dueAt = false, w.lastEvent.Add(w.timeout)
	}
}

func (w *timedWatch) refused(err error) {
	if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
		w.reflector.retryAfter.delay(seconds)
	}
	// After these a plain list follows, which shows whether anything is wrong.
	if leadsToList := w.isListing || apierrors.IsResourceExpired(err) || apierrors.IsGone(err); !leadsToList {
		w.reflector.health.failed("watch", err)
	}
}

func (w *timedWatch) timedOut() {
	if isOursToEnd := w.streamsList && !w.isListing; isOursToEnd {
		w.reflector.health.renewing()
		return
	}
	w.reflector.health.stalled(w.lastEvent)
	w.reflector.version.interrupted()
	w.watchdog.abandon(errNoResponse)
}

func (w *timedWatch) interrupted() {
	w.reflector.health.watchEnded()
	w.reflector.version.interrupted()
}

// closed is for a watch that the server has ended, or whose connection has broken.
func (w *timedWatch) closed() {
	// The server's clock started a little before ours.
	if isOnTime := !w.isListing && time.Until(w.dueAt) <= w.timeout/4; isOnTime {
		w.reflector.health.received()
		w.reflector.health.renewing()
	} else {
		w.interrupted()
	}

	isEmpty := !w.isListing && !w.hasEvent && time.Since(w.lastEvent) < shortWatch
	if !isEmpty {
		w.reflector.emptyWatches.Store(0)
	} else if w.reflector.emptyWatches.Add(1) <= maxEmptyWatches {
		// Drawn out, it does not make the reflector list again.
		select {
		case <-time.After(shortWatch):
		case <-w.stopped:
		}
	}
}

// isBrokenStream reports an error that client-go made of a connection's end, such as when another kind's
// stall has closed the one that they share. Passed on, it would cause a list where a new watch will do.
func isBrokenStream(event watch.Event) bool {
	return event.Type == watch.Error && apierrors.HasStatusCause(apierrors.FromObject(event.Object), "ClientWatchDecoding")
}

func endsList(event watch.Event) bool {
	object, ok := event.Object.(meta.Object)
	return ok && event.Type == watch.Bookmark && object.GetAnnotations()[meta.InitialEventsAnnotationKey] == "true"
}

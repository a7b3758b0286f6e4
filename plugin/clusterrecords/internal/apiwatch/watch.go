package apiwatch

import (
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// timedWatch passes a watch's events on, and ends it if it stalls. To the reflector that
// is an ordinary end, so it watches on from the last event and lists nothing.
type timedWatch struct {
	source watch.Interface
	dog    *watchdog
	health *health
	timing timing
	term   time.Duration
	// streamsList is set for a watch that starts with a list. That may take longer than
	// any term, so the server has not been told of one, and it is ended from here.
	streamsList bool

	events  chan watch.Event
	stopped chan struct{}
	stop    func()
}

func (w *timedWatch) start() {
	w.events, w.stopped = make(chan watch.Event), make(chan struct{})
	done := make(chan struct{})
	w.stop = sync.OnceFunc(func() {
		close(w.stopped)
		<-done // so that health hears of this watch's end before the next one's start
	})
	go func() {
		defer close(done)
		defer close(w.events)
		defer w.dog.release()
		defer w.source.Stop()
		w.relay()
	}()
}

// ResultChan implements watch.Interface.
func (w *timedWatch) ResultChan() <-chan watch.Event { return w.events }

// Stop implements watch.Interface.
func (w *timedWatch) Stop() { w.stop() }

func (w *timedWatch) relay() {
	heard, listing := time.Now(), w.streamsList
	due := heard.Add(w.term)
	timer := time.NewTimer(w.term)
	defer timer.Stop()
	for {
		switch {
		case listing:
			timer.Reset(w.timing.respond)
		case w.streamsList:
			timer.Reset(time.Until(due))
		default:
			// Events that are still arriving after the term are a backlog, not a stall.
			timer.Reset(max(time.Until(due), 0) + w.timing.grace)
		}

		select {
		case <-w.stopped:
			w.health.watchEnded()
			return
		case <-timer.C:
			if w.streamsList && !listing {
				w.health.renewing()
			} else {
				w.health.stalled(heard)
				w.dog.abandon(errNoResponse)
			}
			return
		case event, open := <-w.source.ResultChan():
			if !open || isBrokenStream(event) {
				w.closedByServer(listing, due)
				return
			}
			if heard = time.Now(); listing && endsList(event) {
				listing, due = false, heard.Add(w.term)
			}
			if event.Type != watch.Error {
				w.health.heard()
			}
			select {
			case w.events <- event:
			case <-w.stopped:
			}
		}
	}
}

func (w *timedWatch) closedByServer(listing bool, due time.Time) {
	// The server's clock started a little before ours.
	if listing || time.Until(due) > w.term/4 {
		w.health.watchEnded()
		return
	}
	w.health.heard()
	w.health.renewing()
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

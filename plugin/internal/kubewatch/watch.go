package kubewatch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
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

	// listingTimeout is for a watch that starts with a list, which may be of any size.
	listingTimeout = 10 * time.Minute

	// maxEmptyWatches is how many watches in a row may end within provenAfter, with no event.
	// More suggest an event that cannot be decoded, and only a list gets past that.
	maxEmptyWatches = 3
)

var (
	errInterrupted = errors.New("the watch has ended early")
	errEmptyWatch  = fmt.Errorf("%w, with no event", errInterrupted)
	errMustList    = errors.New("the watch cannot bring the store up to date")
)

// canResume reports whether a new watch can go on from where one has failed.
func canResume(err error) bool { return isUnreachable(err) || apierrors.IsTooManyRequests(err) }

// keepWatching opens one watch after another, until a new list is needed.
func (f *follower[T]) keepWatching(ctx context.Context) error {
	var delay time.Duration
	for empty := 0; f.pause(ctx, wait.Jitter(delay, retryJitter)) == nil; {
		err := f.watch(ctx, f.version, nil)
		if empty++; !errors.Is(err, errEmptyWatch) {
			empty = 0
		}
		switch {
		case err == nil:
			delay = 0
		case !canResume(err) || empty > maxEmptyWatches:
			return err
		default:
			delay = min(max(2*delay, firstRetry), quickRetry)
		}
	}
	return ctx.Err()
}

// watch applies the events of one watch, and returns nil if that has lasted until its timeout.
// Unless listed is nil, the watch starts with a list, which is gathered there. Errors before its end are not reported.
func (f *follower[T]) watch(ctx context.Context, version string, listed map[types.NamespacedName]T) error {
	// The jitter keeps kinds and replicas from renewing together.
	timeout := wait.Jitter(watchTimeout, 1.0/3).Truncate(time.Second)
	if f.stalled {
		timeout = watchTimeoutAfterStall
	}
	// Just before it ends a watch the server sends a bookmark, so the next can start from there however quiet the kind is.
	options := meta.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(timeout.Seconds()))}
	if listed != nil {
		options.SendInitialEvents, options.ResourceVersionMatch = new(true), meta.ResourceVersionMatchNotOlderThan
		options.TimeoutSeconds = new(int64(listingTimeout.Seconds()))
	}
	watchdog := newWatchdog(ctx, respondTimeout)
	defer watchdog.release()
	source, err := f.client.watch(watchdog, f.Resource, options)
	if err != nil {
		if listed == nil {
			return f.fail(ctx, "watch", err)
		}
		return err
	}
	defer source.Stop()

	s := stream{events: source.ResultChan(), watchdog: watchdog, lastEvent: time.Now()}
	if listed != nil {
		if err := f.receiveList(&s, listed); err != nil {
			return err
		}
	}
	return f.receiveChanges(ctx, &s, timeout, listed != nil)
}

// stream is an open watch.
type stream struct {
	events    <-chan watch.Event
	watchdog  *watchdog
	lastEvent time.Time
}

func (f *follower[T]) receiveList(s *stream, listed map[types.NamespacedName]T) error {
	for {
		var event watch.Event
		select {
		case <-time.After(respondTimeout):
			return f.giveUp(s)
		case event = <-s.events:
		}
		object, err := f.objectOf(event)
		if err != nil {
			return err
		}
		s.lastEvent = time.Now()
		switch key := (types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}); {
		case event.Type == watch.Deleted:
			delete(listed, key)
		case event.Type != watch.Bookmark:
			listed[key] = f.store.Parse(object)
		case object.GetAnnotations()[meta.InitialEventsAnnotationKey] == "true":
			f.replace(slices.Collect(maps.Values(listed)), object.GetResourceVersion())
			return nil
		}
	}
}

// receiveChanges ends the watch itself if the server has not been told of the timeout.
func (f *follower[T]) receiveChanges(ctx context.Context, s *stream, timeout time.Duration, endsIt bool) error {
	opened, dueAt, proven := s.lastEvent, time.Now().Add(timeout), time.After(provenAfter)
	if f.broken {
		// A restore interrupts watches, and the sooner the check follows, the fewer new writes there are to hide it.
		f.history.checkAt = opened
	} else {
		f.up()
	}
	for hasEvent := false; ; {
		// Events that are still arriving after the timeout are a backlog, not a stall.
		silence := max(time.Until(dueAt), time.Until(s.lastEvent)) + stallGrace
		if endsIt {
			silence = time.Until(dueAt)
		}
		select {
		case <-proven:
			if !f.stalled {
				f.up()
			}
		case <-time.After(max(time.Until(f.history.checkAt), f.retryAfter.left())):
			f.history.startCheck(ctx, f.client, f.Resource)
		case result := <-f.history.checked:
			if f.history.needsList(result, f.observer) {
				f.version = ""
				f.down(time.Now())
				return errMustList
			}
		case <-time.After(silence):
			if !endsIt {
				return f.giveUp(s)
			}
			return f.renew()
		case event := <-s.events:
			object, err := f.objectOf(event)
			if err == nil {
				err = f.apply(ctx, event.Type, object)
			}
			switch interrupted := errors.Is(err, errInterrupted); {
			case err == nil:
				s.lastEvent, hasEvent = time.Now(), true
				f.up()
				continue
			case interrupted && time.Until(dueAt) <= timeout/4: // the server's clock started a little before ours
				return f.renew()
			case interrupted && !hasEvent && time.Since(opened) < provenAfter:
				err = errEmptyWatch
			case !interrupted && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err):
				return f.fail(ctx, "watch", err)
			}
			f.down(time.Now())
			return err
		}
	}
}

// objectOf fails for an error, and for the zero event of a watch that has ended.
func (f *follower[T]) objectOf(event watch.Event) (meta.Object, error) {
	if object, isObject := event.Object.(meta.Object); isObject && event.Type != watch.Error {
		return object, nil
	}
	err := apierrors.FromObject(event.Object)
	// client-go makes such an error of a connection's end, as when another kind's stall has closed the one that they share.
	if event.Type != watch.Error || apierrors.HasStatusCause(err, "ClientWatchDecoding") {
		return nil, errInterrupted
	}
	if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
		f.retryAfter.set(seconds)
	}
	return nil, err
}

func (f *follower[T]) apply(ctx context.Context, change watch.EventType, object meta.Object) error {
	if err := f.history.advance(ctx, f.client, f.Resource, parseVersion(object.GetResourceVersion())); err != nil {
		f.version = ""
		return err
	}
	if change == watch.Deleted {
		f.store.Delete(object)
	} else if change != watch.Bookmark {
		f.store.Put(object)
	}
	f.version = object.GetResourceVersion()
	return nil
}

func (f *follower[T]) renew() error {
	f.up()
	f.outage.Store(&outage{since: time.Now(), grace: renewalTakes})
	return nil
}

func (f *follower[T]) giveUp(s *stream) error {
	s.watchdog.abandon()
	f.down(s.lastEvent)
	f.stalled = true
	f.observer.Stalled(time.Since(s.lastEvent))
	return errInterrupted
}

package kubewatch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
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
	// A quiet watch and a stalled one look the same, until the API server ends the first on time. So each is
	// asked to end soon. Replicas begin to watch together, and the wider range for a first watch parts them.
	minFirstWatch, minRenewedWatch, maxWatch = 5 * time.Second, 15 * time.Second, 20 * time.Second
	// watchTimeoutAfterStall is shorter, since it is not yet known whether watches work again.
	watchTimeoutAfterStall = 3 * time.Second
	// stallGrace is how long a watch may be silent after its timeout.
	stallGrace = 5 * time.Second
	// provenAfter is how long a quiet watch must last to end an outage. A refusal comes at once.
	provenAfter = time.Second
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
func (r *Reflector[T]) keepWatching(ctx context.Context) error {
	var delay time.Duration
	for empty := 0; r.pause(ctx, wait.Jitter(delay, retryJitter)) == nil; {
		err := r.watch(ctx)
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

func (r *Reflector[T]) nextTimeout() time.Duration {
	if r.stalled {
		return watchTimeoutAfterStall
	}
	least := minFirstWatch
	if o := r.outage.Load(); o != nil && o.isRenewal {
		least = minRenewedWatch
	}
	return (least + rand.N(maxWatch-least)).Truncate(time.Second)
}

// watch applies the events of one watch, and returns nil if that has lasted until its timeout.
func (r *Reflector[T]) watch(ctx context.Context) error {
	timeout, watchdog := r.nextTimeout(), newWatchdog(ctx, respondTimeout)
	defer watchdog.release()
	source, err := r.client.watch(watchdog, r.options.Resource, meta.ListOptions{ResourceVersion: r.version}, timeout)
	if err != nil {
		return r.fail(ctx, "watch", err)
	}
	defer source.Stop()

	opened, proven := time.Now(), time.After(provenAfter)
	lastEvent, dueAt := opened, opened.Add(timeout)
	if r.broken {
		// A restore interrupts watches, and the sooner the check follows, the fewer new writes there are to hide it.
		r.history.confirmedAt, r.history.checkAt = opened, opened
	} else {
		r.up()
	}
	for hasEvent := false; ; {
		select {
		case <-proven:
			if !r.stalled {
				r.up()
			}
		case <-time.After(max(time.Until(r.history.checkAt), r.retryAfter.left())):
			r.startCheck(ctx)
		case result := <-r.history.checked:
			if r.needsList(result) {
				r.version = ""
				r.down(time.Now())
				return errMustList
			}
		// Events that are still arriving after the timeout are a backlog, not a stall.
		case <-time.After(max(time.Until(dueAt), time.Until(lastEvent)) + stallGrace):
			return r.giveUp(watchdog, lastEvent)
		case event := <-source.ResultChan():
			object, err := r.objectOf(event)
			if err == nil {
				err = r.apply(ctx, event.Type, object)
			}
			switch interrupted := errors.Is(err, errInterrupted); {
			case err == nil:
				lastEvent, hasEvent = time.Now(), true
				r.up()
				continue
			case interrupted && time.Until(dueAt) <= timeout/4: // the server's clock started a little before ours
				r.up()
				r.outage.Store(&outage{since: time.Now(), isRenewal: true})
				return nil
			case interrupted && !hasEvent && time.Since(opened) < provenAfter:
				err = errEmptyWatch
			case !interrupted && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err):
				return r.fail(ctx, "watch", err)
			}
			r.down(time.Now())
			return err
		}
	}
}

// streamList takes a list from the start of a watch, which it then ends, since that has been given a long time.
func (r *Reflector[T]) streamList(ctx context.Context) error {
	const timeout = 10 * time.Minute // a list may be of any size
	began, watchdog := time.Now(), newWatchdog(ctx, respondTimeout)
	defer watchdog.release()
	options := meta.ListOptions{ResourceVersion: r.version, ResourceVersionMatch: meta.ResourceVersionMatchNotOlderThan, SendInitialEvents: new(true)}
	source, err := r.client.watch(watchdog, r.options.Resource, options, timeout)
	if err != nil {
		return err
	}
	defer source.Stop()

	listed := map[types.NamespacedName]T{}
	for {
		var event watch.Event
		select {
		case <-time.After(respondTimeout):
			return r.giveUp(watchdog, time.Now().Add(-respondTimeout))
		case event = <-source.ResultChan():
		}
		object, err := r.objectOf(event)
		if err != nil {
			return err
		}
		switch key := (types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}); {
		case event.Type == watch.Deleted:
			delete(listed, key)
		case event.Type != watch.Bookmark:
			listed[key] = r.store.Parse(object)
		case object.GetAnnotations()[meta.InitialEventsAnnotationKey] == "true":
			r.replace(slices.Collect(maps.Values(listed)), object.GetResourceVersion(), began)
			return nil
		}
	}
}

// objectOf fails for an error, and for the zero event of a watch that has ended.
func (r *Reflector[T]) objectOf(event watch.Event) (meta.Object, error) {
	if object, isObject := event.Object.(meta.Object); isObject && event.Type != watch.Error {
		return object, nil
	}
	err := apierrors.FromObject(event.Object)
	// client-go makes such an error of a connection's end, as when another kind's stall has closed the one that they share.
	if event.Type != watch.Error || apierrors.HasStatusCause(err, "ClientWatchDecoding") {
		return nil, errInterrupted
	}
	if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
		r.retryAfter.set(seconds)
	}
	return nil, err
}

func (r *Reflector[T]) apply(ctx context.Context, change watch.EventType, object meta.Object) error {
	if err := r.advanceHistory(ctx, change, parseVersion(object.GetResourceVersion())); err != nil {
		r.version = ""
		return err
	}
	if change == watch.Deleted {
		r.store.Delete(object)
	} else if change != watch.Bookmark {
		r.store.Put(object)
	}
	r.version = object.GetResourceVersion()
	return nil
}

func (r *Reflector[T]) giveUp(watchdog *watchdog, lastEvent time.Time) error {
	watchdog.abandon()
	r.down(lastEvent)
	r.stalled = true
	r.observer.Stalled(time.Since(lastEvent))
	return errInterrupted
}

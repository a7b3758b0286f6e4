// Package kubewatch keeps a store equal to one list of Kubernetes objects, using only list and watch.
//
// It does what a DNS server needs, and client-go's reflector does not. A list never holds many
// whole objects at once. A watch that stalls or breaks is resumed without a new list. A restored
// etcd is noticed. The store's owner is told whenever changes are not arriving.
package kubewatch

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Options say what a Reflector follows, and how.
type Options struct {
	Resource Resource
	// Locate, if set, finds the resource anew before each list, since an upgrade may change a CRD's versions.
	Locate func(context.Context) (schema.GroupVersionResource, error)

	// StartFromCache takes the first list from the API server's cache, which works while etcd
	// is down, but may lack recent objects. Later lists are never older than what has been seen.
	StartFromCache bool
	// StreamLists asks for each list as the start of a watch, where the API server can do that.
	StreamLists bool
	// ListTimeout is for each page of a list. Zero means a little over the API server's own limit.
	ListTimeout time.Duration
}

// Store is what a Reflector writes to, with no queue or cache between. Objects have the type of Resource.Item.
type Store[T any] interface {
	// Parse returns what is kept of a listed object. Only that is held until the list is whole.
	Parse(meta.Object) T
	// Replace is given a whole list.
	Replace([]T)
	// Put and Delete are given the changes that follow it.
	Put(meta.Object)
	Delete(meta.Object)
}

// Observer hears how a Reflector is doing. Its methods are called one at a time, and must not block.
type Observer interface {
	// Failed is called for each list or watch that fails. The Reflector keeps trying.
	Failed(verb string, err error)
	// Stalled is called when a watch is given up, after silence for that long.
	Stalled(silence time.Duration)
	// Watching is called when changes arrive, after a time in which they did not.
	Watching(after time.Duration)
	// RolledBack is called when the API server turns out to be behind what it has sent.
	RolledBack(Rollback)
}

// renewalTakes is how long the gap between a watch's timeout and the next watch may be without counting as an outage.
const renewalTakes = time.Second

// Reflector follows one list.
type Reflector struct {
	run    func(context.Context)
	outage atomic.Pointer[outage]
}

// outage is a time without a whole list and a working watch.
type outage struct {
	since time.Time
	grace time.Duration
}

// New returns a Reflector that fills the store. It contacts nothing until it runs.
func New[T any](client *Client, options Options, store Store[T], observer Observer) *Reflector {
	r := new(Reflector)
	r.run = (&follower[T]{Options: options, client: client, store: store, observer: observer, outage: &r.outage}).run
	r.outage.Store(&outage{since: time.Now()})
	return r
}

// Run follows the list until ctx ends.
func (r *Reflector) Run(ctx context.Context) { r.run(ctx) }

// DownFor returns how long changes have not been arriving, which is 0 while they are.
func (r *Reflector) DownFor() time.Duration {
	if o := r.outage.Load(); o != nil && time.Since(o.since) >= o.grace {
		return time.Since(o.since)
	}
	return 0
}

// follower is a Reflector at work. One goroutine uses it.
type follower[T any] struct {
	Options
	client     *Client
	store      Store[T]
	observer   Observer
	outage     *atomic.Pointer[outage]
	retryAfter retryAfter

	// version is where the next watch starts. It is empty before the first list, and if the next must be of the current state.
	version  string
	history  history
	listedAt time.Time
	// broken is set from a failure until a watch has proved to work, since an API server refuses
	// one by opening it and sending an error. After a stall, even one that stays open proves nothing.
	broken, stalled bool
	unreachable     bool
}

func (f *follower[T]) run(ctx context.Context) {
	ctx = context.WithValue(ctx, retryAfterKey{}, &f.retryAfter)
	var retry backoff
	for delay := time.Duration(0); f.pause(ctx, delay) == nil; {
		started := time.Now()
		f.unreachable = false
		err := f.list(ctx)
		if err == nil {
			err = f.keepWatching(ctx)
		}
		last := attempt{took: time.Since(started), err: err, unreachable: f.unreachable}
		if !f.listedAt.Before(started) {
			last.listed, last.watched = true, time.Since(f.listedAt)
		}
		if delay = wait.Jitter(retry.after(last), retryJitter); errors.Is(err, errMustList) {
			delay = 0
		}
	}
}

// pause waits for the delay, or for longer if the API server has asked for that. It fails only when ctx ends.
func (f *follower[T]) pause(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(max(delay, f.retryAfter.left())):
	}
	return ctx.Err()
}

// list fills the store. If the list is streamed, it returns only when that watch has ended.
func (f *follower[T]) list(ctx context.Context) error {
	if f.Locate != nil {
		located, err := f.Locate(ctx)
		if err != nil {
			return f.fail(ctx, "list", err)
		}
		f.Resource.GroupVersionResource = located
	}
	oldest := ""
	if f.StartFromCache && f.listedAt.IsZero() {
		oldest = "0" // however old the cache is
	}

	if f.StreamLists {
		before := f.listedAt
		switch err := f.watch(ctx, cmp.Or(oldest, f.version), map[types.NamespacedName]T{}); {
		case f.listedAt != before && (err == nil || canResume(err)):
			return nil
		case f.listedAt != before:
			return err
		case apierrors.IsTooManyRequests(err):
			return f.fail(ctx, "watch", err)
		}
		// A plain list shows whether anything is wrong.
		if err := f.pause(ctx, 0); err != nil {
			return err
		}
	}

	var parsed []T
	version, err := f.client.list(ctx, f.Resource, oldest, f.ListTimeout, func(object runtime.Object) error {
		parsed = append(parsed, f.store.Parse(object.(meta.Object)))
		return nil
	})
	if err != nil {
		return f.fail(ctx, "list", err)
	}
	f.replace(parsed, version)
	return nil
}

func (f *follower[T]) replace(parsed []T, version string) {
	f.store.Replace(parsed)
	f.version, f.listedAt, f.broken, f.stalled = version, time.Now(), false, false
	f.history.restartAt(parseVersion(version), f.observer)
}

func (f *follower[T]) fail(ctx context.Context, verb string, err error) error {
	if ctx.Err() == nil {
		f.unreachable = f.unreachable || isUnreachable(err)
		f.down(time.Now())
		f.observer.Failed(verb, err)
	}
	return err
}

func (f *follower[T]) down(since time.Time) {
	if earlier := f.outage.Load(); earlier != nil {
		since = earlier.since
	}
	f.outage.Store(&outage{since: since})
	f.broken = true
}

func (f *follower[T]) up() {
	if ended := f.outage.Swap(nil); ended != nil {
		f.observer.Watching(time.Since(ended.since))
	}
	f.broken, f.stalled = false, false
}

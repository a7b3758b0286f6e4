// Package kubewatch keeps a store equal to one list of Kubernetes objects, using only list and watch.
//
// It does what a DNS server needs, and client-go's reflector does not. A list never holds many
// whole objects at once. A watch that stalls or breaks is resumed without a new list. A restored
// etcd is noticed. The store's owner is told whenever changes are not arriving.
package kubewatch

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Options say what a Reflector follows, and how.
type Options struct {
	Resource Resource
	// Locate, if set, finds the resource anew before each list, since an upgrade may change a CRD's versions.
	Locate func(context.Context) (schema.GroupVersionResource, error)

	// StartFromCache takes lists from the API server's cache, which spares etcd and works while that is down.
	// The first may lack recent objects. Later ones are never older than what has been seen.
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

// Reflector follows one list. Only DownFor may be called while it runs.
type Reflector[T any] struct {
	options  Options
	client   *Client
	store    Store[T]
	observer Observer

	outage     atomic.Pointer[outage]
	backoff    backoff
	retryAfter retryAfter
	// version is where the next watch starts, and the oldest that the next list may be. If it is empty, that must be of the current state.
	version  string
	history  history
	listedAt time.Time
	listTook time.Duration
	// broken is set from a failure until a watch has proved to work, since an API server refuses
	// one by opening it and sending an error. After a stall, even one that stays open proves nothing.
	broken, stalled bool
}

// outage is a time without a whole list and a working watch.
type outage struct {
	since time.Time
	// isRenewal is set between a watch's timeout and the next watch.
	isRenewal bool
}

// New returns a Reflector that fills the store. It contacts nothing until it runs.
func New[T any](client *Client, options Options, store Store[T], observer Observer) *Reflector[T] {
	r := &Reflector[T]{options: options, client: client, store: store, observer: observer, version: anyVersion}
	r.outage.Store(&outage{since: time.Now()})
	return r
}

// DownFor returns how long changes have not been arriving, which is 0 while they are.
func (r *Reflector[T]) DownFor() time.Duration {
	if o := r.outage.Load(); o != nil && (!o.isRenewal || time.Since(o.since) >= renewalTakes) {
		return time.Since(o.since)
	}
	return 0
}

// Run follows the list until ctx ends.
func (r *Reflector[T]) Run(ctx context.Context) {
	ctx = context.WithValue(ctx, retryAfterKey{}, &r.retryAfter)
	r.backoff.awayAt = time.Now()
	for delay := time.Duration(0); r.pause(ctx, delay) == nil; {
		started := time.Now()
		err := r.list(ctx)
		if err == nil {
			err = r.keepWatching(ctx)
		}
		if delay = wait.Jitter(r.backoff.after(started, r.listedAt, err), retryJitter); errors.Is(err, errMustList) {
			delay = 0
		}
		if !r.listedAt.Before(started) {
			// What makes one replica list again makes all. The longer their lists took, the further apart the next begin.
			delay += rand.N(min(r.listTook, slowRetry) + 1)
		}
	}
}

// pause waits for the delay, or for longer if the API server has asked for that. It fails only when ctx ends.
func (r *Reflector[T]) pause(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(max(delay, r.retryAfter.left())):
	}
	return ctx.Err()
}

// list fills the store.
func (r *Reflector[T]) list(ctx context.Context) error {
	if r.options.Locate != nil {
		located, err := r.options.Locate(ctx)
		if err != nil {
			return r.fail(ctx, "list", err)
		}
		r.options.Resource.GroupVersionResource = located
	}
	if !r.options.StartFromCache {
		r.version = ""
	}

	if r.options.StreamLists {
		switch err := r.streamList(ctx); {
		case err == nil:
			return nil
		case apierrors.IsTooManyRequests(err):
			return r.fail(ctx, "watch", err)
		}
		// A plain list shows whether anything is wrong.
		if err := r.pause(ctx, 0); err != nil {
			return err
		}
	}

	var parsed []T
	began := time.Now()
	version, err := r.client.list(ctx, r.options.Resource, r.version, r.options.ListTimeout, func(object runtime.Object) error {
		parsed = append(parsed, r.store.Parse(object.(meta.Object)))
		return nil
	})
	if apierrors.IsTimeout(err) && r.version != anyVersion {
		r.version = "" // the cache has not got that far, and after a restore of etcd it may never
	}
	if err != nil {
		return r.fail(ctx, "list", err)
	}
	r.replace(parsed, version, began)
	return nil
}

func (r *Reflector[T]) replace(parsed []T, version string, began time.Time) {
	r.store.Replace(parsed)
	r.version, r.listedAt, r.listTook = version, time.Now(), time.Since(began)
	r.broken, r.stalled = false, false
	r.restartHistory(parseVersion(version))
}

func (r *Reflector[T]) fail(ctx context.Context, verb string, err error) error {
	if isUnreachable(err) {
		r.backoff.awayAt = time.Now()
	}
	if ctx.Err() == nil {
		r.down(time.Now())
		r.observer.Failed(verb, err)
	}
	return err
}

func (r *Reflector[T]) down(since time.Time) {
	if earlier := r.outage.Load(); earlier != nil {
		since = earlier.since
	}
	r.outage.Store(&outage{since: since})
	r.broken = true
}

func (r *Reflector[T]) up() {
	if ended := r.outage.Swap(nil); ended != nil {
		r.observer.Watching(time.Since(ended.since))
	}
	r.broken, r.stalled = false, false
}

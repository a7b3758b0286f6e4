// Package kubewatch keeps a store equal to one list of Kubernetes objects, using only list and watch.
//
// It wraps client-go's reflector, and adds what a DNS server needs of it. A list never holds many
// whole objects at once. A watch that stalls or breaks is resumed without a new list. A restored
// etcd is noticed. The store's owner is told whenever changes are not arriving.
package kubewatch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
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

// Observer hears how a Reflector is doing. Its methods must not block. Only RolledBack may be called during another.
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

// Reflector follows one list.
type Reflector struct {
	client   *Client
	options  Options
	store    reflectorStore
	observer Observer

	// resource is Options.Resource as it was last located.
	resource   atomic.Pointer[Resource]
	health     *health
	version    *version
	retryAfter retryAfter
	hasListed  atomic.Bool

	// These are for the attempt under way.
	listedAt    atomic.Pointer[time.Time]
	unreachable atomic.Bool
	// emptyWatches counts the watches in a row that have ended at once, with no event.
	emptyWatches atomic.Int32
}

// New returns a Reflector that fills the store. It contacts nothing until it runs.
func New[T any](client *Client, options Options, store Store[T], observer Observer) *Reflector {
	r := &Reflector{client: client, options: options, observer: observer, health: newHealth(observer), version: newVersion(observer)}
	r.store = storeAdapter[T]{store, r}
	r.resource.Store(&options.Resource)
	return r
}

// DownFor returns how long changes have not been arriving, which is 0 while they are.
func (r *Reflector) DownFor() time.Duration { return r.health.downFor() }

// Run follows the list until ctx ends.
func (r *Reflector) Run(ctx context.Context) {
	ctx = context.WithValue(ctx, retryAfterKey{}, &r.retryAfter)
	for {
		current, err := r.runUntilRollback(ctx)
		if err != nil {
			return
		}
		r.version.reset(current)
	}
}

// runUntilRollback returns the version that the API server has gone back to. It fails only when ctx ends.
func (r *Reflector) runUntilRollback(ctx context.Context) (current uint64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	following.Go(func() { r.follow(ctx) })
	return r.awaitRollback(ctx)
}

// follow lists and watches until ctx ends. It starts with no memory of a version.
func (r *Reflector) follow(ctx context.Context) {
	logger := klog.FromContext(ctx)
	source := listWatch{streams: r.options.StreamLists, ListWatch: &cache.ListWatch{
		// The reflector offers a list a context that never ends, so it gets ours.
		ListWithContextFunc:  func(context.Context, meta.ListOptions) (runtime.Object, error) { return r.list(ctx) },
		WatchFuncWithContext: r.watch,
	}}
	reflector := cache.NewReflectorWithOptions(source, r.options.Resource.Item, r.store, cache.ReflectorOptions{
		Name: r.options.Resource.String(), Logger: &logger,
		// This spaces the attempts to resume a watch.
		Backoff: &wait.Backoff{Duration: firstRetry, Factor: 2, Steps: 8, Cap: quickRetry, Jitter: retryJitter},
	})

	var retry backoff
	for {
		started := time.Now()
		err := r.locate(ctx)
		if err == nil {
			err = reflector.ListAndWatchWithContext(ctx)
		}
		last := attempt{took: time.Since(started), err: err, unreachable: r.unreachable.Swap(false)}
		if at := r.listedAt.Swap(nil); at != nil {
			last.listed, last.watched = true, time.Since(*at)
		}
		if sleep(ctx, wait.Jitter(retry.after(last), retryJitter)) != nil {
			return
		}
	}
}

type listWatch struct {
	*cache.ListWatch
	streams bool
}

// IsWatchListSemanticsUnSupported is how client-go asks whether it may stream a list.
func (l listWatch) IsWatchListSemanticsUnSupported() bool { return !l.streams }

func (r *Reflector) locate(ctx context.Context) (err error) {
	if r.options.Locate == nil {
		return nil
	}
	if err := r.retryAfter.wait(ctx); err != nil {
		return err
	}
	resource := r.options.Resource
	if resource.GroupVersionResource, err = r.options.Locate(ctx); err != nil {
		r.failed(ctx, "list", err)
		return err
	}
	r.resource.Store(&resource)
	return nil
}

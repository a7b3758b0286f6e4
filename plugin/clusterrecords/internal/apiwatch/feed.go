package apiwatch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// feed keeps one kind in the index equal to the API server's.
type feed struct {
	client *client
	store  *store
	health *health
	stop   context.CancelFunc

	// These are for the attempt under way.
	listedAt    atomic.Pointer[time.Time]
	unreachable atomic.Bool
}

func startFeed(ctx context.Context, x *index.Index, client *client) *feed {
	ctx, stop := context.WithCancel(ctx)
	f := &feed{client: client, health: newHealth(client.resource), stop: stop}
	f.store = &store{index: x, kind: client.kind, stopped: ctx.Done(), replaced: func() {
		f.listedAt.Store(new(time.Now()))
		f.health.listed()
	}}
	go f.run(ctx)
	return f
}

func (f *feed) run(ctx context.Context) {
	logger := klog.FromContext(ctx)
	reflector := cache.NewReflectorWithOptions(
		&cache.ListWatch{
			// The reflector offers a list a context that never ends, so it gets ours.
			ListWithContextFunc:  func(context.Context, meta.ListOptions) (runtime.Object, error) { return f.list(ctx) },
			WatchFuncWithContext: f.watch,
		},
		f.client.example, f.store,
		cache.ReflectorOptions{
			Name: f.client.String(), Logger: &logger,
			// The reflector itself retries a refused connection, and resumes with no new list.
			Backoff: &wait.Backoff{Duration: firstRetry, Factor: 2, Steps: 8, Cap: quickRetry, Jitter: retryJitter},
		})

	var retry backoff
	for {
		started := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		last := attempt{took: time.Since(started), err: err, unreachable: f.unreachable.Swap(false)}
		if at := f.listedAt.Swap(nil); at != nil {
			last.listed, last.watched = true, time.Since(*at)
		}
		delay := retry.after(last)
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(delay, retryJitter)):
		}
	}
}

// list hands the reflector slim objects, so that a relist never holds more than a page of whole ones.
func (f *feed) list(ctx context.Context) (runtime.Object, error) {
	list := new(metainternal.List)
	var err error
	list.ResourceVersion, err = f.client.list(ctx, func(object runtime.Object) error {
		item, err := f.store.listed(object)
		list.Items = append(list.Items, item)
		return err
	})
	if err != nil {
		f.failed(ctx, "list", err)
		return nil, err
	}
	return list, nil
}

func (f *feed) watch(ctx context.Context, options meta.ListOptions) (watch.Interface, error) {
	timing := f.client.timing
	w := &timedWatch{
		dog: newWatchdog(ctx, timing.connect, timing.respond), health: f.health, timing: timing,
		// The jitter keeps kinds and replicas from renewing together.
		term:        wait.Jitter(timing.term, 1.0/3).Truncate(time.Second),
		streamsList: ptr.Deref(options.SendInitialEvents, false),
	}
	if f.health.inDoubt() {
		w.term = timing.probation
	}
	if !w.streamsList {
		// Just before it ends a watch the server sends a bookmark, so the next can start from there however quiet the kind is.
		options.TimeoutSeconds = new(int64(w.term.Seconds()))
	}

	var err error
	if w.source, err = f.client.watch(w.dog, options); err != nil {
		w.dog.release()
		// When a streamed list is declined, the plain list that follows shows whether anything is wrong.
		var refusal apierrors.APIStatus
		if !w.streamsList || !errors.As(err, &refusal) || apierrors.IsTooManyRequests(err) {
			f.failed(ctx, "watch", err)
		}
		return nil, err
	}
	f.health.watching(w.streamsList)
	w.start()
	return w, nil
}

func (f *feed) failed(ctx context.Context, verb string, err error) {
	if isUnreachable(err) {
		f.unreachable.Store(true)
	}
	f.health.failed(ctx, verb, err)
}

package apiwatch

import (
	"context"
	"errors"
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

const (
	firstRetry = 200 * time.Millisecond
	// unreachableRetry is short, since failing to connect costs the server nothing
	// and every second of waiting after its return is a second of stale answers.
	unreachableRetry = 2 * time.Second
	// refusedRetry is long, since each attempt at a server that answers may cost it a full list.
	refusedRetry = 30 * time.Second
	// stableAfter is how long an attempt must last for the back-off to start over.
	stableAfter = 30 * time.Second
	retryJitter = 0.5
)

// feed keeps one kind in the index equal to the API server's.
type feed struct {
	client *client
	store  *store
	health *health
	stop   context.CancelFunc
}

func startFeed(ctx context.Context, x *index.Index, client *client) *feed {
	ctx, stop := context.WithCancel(ctx)
	health := newHealth(client.resource)
	f := &feed{client: client, health: health, stop: stop, store: &store{
		index: x, kind: client.kind, stopped: ctx.Done(), replaced: health.listed,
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
			Backoff: &wait.Backoff{Duration: firstRetry, Factor: 2, Steps: 8, Cap: unreachableRetry, Jitter: retryJitter},
		})

	for delay := firstRetry; ; {
		started := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		var refusal apierrors.APIStatus
		switch {
		case time.Since(started) > stableAfter:
			delay = firstRetry
		case err == nil || errors.As(err, &refusal):
			delay = min(2*delay, refusedRetry)
		default:
			delay = min(2*delay, unreachableRetry)
		}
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
		item, err := f.store.slim(object)
		list.Items = append(list.Items, item)
		return err
	})
	if err != nil {
		f.health.failed(ctx, "list", err)
		return nil, err
	}
	return list, nil
}

func (f *feed) watch(ctx context.Context, options meta.ListOptions) (watch.Interface, error) {
	streamsList := ptr.Deref(options.SendInitialEvents, false)
	w, err := f.client.watch(ctx, options)
	if err != nil {
		// When a streamed list is declined, the plain list that follows shows whether anything is wrong.
		var refusal apierrors.APIStatus
		if !streamsList || !errors.As(err, &refusal) || apierrors.IsTooManyRequests(err) {
			f.health.failed(ctx, "watch", err)
		}
		return nil, err
	}
	f.health.watching(streamsList)
	return &observedWatch{Interface: w, ended: f.health.watchEnded}, nil
}

// observedWatch tells when the reflector is done with a watch, for whatever reason.
type observedWatch struct {
	watch.Interface
	ended func()
}

func (w *observedWatch) Stop() {
	w.Interface.Stop()
	w.ended()
}

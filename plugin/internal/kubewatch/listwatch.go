package kubewatch

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// anyVersion lets an API server answer from its cache, however old that is.
const anyVersion = "0"

func (r *Reflector) mayListFromCache() bool { return r.options.StartFromCache && !r.hasListed.Load() }

// list hands the reflector objects that are already parsed.
func (r *Reflector) list(ctx context.Context) (runtime.Object, error) {
	if err := r.retryAfter.wait(ctx); err != nil {
		return nil, err
	}
	request := listRequest{resource: r.resource.Load(), timeout: r.options.ListTimeout}
	if r.mayListFromCache() {
		request.version = anyVersion
	}
	list := new(metainternal.List)
	var err error
	list.ResourceVersion, err = r.client.list(ctx, request, func(object runtime.Object) error {
		item, err := r.store.parse(object)
		list.Items = append(list.Items, item)
		return err
	})
	if err != nil {
		r.failed(ctx, "list", err)
		return nil, err
	}
	return list, nil
}

// listed is called once the store has a whole list.
func (r *Reflector) listed(resourceVersion string) {
	r.hasListed.Store(true)
	r.listedAt.Store(new(time.Now()))
	r.version.reset(parseVersion(resourceVersion))
	r.health.listed()
}

func (r *Reflector) watch(ctx context.Context, options meta.ListOptions) (watch.Interface, error) {
	if err := r.retryAfter.wait(ctx); err != nil {
		return nil, err
	}
	streamsList := ptr.Deref(options.SendInitialEvents, false)
	w := newTimedWatch(ctx, r, streamsList)
	if !streamsList {
		// Just before it ends a watch the server sends a bookmark, so the next can start from there however quiet the kind is.
		options.TimeoutSeconds = new(int64(w.timeout.Seconds()))
	} else if r.mayListFromCache() {
		options.ResourceVersion = anyVersion
	}

	source, err := r.client.watch(w.watchdog, r.resource.Load(), options)
	if err != nil {
		w.watchdog.release()
		return nil, r.watchFailed(ctx, err, streamsList)
	}
	r.health.watching(streamsList)
	r.version.watching()
	w.start(ctx, source)
	return w, nil
}

// errResume is the kind of error after which the reflector tries the same watch again, and lists nothing.
var errResume = apierrors.NewTooManyRequests("the API server cannot be reached", 0)

// watchFailed returns the error that the reflector is to see.
func (r *Reflector) watchFailed(ctx context.Context, err error, streamsList bool) error {
	var refusal apierrors.APIStatus
	if streamsList && errors.As(err, &refusal) && !apierrors.IsTooManyRequests(err) {
		// The plain list that follows shows whether anything is wrong.
		return err
	}
	r.failed(ctx, "watch", err)
	if streamsList {
		return err
	}
	r.version.interrupted()
	if isUnreachable(err) {
		return errResume
	}
	return err
}

func (r *Reflector) failed(ctx context.Context, verb string, err error) {
	if ctx.Err() != nil {
		return
	}
	if isUnreachable(err) {
		r.unreachable.Store(true)
	}
	r.health.failed(verb, err)
}

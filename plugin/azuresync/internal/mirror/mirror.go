// Package mirror keeps a parsed copy of one list of Kubernetes objects, and says how far it can be trusted.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/go-logr/logr/funcr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

const (
	// RequestTimeout is for any request but a watch.
	RequestTimeout = 20 * time.Second

	firstRetry = 200 * time.Millisecond
	// lastRetry bounds how late a server, a CRD or a Secret that has come is noticed.
	lastRetry = 5 * time.Second
	// forbiddenRetry is longer, since each refusal lands in an audit log.
	forbiddenRetry = 30 * time.Second
)

var log = clog.NewWithPlugin("azuresync")

// Quiet returns a context in which client-go logs only at CoreDNS's debug level.
func Quiet(ctx context.Context) context.Context {
	return klog.NewContext(ctx, funcr.New(func(_, line string) { log.Debug(line) }, funcr.Options{}))
}

// Key is an object's namespace and name.
type Key = plan.ClusterKey

// KeyOf returns an object's key.
func KeyOf(object meta.Object) Key {
	return Key{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// State is a Mirror at one moment. Nothing in it may be changed.
type State[T any] struct {
	Items map[Key]*T
	// Synced says that Items has been a whole list. Until then, nothing follows from an absence.
	Synced bool
	// Err is why changes are not arriving, if they are not.
	Err error
}

// Mirror holds what parse makes of each object.
type Mirror[T any] struct {
	parse   func(*unstructured.Unstructured) *T
	changed func()

	mu    sync.Mutex // guards state
	state State[T]
}

// New returns an empty Mirror. parse returns nil for an object of no interest. changed is
// called when the State has changed, which it has not if parse made the same of an update.
func New[T any](parse func(*unstructured.Unstructured) *T, changed func()) *Mirror[T] {
	return &Mirror[T]{parse: parse, changed: changed, state: State[T]{Items: map[Key]*T{}}}
}

// State returns the present state.
func (m *Mirror[T]) State() State[T] {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.state
	state.Items = maps.Clone(state.Items)
	return state
}

func (m *Mirror[T]) update(change func(*State[T]) (changed bool)) {
	m.mu.Lock()
	changed := change(&m.state)
	m.mu.Unlock()
	if changed {
		m.changed()
	}
}

// Fail records why changes are not arriving, or with nil that they are.
func (m *Mirror[T]) Fail(err error) {
	err = Steady(err)
	m.update(func(s *State[T]) bool {
		changed := fmt.Sprint(s.Err) != fmt.Sprint(err)
		if changed {
			s.Err = err
		}
		return changed
	})
}

// Steady returns an error whose text is the same for each attempt that fails for the same cause.
func Steady(err error) error {
	if transport, ok := errors.AsType[*url.Error](err); ok {
		err = transport.Err
	}
	if err == nil || errtext.Stable(err.Error()) == err.Error() {
		return err
	}
	return errors.New(errtext.Stable(err.Error()))
}

// Follow lists and watches until that fails or ctx ends.
func (m *Mirror[T]) Follow(ctx context.Context, client dynamic.ResourceInterface, selector string) error {
	note := func(err error) {
		if ctx.Err() == nil {
			m.Fail(err)
		}
	}
	source := &cache.ListWatch{
		ListWithContextFunc: func(_ context.Context, options meta.ListOptions) (runtime.Object, error) {
			// With a version, a server that lags could omit an object, which would read as a deletion.
			options.ResourceVersion, options.ResourceVersionMatch, options.LabelSelector = "", "", selector
			ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
			defer cancel()
			list, err := client.List(ctx, options)
			if err != nil && !apierrors.IsResourceExpired(err) {
				note(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options meta.ListOptions) (watch.Interface, error) {
			options.LabelSelector = selector
			w, err := client.Watch(ctx, options)
			// client-go turns a dropped connection into a watch that is already over.
			if _, streaming := w.(*watch.StreamWatcher); streaming || err != nil && !apierrors.IsResourceExpired(err) {
				note(err)
			}
			return w, err
		},
	}
	logger := klog.FromContext(ctx)
	return cache.NewReflectorWithOptions(plainLists{source}, &unstructured.Unstructured{}, store[T]{m}, cache.ReflectorOptions{
		Logger:  &logger,
		Backoff: &wait.Backoff{Duration: firstRetry, Factor: 2, Steps: 8, Cap: lastRetry},
	}).ListAndWatchWithContext(ctx)
}

// plainLists declines streamed lists. These lists are small, and a stream has no timeout.
type plainLists struct{ *cache.ListWatch }

func (plainLists) IsWatchListSemanticsUnSupported() bool { return true }

// Retry repeats an attempt, with a growing pause, until ctx ends.
func Retry(ctx context.Context, attempt func() error) {
	for delay := firstRetry; ; {
		started := time.Now()
		switch err := attempt(); {
		case time.Since(started) > forbiddenRetry:
			delay = firstRetry
		case apierrors.IsForbidden(err):
			delay = min(2*delay, forbiddenRetry)
		default:
			delay = min(2*delay, lastRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(delay, 0.2)):
		}
	}
}

// store is what a reflector writes to. It hands over only objects of the type that it was given.
type store[T any] struct{ *Mirror[T] }

func (s store[T]) Add(object any) error { return s.Update(object) }

func (s store[T]) Update(object any) error {
	u := object.(*unstructured.Unstructured)
	s.put(KeyOf(u), s.parse(u))
	return nil
}

func (s store[T]) Delete(object any) error {
	s.put(KeyOf(object.(*unstructured.Unstructured)), nil)
	return nil
}

func (s store[T]) put(key Key, item *T) {
	s.update(func(state *State[T]) bool {
		if reflect.DeepEqual(state.Items[key], item) {
			return false
		}
		if state.Items[key] = item; item == nil {
			delete(state.Items, key)
		}
		return true
	})
}

func (s store[T]) Replace(objects []any, _ string) error {
	items := make(map[Key]*T, len(objects))
	for _, object := range objects {
		u := object.(*unstructured.Unstructured)
		if item := s.parse(u); item != nil {
			items[KeyOf(u)] = item
		}
	}
	s.update(func(state *State[T]) bool {
		state.Items, state.Synced = items, true
		return true
	})
	return nil
}

func (store[T]) Resync() error { return nil }

// Package mirror keeps a parsed copy of one list of Kubernetes objects, and says how far it can be trusted.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
)

// Key is an object's namespace and name.
type Key = types.NamespacedName

// KeyOf returns an object's key.
func KeyOf(o meta.Object) Key { return Key{Namespace: o.GetNamespace(), Name: o.GetName()} }

// State is a Mirror at one moment. Nothing in it may be changed.
// An item keeps its address for as long as it stays the same, also through a new list.
type State[T any] struct {
	Items map[Key]*T
	// Revisions tell which items changed last: the greater, the later.
	Revisions map[Key]uint64
	// Synced says that Items has been a whole list. Until then, nothing follows from an absence.
	Synced bool
	// Err is why changes are not arriving, if they are not.
	Err error
}

// Tried reports whether the list has been read, or has failed to be.
func (s State[T]) Tried() bool { return s.Synced || s.Err != nil }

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
	return &Mirror[T]{parse: parse, changed: changed, state: State[T]{Items: map[Key]*T{}, Revisions: map[Key]uint64{}}}
}

// State returns the present state.
func (m *Mirror[T]) State() State[T] {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.state
	state.Items, state.Revisions = maps.Clone(state.Items), maps.Clone(state.Revisions)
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
	err = errtext.StableError(err)
	m.update(func(s *State[T]) bool {
		changed := fmt.Sprint(s.Err) != fmt.Sprint(err)
		if changed {
			s.Err = err
		}
		return changed
	})
}

// store is the Mirror as a kubewatch.Store and a kubewatch.Observer.
type store[T any] struct {
	*Mirror[T]
	source Source
}

// entry is a parsed object. Its item is nil if the object is of no interest.
type entry[T any] struct {
	key      Key
	item     *T
	revision uint64
}

func (s store[T]) Parse(whole meta.Object) entry[T] {
	revision, _ := strconv.ParseUint(whole.GetResourceVersion(), 10, 64) // it only sets an order of work
	return entry[T]{KeyOf(whole), s.parse(whole.(*unstructured.Unstructured)), revision}
}

func (s store[T]) Put(whole meta.Object)    { s.update(s.Parse(whole).putIn) }
func (s store[T]) Delete(whole meta.Object) { s.update(entry[T]{key: KeyOf(whole)}.putIn) }

func (e entry[T]) putIn(state *State[T]) (changed bool) {
	switch {
	case reflect.DeepEqual(state.Items[e.key], e.item):
		return false
	case e.item == nil:
		delete(state.Items, e.key)
		delete(state.Revisions, e.key)
	default:
		state.Items[e.key], state.Revisions[e.key] = e.item, e.revision
	}
	return true
}

func (s store[T]) Replace(entries []entry[T]) {
	s.update(func(state *State[T]) bool {
		before := state.Items
		state.Items, state.Revisions, state.Synced = map[Key]*T{}, map[Key]uint64{}, true
		for _, e := range entries {
			if reflect.DeepEqual(before[e.key], e.item) {
				e.item = before[e.key]
			}
			e.putIn(state)
		}
		return true
	})
}

func (s store[T]) Failed(_ string, err error) {
	// History expires in the normal course of things, and a list follows at once.
	if !apierrors.IsResourceExpired(err) {
		s.Fail(err)
	}
}

func (s store[T]) Stalled(time.Duration)  { s.Fail(errors.New("the watch has stalled")) }
func (s store[T]) Watching(time.Duration) { s.Fail(nil) }

func (s store[T]) RolledBack(rollback kubewatch.Rollback) {
	rollbackCount.WithLabelValues(s.source.Kind).Inc()
	log.Warningf("Listing %s in %s again: %s", s.source.Kind, s.source.Cluster, rollback)
}

// RequestTimeout is for any request but a watch.
const RequestTimeout = 20 * time.Second

var (
	log = clog.NewWithPlugin("azuresync")

	rollbackCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "apiserver_rollbacks_total",
		Help: "Times that a kind was listed again because its version went backwards, as after a restore of etcd.",
	}, []string{"kind"})
)

// NewClient returns a client for Follow. It contacts nothing.
func NewClient(config *rest.Config, httpClient *http.Client) (*kubewatch.Client, error) {
	return kubewatch.NewClient(dynamic.ConfigFor(config), httpClient, kubewatch.Limits{QPS: config.QPS, Burst: config.Burst})
}

// Source is a list that a Mirror can follow.
type Source struct {
	Client *kubewatch.Client
	// Options need no types in their Resource, and no timeout.
	kubewatch.Options
	// Kind and Cluster name the list in the log, and Kind also in a metric.
	Kind, Cluster string
}

// Follow lists and watches until ctx ends.
func (m *Mirror[T]) Follow(ctx context.Context, source Source) {
	options := source.Options
	options.Resource.Item, options.Resource.List = &unstructured.Unstructured{}, &unstructured.UnstructuredList{}
	options.ListTimeout = RequestTimeout
	rollbackCount.WithLabelValues(source.Kind) // at 0 from the start, so that increase() sees the first
	kubewatch.New(source.Client, options, store[T]{m, source}, store[T]{m, source}).Run(kubeclient.Quiet(ctx, log))
}

// Retry repeats an attempt until it is done or ctx ends. The pause doubles up to longest, since a whole fleet may be failing alike.
func Retry(ctx context.Context, longest time.Duration, attempt func() (done bool)) {
	backoff := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: longest}
	_ = backoff.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) { return attempt(), nil }) // the caller sees the end of ctx
}

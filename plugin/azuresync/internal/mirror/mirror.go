// Package mirror keeps a parsed copy of one list of Kubernetes objects, and says how far it can be trusted.
package mirror

import (
	"fmt"
	"maps"
	"reflect"
	"sync"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/object"
	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

// State is a Mirror at one moment. Nothing in it may be changed.
// An item keeps its address for as long as it stays the same, also through a new list.
type State[T any] struct {
	Items map[object.Key]*T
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
	return &Mirror[T]{parse: parse, changed: changed, state: State[T]{Items: map[object.Key]*T{}}}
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
	err = errtext.StableError(err)
	m.update(func(s *State[T]) bool {
		changed := fmt.Sprint(s.Err) != fmt.Sprint(err)
		if changed {
			s.Err = err
		}
		return changed
	})
}

// store is the Mirror as a kubewatch.Store.
type store[T any] struct{ *Mirror[T] }

// entry is a parsed object. Its item is nil if the object is of no interest.
type entry[T any] struct {
	key  object.Key
	item *T
}

func (s store[T]) Parse(whole meta.Object) entry[T] {
	return entry[T]{object.KeyOf(whole), s.parse(whole.(*unstructured.Unstructured))}
}

func (s store[T]) Put(whole meta.Object)    { s.put(s.Parse(whole)) }
func (s store[T]) Delete(whole meta.Object) { s.put(entry[T]{key: object.KeyOf(whole)}) }

func (s store[T]) put(e entry[T]) {
	s.update(func(state *State[T]) bool {
		switch {
		case e.isIn(state):
			return false
		case e.item == nil:
			delete(state.Items, e.key)
		default:
			state.Items[e.key] = e.item
		}
		return true
	})
}

func (s store[T]) Replace(entries []entry[T]) {
	s.update(func(state *State[T]) bool {
		items := make(map[object.Key]*T, len(entries))
		for _, e := range entries {
			if e.isIn(state) {
				e.item = state.Items[e.key]
			}
			if e.item != nil {
				items[e.key] = e.item
			}
		}
		state.Items, state.Synced = items, true
		return true
	})
}

func (e entry[T]) isIn(state *State[T]) bool { return reflect.DeepEqual(state.Items[e.key], e.item) }

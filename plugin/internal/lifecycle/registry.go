package lifecycle

import (
	"container/list"
	"context"
	"sync"
)

// Registry holds what a plugin runs, across server blocks and reloads. A key says what a value depends on,
// so a stanza that finds a value under its own key can share it, or take over what it has learnt.
// The zero Registry is empty and ready for use.
type Registry[K comparable, V any] struct {
	mu sync.Mutex // guards the fields below, and the entries
	// These lists hold entries, oldest first.
	all   list.List
	byKey map[K]*list.List
}

type entry[K comparable, V any] struct {
	value V
	inAll *list.Element
	inKey map[K]*list.Element

	holders int
	stop    func()
}

// Add lets others find a value, under each of the keys, until remove is called.
func (r *Registry[K, V]) Add(value V, keys ...K) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	release := r.hold(r.insert(value, keys...))
	return func() { release() }
}

// Share returns the value that runs under the key. If there is none, it starts run for fresh, and returns that.
// The last holder to call release ends run's context, waits for it to return, and is told so.
// The Registry is locked meanwhile, so two values never run under one key.
func (r *Registry[K, V]) Share(key K, fresh V, run func(V, context.Context)) (value V, release func() (stopped bool)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.newest(key, func(V) bool { return true })
	if e == nil {
		e = r.insert(fresh, key)
		e.stop = Go(func(ctx context.Context) { run(fresh, ctx) })
	}
	return e.value, r.hold(e)
}

// Find returns the newest value under the key.
func (r *Registry[K, V]) Find(key K) (value V, found bool) {
	return r.FindFunc(key, func(V) bool { return true })
}

// FindFunc returns the newest value under the key that accept agrees to. accept must not use the Registry.
func (r *Registry[K, V]) FindFunc(key K, accept func(V) bool) (value V, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.newest(key, accept); e != nil {
		return e.value, true
	}
	return value, false
}

// All returns the values, oldest first. During a reload that is two Corefiles' worth.
func (r *Registry[K, V]) All() []V {
	r.mu.Lock()
	defer r.mu.Unlock()
	values := make([]V, 0, r.all.Len())
	for at := r.all.Front(); at != nil; at = at.Next() {
		values = append(values, at.Value.(*entry[K, V]).value)
	}
	return values
}

func (r *Registry[K, V]) newest(key K, accept func(V) bool) *entry[K, V] {
	entries := r.byKey[key]
	if entries == nil {
		return nil
	}
	for at := entries.Back(); at != nil; at = at.Prev() {
		if e := at.Value.(*entry[K, V]); accept(e.value) {
			return e
		}
	}
	return nil
}

// hold counts one more holder. Only the first call of release has an effect.
func (r *Registry[K, V]) hold(e *entry[K, V]) (release func() (stopped bool)) {
	e.holders++
	return sync.OnceValue(func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		e.holders--
		if e.holders > 0 {
			return false
		}
		r.delete(e)
		e.stop()
		return true
	})
}

func (r *Registry[K, V]) insert(value V, keys ...K) *entry[K, V] {
	if r.byKey == nil {
		r.byKey = map[K]*list.List{}
	}
	e := &entry[K, V]{value: value, inKey: map[K]*list.Element{}, stop: func() {}}
	e.inAll = r.all.PushBack(e)
	for _, key := range keys {
		if r.byKey[key] == nil {
			r.byKey[key] = list.New()
		}
		if isRepeat := e.inKey[key] != nil; !isRepeat {
			e.inKey[key] = r.byKey[key].PushBack(e)
		}
	}
	return e
}

func (r *Registry[K, V]) delete(e *entry[K, V]) {
	r.all.Remove(e.inAll)
	for key, element := range e.inKey {
		r.byKey[key].Remove(element)
		if r.byKey[key].Len() == 0 {
			delete(r.byKey, key)
		}
	}
}

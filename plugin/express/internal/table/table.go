// Package table keeps values under the keys that repeat, in bounded memory.
package table

import (
	"maps"
	"sync"
	"sync/atomic"
)

// slotOverhead is what the map spends on an entry, with its spare room.
const slotOverhead = 48

// Table never pushes a value out for another. When it is full a newcomer is refused, until
// Sweep has removed what is no longer used. So no stream of new keys harms those that repeat.
type Table[V any] struct {
	budget int
	seen   *recentKeys

	mu      sync.RWMutex // guards the fields below
	entries map[string]*entry[V]
	size    int
}

type entry[V any] struct {
	value V
	size  int32
	// used is set by Get, and cleared by Sweep.
	used atomic.Bool
}

// New returns a Table whose keys and values take at most budget bytes.
func New[V any](budget int) *Table[V] {
	return &Table[V]{budget: budget, seen: newRecentKeys(), entries: map[string]*entry[V]{}}
}

// Get returns the value under the key, or nil. The value must not be changed.
func (t *Table[V]) Get(key []byte) *V {
	t.mu.RLock()
	e := t.entries[string(key)]
	t.mu.RUnlock()
	if e == nil {
		return nil
	}
	// Reading first spares the other cores a write to memory that they share.
	if !e.used.Load() {
		e.used.Store(true)
	}
	return &e.value
}

// Repeats notes a key that has no value, and reports whether it has come lately too. Only then is a value worth making.
func (t *Table[V]) Repeats(key []byte) bool { return t.seen.add(key) }

// Put stores a value of that many bytes in place of the key's old one, if there is room.
func (t *Table[V]) Put(key string, value V, size int) {
	e := &entry[V]{value: value, size: int32(size + len(key) + slotOverhead)}
	e.used.Store(true)

	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.entries[key]; old != nil {
		t.size -= int(old.size)
		delete(t.entries, key)
	}
	if t.size+int(e.size) <= t.budget {
		t.entries[key] = e
		t.size += int(e.size)
	}
}

// Sweep removes the values that have not been used since the last Sweep.
func (t *Table[V]) Sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.entries, func(_ string, e *entry[V]) bool {
		if e.used.Swap(false) {
			return false
		}
		t.size -= int(e.size)
		return true
	})
}

// Usage returns the number of values, and the bytes that count against the budget.
func (t *Table[V]) Usage() (values, bytes int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.entries), t.size
}

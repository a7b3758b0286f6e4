// Package table keeps values under the keys that repeat, in bounded memory.
package table

import (
	"sync"
	"sync/atomic"
)

// slotOverhead is what the map spends on an entry, with its spare room.
const slotOverhead = 48

// evictionSample is how many values a full Table looks at to make room for one.
const evictionSample = 8

// Table pushes out only values that have never been used. If it finds none, a newcomer is refused
// until Sweep has made room. So no stream of new keys harms those that repeat.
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
	// use is raised by Get, and lowered by Sweep.
	use atomic.Uint32
}

// These are the values of an entry's use.
const (
	unusedSinceSweep = iota
	neverUsed
	usedSinceSweep
)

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
	if e.use.Load() != usedSinceSweep {
		e.use.Store(usedSinceSweep)
	}
	return &e.value
}

// Repeats notes a key that has no value, and reports whether it has come lately too. Only then is a value worth making.
func (t *Table[V]) Repeats(key []byte) bool { return t.seen.add(key) }

// Put stores a value of that many bytes in place of the key's old one, if there is room.
func (t *Table[V]) Put(key string, value V, size int) {
	e := &entry[V]{value: value, size: int32(size + len(key) + slotOverhead)}
	e.use.Store(neverUsed)

	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.entries[key]; old != nil {
		e.use.Store(old.use.Load())
		t.remove(key, old)
	}
	if t.makeRoom(int(e.size)) {
		t.entries[key] = e
		t.size += int(e.size)
	}
}

// makeRoom reports whether so many more bytes fit. Ranging over a map starts at a random place.
func (t *Table[V]) makeRoom(size int) bool {
	looked := 0
	for key, e := range t.entries {
		if looked++; t.size+size <= t.budget || looked > evictionSample {
			break
		}
		if e.use.Load() == neverUsed {
			t.remove(key, e)
		}
	}
	return t.size+size <= t.budget
}

func (t *Table[V]) remove(key string, e *entry[V]) {
	delete(t.entries, key)
	t.size -= int(e.size)
}

// Sweep removes the values that have not been used since the last Sweep.
func (t *Table[V]) Sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, e := range t.entries {
		if e.use.Swap(unusedSinceSweep) == unusedSinceSweep {
			t.remove(key, e)
		}
	}
}

// Usage returns the number of values, and the bytes that count against the budget.
func (t *Table[V]) Usage() (values, bytes int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.entries), t.size
}

// Package table keeps values under the keys that repeat, in bounded memory.
package table

import (
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"
	"unsafe"

	"github.com/maypok86/otter/v2"
)

const (
	// slotOverhead is what otter spends on an entry.
	slotOverhead = 80
	// noteEvery so many uses of a value, otter is told of one. That ranks the values as well, for a part of the work.
	noteEvery = 16
)

// Sized is a value that knows how many bytes it takes.
type Sized interface{ Size() int }

// Table keeps the values that are used most often, and of late, when it is full.
type Table[V Sized] struct {
	seen   *recentKeys
	values *otter.Cache[string, V]
}

// New returns a Table whose keys and values take at most budget bytes.
func New[V Sized](budget uint64) *Table[V] {
	return &Table[V]{seen: newRecentKeys(), values: otter.Must(&otter.Options[string, V]{
		MaximumWeight: budget,
		Weigher:       func(key string, value V) uint32 { return uint32(len(key) + value.Size() + slotOverhead) },
		// A goroutine for the upkeep would cost more than that does.
		Executor: func(upkeep func()) { upkeep() },
	})}
}

// Get returns the value under the key, which must not be changed.
func (t *Table[V]) Get(key []byte) (value V, found bool) {
	if rand.Uint32()%noteEvery == 0 {
		return t.values.GetIfPresent(asString(key))
	}
	entry, found := t.values.GetEntryQuietly(asString(key))
	return entry.Value, found
}

// Repeats notes a key that has no value, and reports whether it has come lately too. Only then is a value worth making.
func (t *Table[V]) Repeats(key []byte) bool { return t.seen.add(key) }

// Put stores a value in place of the key's old one, unless all others are more useful.
// It takes the key's bytes over.
func (t *Table[V]) Put(key []byte, value V) {
	// An update would keep the old key, and all that is allocated with it. How often the key has come is not forgotten.
	t.values.Invalidate(asString(key))
	t.values.Set(asString(key), value)
}

func asString(key []byte) string { return unsafe.String(unsafe.SliceData(key), len(key)) }

// Usage returns the number of values, and the bytes that count against the budget.
func (t *Table[V]) Usage() (values int, bytes uint64) {
	t.values.CleanUp()
	return t.values.EstimatedSize(), t.values.WeightedSize()
}

// With these, under 1 in 100 new keys is taken for one that has come before.
const (
	recentWords = 1 << 15
	// recentSpan is how many new keys are noted before all are forgotten. It is more than a Table holds.
	recentSpan = 100_000
)

// recentKeys is a Bloom filter. A key's bits are all in one word, so that it costs one access to memory.
type recentKeys struct {
	seed  maphash.Seed
	added atomic.Uint32
	words [recentWords]atomic.Uint64
}

func newRecentKeys() *recentKeys { return &recentKeys{seed: maphash.MakeSeed()} }

// add reports whether the key seems to have been added before.
func (r *recentKeys) add(key []byte) bool {
	hash := maphash.Bytes(r.seed, key)
	bits := uint64(1)<<(hash>>58) | 1<<(hash>>52&63) | 1<<(hash>>46&63)
	if before := r.words[hash%recentWords].Or(bits); before&bits == bits {
		return true
	}
	if r.added.Add(1)%recentSpan == 0 {
		for i := range r.words {
			r.words[i].Store(0)
		}
	}
	return false
}

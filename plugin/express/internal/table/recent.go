package table

import (
	"hash/maphash"
	"sync/atomic"
)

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

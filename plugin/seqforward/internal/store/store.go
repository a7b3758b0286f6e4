// Package store keeps the last good reply to each question, packed, in bounded memory.
package store

import (
	"math"
	"sync"
	"unique"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/maypok86/otter/v2"
)

// Key is a question, and who may share the reply to it.
type Key struct {
	Scope unique.Handle[string]
	// Query is the Key of an exchange.Query.
	Query string
}

// entryOverhead is what an Entry and its place in a table take, besides the key and the packet.
const entryOverhead = 320

func sizeOf(key Key, e *Entry) int { return entryOverhead + len(key.Query) + cap(e.packed) }

// Store has half its room for questions that have come once, and half for those that have repeated.
// So no stream of new names can push out one that repeats, even if that is not asked meanwhile. A single
// table by frequency would let it, since express spares the store nearly all questions for a hot name.
type Store struct {
	repeated *otter.Cache[Key, *Entry]

	mu sync.Mutex // guards the fields below, and orders the writes to repeated
	// once holds the newest.
	once               *simplelru.LRU[Key, *Entry]
	onceSize, onceRoom int
}

// New returns a Store that takes at most size bytes.
func New(size int) *Store {
	once, _ := simplelru.NewLRU[Key, *Entry](math.MaxInt, nil) // only a size below 1 is an error
	return &Store{once: once, onceRoom: size / 2, repeated: otter.Must(&otter.Options[Key, *Entry]{
		MaximumWeight: uint64(size / 2),
		Weigher:       func(key Key, e *Entry) uint32 { return uint32(sizeOf(key, e)) },
		// A write makes room at once, so that large replies cannot outrun the eviction.
		Executor:         func(evict func()) { evict() },
		OnAtomicDeletion: func(event otter.DeletionEvent[Key, *Entry]) { event.Value.onRemoved(event.WasEvicted()) },
	})}
}

// Get returns the entry for a client's question, or nil. If repeats agrees, that counts as a repeat.
func (s *Store) Get(key Key, repeats func(*Entry) bool) *Entry {
	if e, found := s.repeated.GetIfPresent(key); found {
		return e
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.peek(key)
	if e != nil && repeats(e) && s.takeFromOnce(key) != nil {
		s.repeated.Set(key, e)
	}
	return e
}

// Peek returns the entry, or nil, and does not count as a use.
func (s *Store) Peek(key Key) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peek(key)
}

func (s *Store) peek(key Key) *Entry {
	if e, found := s.once.Peek(key); found {
		return e
	}
	found, _ := s.repeated.GetEntryQuietly(key)
	return found.Value
}

// Put stores an entry in place of the key's old one.
func (s *Store) Put(key Key, e *Entry) {
	e.onStored()
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, found := s.repeated.GetEntryQuietly(key); found {
		s.repeated.Set(key, e)
		return
	}
	if old := s.takeFromOnce(key); old != nil {
		old.onRemoved(false)
	}
	s.once.Add(key, e)
	for s.onceSize += sizeOf(key, e); s.onceSize > s.onceRoom; {
		oldKey, old, _ := s.once.RemoveOldest()
		s.onceSize -= sizeOf(oldKey, old)
		old.onRemoved(true)
	}
}

// Remove drops the key's entry, if it has one.
func (s *Store) Remove(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.repeated.Invalidate(key)
	if old := s.takeFromOnce(key); old != nil {
		old.onRemoved(false)
	}
}

func (s *Store) takeFromOnce(key Key) *Entry {
	e, found := s.once.Peek(key)
	if found {
		s.once.Remove(key)
		s.onceSize -= sizeOf(key, e)
	}
	return e
}

// Size returns the bytes in use.
func (s *Store) Size() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.onceSize + int(s.repeated.WeightedSize())
}

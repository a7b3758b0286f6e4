// Package store keeps the last good reply to each question, packed, in bounded memory.
package store

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/prometheus/client_golang/prometheus"
)

// entryOverhead is what an Entry and its place in the table take, besides the key and the packet.
const entryOverhead = 280

// Store has half its room for questions that have come once, and half for those that have repeated.
// So no stream of new names can push out one that repeats, even if that is not asked meanwhile. A single
// table by frequency would let it, since express spares the store nearly all questions for a hot name.
type Store struct {
	repeated *otter.Cache[string, *Entry]

	mu   sync.Mutex // guards once, and orders the writes to the others
	once ring
	// meters are by MeterID. They are read without the lock, since a read of repeated can evict too.
	meters atomic.Pointer[[]Meter]

	flushedAt atomic.Pointer[time.Time]
}

// Meter is the metrics of one kind of entry.
type Meter struct {
	Entries   prometheus.Gauge
	Evictions prometheus.Counter
}

// MeterID stands for a Meter in an Entry. The zero MeterID counts nothing.
type MeterID uint32

// New returns a Store that takes at most size bytes.
func New(size int) *Store {
	s := new(Store)
	s.meters.Store(&[]Meter{{}})
	s.once = newRing(size/2, s.onRemoved)
	s.repeated = otter.Must(&otter.Options[string, *Entry]{
		MaximumWeight: uint64(size / 2),
		Weigher:       func(key string, e *Entry) uint32 { return uint32(entryOverhead + len(key) + cap(e.packed)) },
		// A write makes room at once, so that large replies cannot outrun the eviction.
		Executor: func(evict func()) { evict() },
		OnAtomicDeletion: func(event otter.DeletionEvent[string, *Entry]) {
			event.Value.Stamp.Store(1)
			s.onRemoved(event.Value.Meter, event.WasEvicted())
		},
	})
	return s
}

// Get returns the entry for a client's question, or nil. If repeats agrees, that counts as a repeat.
func (s *Store) Get(key string, repeats func(*Entry) bool) *Entry {
	if e, found := s.repeated.GetIfPresent(key); found {
		return e
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.peek(key)
	if e != nil && e.Stamp == nil && repeats(e) {
		s.once.remove(key)
		s.setRepeated(key, e)
	}
	return e
}

// Peek returns the entry, or nil, and does not count as a use.
func (s *Store) Peek(key string) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peek(key)
}

func (s *Store) peek(key string) *Entry {
	if found, ok := s.repeated.GetEntryQuietly(key); ok {
		return found.Value
	}
	return s.once.get(key)
}

// Put stores an entry, which nobody else has yet, in place of the key's old one.
func (s *Store) Put(key string, e *Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, found := s.repeated.GetEntryQuietly(key); found {
		s.setRepeated(key, e)
	} else if s.once.put(key, e) {
		s.onStored(e.Meter)
	}
}

func (s *Store) setRepeated(key string, e *Entry) {
	e.Stamp = new(atomic.Uint64)
	s.onStored(e.Meter)
	s.repeated.Set(key, e)
}

// Remove drops the key's entry, if it has one.
func (s *Store) Remove(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.repeated.Invalidate(key)
	s.once.remove(key)
}

// Flush drops the entries that match, and returns how many there were. It holds the lock for one entry at a time.
func (s *Store) Flush(matches func(key string, e *Entry) bool) (removed int) {
	s.flushedAt.Store(new(time.Now()))
	s.mu.Lock()
	keys := slices.AppendSeq(s.once.keys(), s.repeated.Keys())
	s.mu.Unlock()
	for _, key := range keys {
		if e := s.Peek(key); e != nil && matches(key, e) {
			s.Remove(key)
			removed++
		}
	}
	return removed
}

// WasFlushedSince reports whether an exchange that began then may bring back what a flush has dropped.
func (s *Store) WasFlushedSince(began time.Time) bool {
	at := s.flushedAt.Load()
	return at != nil && at.After(began)
}

// Size returns the bytes in use.
func (s *Store) Size() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.once.size() + int(s.repeated.WeightedSize())
}

// MeterID returns the same for the same series, so reloads add none.
func (s *Store) MeterID(m Meter) MeterID {
	s.mu.Lock()
	defer s.mu.Unlock()
	meters := *s.meters.Load()
	if known := slices.Index(meters, m); known >= 0 {
		return MeterID(known)
	}
	s.meters.Store(new(append(meters, m)))
	return MeterID(len(meters))
}

func (s *Store) onStored(id MeterID) {
	if id != 0 {
		(*s.meters.Load())[id].Entries.Inc()
	}
}

func (s *Store) onRemoved(id MeterID, wasEvicted bool) {
	if id == 0 {
		return
	}
	meter := (*s.meters.Load())[id]
	if meter.Entries.Dec(); wasEvicted {
		meter.Evictions.Inc()
	}
}

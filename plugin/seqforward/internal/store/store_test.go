package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

func always(*Entry) bool { return true }

func keyOf(format string, i int) string {
	return exchange.MustQuery(fmt.Sprintf(format, i), dns.TypeA, true).Key()
}

// entryOf returns a maker of entries with so many addresses.
func entryOf(t *testing.T, addresses int) func() *Entry {
	reply := new(dns.Msg).SetQuestion("a.test.", dns.TypeA)
	reply.Answer, reply.Compress = slices.Repeat([]dns.RR{test.A("a.test. 30 A 10.0.0.1")}, addresses), true
	packet, err := reply.Pack()
	if err != nil {
		t.Fatal(err)
	}
	reply.Answer = reply.Answer[:1]
	return func() *Entry {
		e, _ := NewEntry(reply, slices.Clone(packet), OriginOf("upstream"), time.Now())
		return e
	}
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestNamesThatComeOnceNeverPushOutThoseThatRepeat(t *testing.T) {
	const size = 4 << 20
	for _, addresses := range []int{1, 75, 4000} {
		s, small, flood := New(size), entryOf(t, 1), entryOf(t, addresses)
		for i := range 1000 {
			s.Put(keyOf("hot%d.test.", i), small())
			s.Get(keyOf("hot%d.test.", i), always)
		}
		count := 5 * size / (100 + len(flood().packed))
		for i := range count {
			s.Put(keyOf("once%d.test.", i), flood())
		}
		for i := range 1000 {
			if s.Peek(keyOf("hot%d.test.", i)) == nil {
				t.Fatalf("replies with %d addresses pushed out a name that repeats", addresses)
			}
		}
		if s.Peek(keyOf("once%d.test.", count-1)) == nil || s.Peek(keyOf("once%d.test.", 0)) != nil {
			t.Error("of the names that came once, want the newest and not the oldest")
		}
	}
}

func TestTheBoundIsInRealBytes(t *testing.T) {
	const size = 8 << 20
	for _, addresses := range []int{1, 75, 4000} {
		entry, before := entryOf(t, addresses), heapInUse()
		s := New(size)
		for i := range 4 * size / (100 + len(entry().packed)) {
			if s.Put(keyOf("n%d.test.", i), entry()); i%2 == 0 {
				s.Get(keyOf("n%d.test.", i), always)
			}
		}
		if used := heapInUse() - before; used > size*11/10 || used < size*2/3 || s.Size() > size {
			t.Errorf("with %d addresses the heap grew by %d bytes, and the store counts %d, of %d", addresses, used, s.Size(), size)
		}
	}
}

func TestAnEntryThatLeavesSaysSo(t *testing.T) {
	s, key, entry := New(1<<20), keyOf("n%d.test.", 0), entryOf(t, 1)
	s.Put(key, entry())
	first, second := s.Get(key, always), entry()
	if s.Get(key, always) != first || first.Stamp.Load() != 0 {
		t.Fatal("the entry is gone")
	}
	if s.Put(key, second); s.Peek(key) != second || first.Stamp.Load() == 0 {
		t.Error("the first entry was not replaced")
	}
	if s.Remove(key); s.Peek(key) != nil || second.Stamp.Load() == 0 {
		t.Error("the second entry was not removed")
	}
}

func TestAKeyHasItsLastEntryOrNone(t *testing.T) {
	random, s, last := rand.New(rand.NewPCG(1, 0)), New(64<<10), map[string]*Entry{}
	meter := Meter{Entries: prometheus.NewGauge(prometheus.GaugeOpts{Name: "e"}), Evictions: prometheus.NewCounter(prometheus.CounterOpts{Name: "v"})}
	for step := range 50_000 {
		key := keyOf("n%d.test.", random.IntN(300))
		switch random.IntN(10) {
		case 0:
			s.Remove(key)
			delete(last, key)
		case 1:
			s.Get(key, always)
		default:
			last[key] = &Entry{
				Origin: Origin(random.Uint64()), At: time.Now(), TTL: uint32(step), Kind: exchange.NoData, IsPrivate: step%2 == 0, IsAlias: step%3 == 0,
				Meter: s.MeterID(meter), packed: bytes.Repeat([]byte{byte(step)}, random.IntN(1<<random.IntN(16))),
			}
			s.Put(key, last[key])
		}
		key = keyOf("n%d.test.", random.IntN(300))
		if got, want := s.Peek(key), last[key]; got != nil && (want == nil || !got.At.Equal(want.At) || !bytes.Equal(got.packed, want.packed) ||
			got.Origin != want.Origin || got.TTL != want.TTL || got.Kind != want.Kind || got.IsPrivate != want.IsPrivate || got.IsAlias != want.IsAlias) {
			t.Fatalf("step %d: got %+v, want %+v", step, got, want)
		}
	}

	kept := 0
	for key := range last {
		if s.Peek(key) != nil {
			kept++
		}
	}
	if counted := testutil.ToFloat64(meter.Entries); kept == 0 || counted != float64(kept) || testutil.ToFloat64(meter.Evictions) == 0 {
		t.Errorf("%d entries are kept, and %v counted", kept, counted)
	}
}

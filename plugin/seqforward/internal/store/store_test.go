package store

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"
	"unique"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

func always(*Entry) bool { return true }

func keyOf(format string, i int) Key {
	return Key{Scope: unique.Make("test"), Query: exchange.MustQuery(fmt.Sprintf(format, i), dns.TypeA, true).Key()}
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
		e, _ := NewEntry(reply, slices.Clone(packet), unique.Make("upstream"), time.Now())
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
		count := 5 * size / sizeOf(Key{}, flood())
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
		for i := range 4 * size / sizeOf(Key{}, entry()) {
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
	for _, hasRepeated := range []bool{false, true} {
		s, key, entry := New(1<<20), keyOf("n%d.test.", 0), entryOf(t, 1)
		meter := &Meter{Entries: prometheus.NewGauge(prometheus.GaugeOpts{Name: "e"}), Evictions: prometheus.NewCounter(prometheus.CounterOpts{Name: "v"})}
		first, second := entry(), entry()
		first.Meter, second.Meter = meter, meter
		s.Put(key, first)
		if s.Get(key, func(*Entry) bool { return hasRepeated }) != first || first.Stamp.Load() != 0 {
			t.Fatal("the entry is gone")
		}
		if s.Put(key, second); s.Peek(key) != second || first.Stamp.Load() == 0 || testutil.ToFloat64(meter.Entries) != 1 {
			t.Error("the first entry was not replaced")
		}
		if s.Remove(key); s.Peek(key) != nil || second.Stamp.Load() == 0 || testutil.ToFloat64(meter.Entries) != 0 || s.Size() != 0 {
			t.Error("the second entry was not removed")
		}
	}
}

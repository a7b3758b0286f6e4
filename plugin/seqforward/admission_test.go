package seqforward

import (
	"context"
	"math"
	"net/netip"
	"sync"
	"testing"

	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

func TestDefaultMaxConcurrentFitsTheMemoryLimit(t *testing.T) {
	for limit, want := range map[int64]int{1 << 20: 256, 136 << 20: 1088, 1 << 30: 4096, math.MaxInt64: 4096} {
		if got := maxConcurrentFor(limit); got != want {
			t.Errorf("%d bytes: got %d, want %d", limit, got, want)
		}
	}
}

type refusals []string

func (r *refusals) ForwardRefused(source netip.Addr, name string) {
	*r = append(*r, source.String()+" "+name)
}

func TestOneClientCannotTakeEveryPlace(t *testing.T) {
	u := startUpstream(t, "192.0.2.1")
	h := startHandler(t, ". "+u.addr+"; max_concurrent 1")
	var refused refusals
	from := func(source string) context.Context {
		return context.WithValue(t.Context(), inquiry.Key{}, &inquiry.Inquiry{Source: netip.MustParseAddr(source), Overload: &refused})
	}

	var asking sync.WaitGroup
	asking.Go(func() { h.exchange(from("10.0.0.1"), query("held.test."), false) })
	h.awaitInFlight(t, 1)
	got := h.exchange(from("10.0.0.1"), query("a.test."), false)
	if got.String() != "returned REFUSED" || got.err != nil || len(refused) != 1 || refused[0] != "10.0.0.1 a.test." {
		t.Errorf("the busy client got %s and %v, and express heard of %q", got, got.err, refused)
	}
	if got := h.exchange(from("10.0.0.2"), query("a.test."), false); got.String() != "192.0.2.1 300" {
		t.Errorf("the other client got %s", got)
	}
	u.release()
	asking.Wait()
}

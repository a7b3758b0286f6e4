package fair

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func source(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }

func takeAll(p *Places, from netip.Addr, limit int) (taken int) {
	for p.Take(from, limit) {
		taken++
	}
	return taken
}

func TestOneSourceGetsExactlyTheLimit(t *testing.T) {
	for _, limit := range []int{1, 2, 3, 100, 1000} {
		if got := takeAll(new(Places), source(1), limit); got != limit {
			t.Errorf("got %d places of %d", got, limit)
		}
	}
}

func TestTheHeaviestSourceGivesWay(t *testing.T) {
	const limit = 1000
	var p Places
	flooder := source(0)
	takeAll(&p, flooder, limit)
	for quiet := 1; quiet <= 100; quiet++ {
		if !p.Take(source(quiet), limit) {
			t.Fatalf("quiet source %d got no place", quiet)
		}
	}
	for range 100 {
		p.Release(flooder)
		if p.Take(flooder, limit) {
			t.Fatal("the flooder got a place while the limit was reached")
		}
	}
	p.Release(flooder)
	if !p.Take(flooder, limit) {
		t.Error("the flooder did not get an idle place")
	}
}

func TestSeveralFloodersLeaveRoomAndKeepTheBound(t *testing.T) {
	const limit, flooders = 400, 20
	var p Places
	var held []netip.Addr
	random := rand.New(rand.NewPCG(1, 1))
	for step := range 50_000 {
		if from := source(random.IntN(flooders)); p.Take(from, limit) {
			held = append(held, from)
		}
		if step%4 == 3 {
			p.Release(held[0])
			held = held[1:]
		}
		if !p.Take(source(1000), limit) {
			t.Fatalf("at step %d a quiet source got no place", step)
		}
		if p.Release(source(1000)); len(held) >= Most(limit)+flooders*basicPlaces {
			t.Fatalf("%d places are taken", len(held))
		}
	}
	for _, from := range held {
		p.Release(from)
	}
	if p.taken != 0 || len(p.held) != 0 {
		t.Errorf("%d places and %d sources are left", p.taken, len(p.held))
	}
}

func TestManyLightSourcesKeepTheBound(t *testing.T) {
	const limit = 100
	var p Places
	taken := 0
	for n := range 1000 {
		if p.Take(source(n), limit) {
			taken++
		}
	}
	if taken != Most(limit)+limit {
		t.Errorf("%d places are taken, want %d", taken, Most(limit)+limit)
	}
}

func TestACrowdLeavesRoomHoweverItArrives(t *testing.T) {
	const limit, quiet = 1000, 50
	for _, c := range []struct{ crowd, inARow int }{{10, limit}, {100, 1}, {400, 1}, {400, 8}, {400, limit}, {900, 1}} {
		var p Places
		for n := range 3 * c.crowd * max(c.inARow, 10) {
			p.Take(source(n/c.inARow%c.crowd), limit)
		}
		for n := range 2 * quiet {
			if !p.Take(source(5000+n/2), limit) {
				t.Fatalf("%+v: only %d quiet questions get a place", c, n)
			}
		}
	}
}

func TestOneThatStaysHoldsTheGateOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, began := make(Gate, 1), time.Now()
		gate.Enter()()
		leaveLate := gate.Enter()
		leave := gate.Enter()
		if leaveLate(); time.Since(began) != gateHold || len(gate) != 1 {
			t.Errorf("after %s, %d places are taken", time.Since(began), len(gate))
		}
		leave()
	})
}

// Package fair shares a bounded number of places among the sources of questions.
package fair

import (
	"net/netip"
	"sync"
)

// leastReserve lets a few quiet sources in together, even where the limit is small.
const leastReserve = 16

// Places gives a place to anyone while fewer than the limit are taken, so one source may use them all.
//
// A question that is under way cannot be thrown out. So beyond the limit there is a reserve, of a quarter
// as many again, which a source may enter only while it holds fewer places than are left there. The source
// that holds the most therefore gets no more, and the places that it gives back go to the others first.
//
// The zero Places is ready for use.
type Places struct {
	mu    sync.Mutex // guards the fields below
	taken int
	held  map[netip.Addr]int
}

// Take reports whether the source gets a place. If so, it must call Release.
func (p *Places) Take(source netip.Addr, limit int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.held[source]
	if p.taken >= limit && !mayUseReserve(held, p.taken, limit) {
		return false
	}
	if p.held == nil {
		p.held = map[netip.Addr]int{}
	}
	p.held[source] = held + 1
	p.taken++
	return true
}

func mayUseReserve(held, taken, limit int) bool {
	left := Most(limit) - taken
	holdsUnderHalf := 2*held < limit
	return held < left && holdsUnderHalf
}

// Most returns the limit together with its reserve.
func Most(limit int) int { return limit + max(limit/4, leastReserve) }

// LimitWithin returns a limit whose Most is no more than most, which must be at least 80.
func LimitWithin(most int) int { return most - (most+4)/5 }

// Release gives a place back.
func (p *Places) Release(source netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken--
	if held := p.held[source]; held > 1 {
		p.held[source] = held - 1
	} else {
		delete(p.held, source)
	}
}

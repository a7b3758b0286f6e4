// Package fair shares a bounded number of places among the sources of questions.
package fair

import (
	"net/netip"
	"sync"
	"time"
)

const (
	// leastReserve lets a few quiet sources in together, even where the limit is small.
	leastReserve = 16
	// basicPlaces are for one lookup, which asks for A and AAAA together.
	basicPlaces = 2
)

// Places gives a place to anyone while fewer than the limit are taken, so one source may use them all.
//
// A question that is under way cannot be thrown out. So beyond the limit there is a reserve, of a quarter
// as many again, for the sources that hold less than an equal share. Those that hold the most get no more.
// A crowd that arrives after the limit has been reached can still fill the reserve, since each of them
// starts with nothing. So every source also has its basicPlaces, until as many more are taken as the limit.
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
	if p.taken >= limit && !p.mayUseReserve(held, limit) {
		return false
	}
	if p.held == nil {
		p.held = map[netip.Addr]int{}
	}
	p.held[source] = held + 1
	p.taken++
	return true
}

func (p *Places) mayUseReserve(held, limit int) bool {
	share := (limit + Most(limit)) / 2 / (len(p.held) + 1)
	inReserve := held < min(share, Most(limit)-p.taken)
	isBasic := held < basicPlaces && p.taken < Most(limit)+limit
	return 2*held < limit && (inReserve || isBasic)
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

// Gate lets a few large replies be built or written at a time, in the order in which they were asked for.
type Gate chan struct{}

// gateHold is far longer than a reply takes, unless its client does not read. That one must not hold up the others.
const gateHold = 50 * time.Millisecond

// Enter waits for a place, which is free again when leave is called or after gateHold.
func (g Gate) Enter() (leave func()) {
	g <- struct{}{}
	timer := time.AfterFunc(gateHold, func() { <-g })
	return func() {
		if timer.Stop() {
			<-g
		}
	}
}

package oncall

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// This file keeps a random sample of the last minute's questions. The more there are, the smaller a part is
// kept, so neither the memory nor the work grows with the load, and most questions cost one random number.

const (
	periodLength, periodsKept = 10 * time.Second, 6
	// reservoirSize lets a client with 1% of a minute's questions have about 20 samples.
	reservoirSize = 512

	// Slow is how long a question takes that a person would notice.
	Slow = 100 * time.Millisecond
	// NoReply stands for the rcode of a question that was shed or dropped.
	NoReply = -1
)

// Question is how a client's question went.
type Question struct {
	Client netip.Addr
	Took   time.Duration
	Rcode  int
	Reused bool
}

// IsDenied reports whether the name did not exist.
func (q *Question) IsDenied() bool { return q.Rcode == dns.RcodeNameError }

// HasFailed reports whether the client learnt nothing about the name.
func (q *Question) HasFailed() bool { return q.Rcode != dns.RcodeSuccess && !q.IsDenied() }

// Sample is a question that stands for Weight of them.
type Sample struct {
	Question
	Name   string
	Weight int
	lot    uint32
}

// reservoir has the questions whose random lot has none of the bits of mask. When it is full, mask gets another bit.
type reservoir struct {
	mask    atomic.Uint32
	mu      sync.Mutex // guards samples, and orders the writes to mask
	samples []Sample
}

func (r *reservoir) add(s Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isOut := func(s Sample) bool { return s.lot&r.mask.Load() != 0 }
	for len(r.samples) == reservoirSize {
		r.mask.Store(r.mask.Load()<<1 | 1)
		r.samples = slices.DeleteFunc(r.samples, isOut)
	}
	if !isOut(s) {
		r.samples = append(r.samples, s)
	}
}

func (r *reservoir) appendTo(all []Sample) []Sample {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.samples {
		s.Weight = int(r.mask.Load()) + 1
		all = append(all, s)
	}
	return all
}

// period has a reservoir for each outcome, so that a few failures are seen among very many answers.
type period struct {
	began                          time.Time
	answered, denied, failed, slow reservoir
	stale, shed                    atomic.Int64
}

func (p *period) reservoirFor(q *Question) *reservoir {
	switch {
	case q.Took >= Slow:
		return &p.slow
	case q.Rcode == dns.RcodeSuccess:
		return &p.answered
	case q.IsDenied():
		return &p.denied
	default:
		return &p.failed
	}
}

// periods are the newest first, and nil unless Watch runs.
var periods atomic.Pointer[[]*period]

// Watch has questions counted until ctx ends.
func Watch(ctx context.Context) {
	defer periods.Store(nil)
	var kept []*period
	for ticks := time.Tick(periodLength); ctx.Err() == nil; {
		kept = append([]*period{{began: time.Now()}}, kept[:min(len(kept), periodsKept-1)]...)
		periods.Store(new(kept))
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
}

func currentPeriod() *period {
	if kept := periods.Load(); kept != nil {
		return (*kept)[0]
	}
	return nil
}

// IsWatching reports whether Count has any effect.
func IsWatching() bool { return periods.Load() != nil }

// CountedKey has a value in the context of a question that someone will Count, and so in that of the lookups which it causes.
type CountedKey struct{}

// Count calls name only for a question that it keeps.
func Count(q Question, name func() string) {
	if p := currentPeriod(); p != nil {
		if r, lot := p.reservoirFor(&q), rand.Uint32(); lot&r.mask.Load() == 0 {
			r.add(Sample{Question: q, Name: name(), lot: lot})
		}
	}
}

// CountStale is for an answer that was given after it had expired.
func CountStale() {
	if p := currentPeriod(); p != nil {
		p.stale.Add(1)
	}
}

// CountShed is for questions that were dropped or refused for lack of room.
func CountShed(questions int) {
	if p := currentPeriod(); p != nil {
		p.shed.Add(int64(questions))
	}
}

// Traffic is the questions of some time.
type Traffic struct {
	Span        time.Duration
	Samples     []Sample
	Stale, Shed int
}

// LastMinute returns the periods that are kept, including the one under way.
func LastMinute() (t Traffic) {
	kept := periods.Load()
	if kept == nil {
		return t
	}
	for _, p := range *kept {
		for _, r := range []*reservoir{&p.answered, &p.denied, &p.failed, &p.slow} {
			t.Samples = r.appendTo(t.Samples)
		}
		t.Span, t.Stale, t.Shed = time.Since(p.began), t.Stale+int(p.stale.Load()), t.Shed+int(p.shed.Load())
	}
	return t
}

package inquiry

import (
	"slices"
	"sync/atomic"
	"time"
)

// Basis is the data that a reply was built from. The zero Basis always holds.
type Basis struct {
	// Generation is the version of the data that was read.
	Generation uint64
	// Stamps belong to the entries that were read, absent ones too. Each holds the generation of the entry's
	// last change, and is set before that change shows. Unused ones are nil.
	Stamps [3]*atomic.Uint64
	// Serial returns the present serial of the reply's SOA record, which moves with any change in the zone.
	Serial func() uint32
	// Since and Until are set for a reply from a cache. Its TTLs are those of the moment Since,
	// and lose one with each whole second after it. At Until the reply has expired.
	Since, Until time.Time
	// CountHit, if set, moves the metrics that the plugin would move if it gave the reply again.
	CountHit func()
	// SteadyAnswers is how many records at the start of the answer keep their TTL in spite of Since.
	SteadyAnswers int

	// These come from the other plugins and lookups that the reply rests on.
	reads  []read
	checks []func() bool
	counts []func()
}

// read is a stamp, with the generation at which its entry was read.
type read struct {
	stamp      *atomic.Uint64
	generation uint64
}

// Require adds a condition.
func (b *Basis) Require(holds func() bool) { b.checks = append(b.checks, holds) }

// OnHit adds to what CountHit moves.
func (b *Basis) OnHit(count func()) { b.counts = append(b.counts, count) }

// EndBy brings Until forward, if need be.
func (b *Basis) EndBy(end time.Time) {
	if b.Until.IsZero() || end.Before(b.Until) {
		b.Until = end
	}
}

// RestOn makes b hold only while another does, and count what that counts.
func (b *Basis) RestOn(other *Basis) {
	for _, stamp := range other.Stamps {
		if stamp != nil {
			b.reads = append(b.reads, read{stamp, other.Generation})
		}
	}
	b.reads, b.checks, b.counts = append(b.reads, other.reads...), append(b.checks, other.checks...), append(b.counts, other.counts...)
	if other.CountHit != nil {
		b.OnHit(other.CountHit)
	}
	if !other.Until.IsZero() {
		b.EndBy(other.Until)
	}
}

// Size returns about how many bytes its Condition and its Counter refer to.
func (b *Basis) Size() int { return 32 * (len(b.reads) + 2*len(b.checks) + len(b.counts)) }

// Counter returns a function that moves all the metrics of a hit, or nil.
func (b *Basis) Counter() func() {
	if len(b.counts) == 0 {
		return b.CountHit
	}
	counts := slices.Clone(b.counts)
	if b.CountHit != nil {
		counts = append(counts, b.CountHit)
	}
	return func() {
		for _, count := range counts {
			count()
		}
	}
}

// Holds is that of its Condition.
func (b *Basis) Holds() bool { return new(b.Condition()).Holds() }

// Condition is the part of a Basis that says whether it holds, in little room.
type Condition struct {
	generation uint64
	stamps     [3]*atomic.Uint64
	// also is nil for most replies.
	also func() bool
}

// Condition lets the rest of the Basis go.
func (b *Basis) Condition() Condition {
	c, reads, checks := Condition{generation: b.Generation, stamps: b.Stamps}, b.reads, b.checks
	if len(reads)+len(checks) > 0 {
		c.also = func() bool {
			return !slices.ContainsFunc(reads, func(r read) bool { return r.stamp.Load() > r.generation }) &&
				!slices.ContainsFunc(checks, func(holds func() bool) bool { return !holds() })
		}
	}
	return c
}

// Holds reports whether nothing has changed since it was read. It does not look at the time.
func (c *Condition) Holds() bool {
	for _, stamp := range c.stamps {
		if stamp != nil && stamp.Load() > c.generation {
			return false
		}
	}
	return c.also == nil || c.also()
}

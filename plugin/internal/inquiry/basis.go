package inquiry

import (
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

	// also has the further conditions, and additions counts them and the further counters.
	also      func() bool
	additions int
}

// Condition is the part of a Basis that says whether it holds.
type Condition struct {
	generation uint64
	stamps     [3]*atomic.Uint64
	also       func() bool
}

// Condition lets the rest of the Basis go.
func (b *Basis) Condition() Condition { return Condition{b.Generation, b.Stamps, b.also} }

// Holds reports whether nothing has changed since it was read. It does not look at the time.
func (b *Basis) Holds() bool { return new(b.Condition()).Holds() }

// Holds is the Basis's.
func (c *Condition) Holds() bool {
	for _, stamp := range c.stamps {
		if stamp != nil && stamp.Load() > c.generation {
			return false
		}
	}
	return c.also == nil || c.also()
}

// Require adds a condition.
func (b *Basis) Require(holds func() bool) {
	if before := b.also; before != nil {
		b.also = func() bool { return before() && holds() }
	} else {
		b.also = holds
	}
	b.additions++
}

// OnHit adds to CountHit.
func (b *Basis) OnHit(count func()) {
	if before := b.CountHit; before != nil {
		b.CountHit = func() { before(); count() }
	} else {
		b.CountHit = count
	}
	b.additions++
}

// EndBy brings Until forward, if need be.
func (b *Basis) EndBy(end time.Time) {
	if b.Until.IsZero() || end.Before(b.Until) {
		b.Until = end
	}
}

// RestOn makes b hold only while another does, and count what that counts.
func (b *Basis) RestOn(other *Basis) {
	b.Require(new(other.Condition()).Holds)
	if b.additions += other.additions; other.CountHit != nil {
		b.OnHit(other.CountHit)
	}
	if !other.Until.IsZero() {
		b.EndBy(other.Until)
	}
}

// Size returns about how many bytes the Basis refers to.
func (b *Basis) Size() int {
	const addition = 96
	return addition * b.additions
}

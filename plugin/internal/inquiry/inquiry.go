// Package inquiry is what express and the plugins behind it tell each other about one client's question.
// Without express there is no Inquiry, and those plugins work alone.
package inquiry

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// Inquiry travels in the context, so the lookups that a question causes carry it too, unless ForLookup gives them their own.
type Inquiry struct {
	Source netip.Addr
	// Overload hears of a question that a plugin refuses for lack of room.
	Overload OverloadReporter

	// OnLarge, if set, hears that the reply will take long to build, so that equal questions can wait for it.
	OnLarge func()

	// draft is set if express may keep the reply.
	draft *draft
}

// draft is a basis while the plugins are adding to it.
type draft struct {
	// awaited is the question of a lookup, until express has seen it.
	awaited dns.Question
	// wanted is the question as the plugins see it, which rewrite changes in place. It is nil after Withdraw.
	wanted *dns.Question
	basis  Basis
	// presumed is what had to be so for the question to get as far as the plugin that answered.
	presumed                 []Basis
	stated, cached, approved bool
}

// OverloadReporter counts and logs what is shed, at a bounded rate.
type OverloadReporter interface {
	ForwardRefused(source netip.Addr, name string)
}

// Key is the context's key for an *Inquiry.
type Key struct{}

// From returns the Inquiry in ctx, or nil.
func From(ctx context.Context) *Inquiry {
	i, _ := ctx.Value(Key{}).(*Inquiry)
	return i
}

// AskForBasis invites the plugin that answers the question to call State. It must come before the chain runs.
func (i *Inquiry) AskForBasis(q *dns.Question) { i.draft = &draft{wanted: q} }

// WantsBasis reports whether express may keep the reply to q. It does not for a lookup that a stock
// plugin makes on the way, since that has another name. i may be nil.
func (i *Inquiry) WantsBasis(q dns.Question) bool {
	return i != nil && i.draft != nil && i.draft.wanted != nil && *i.draft.wanted == q
}

// State says that the reply is the same for every client, for as long as the basis holds.
func (i *Inquiry) State(basis Basis) {
	i.draft.basis, i.draft.stated, i.draft.cached = basis, true, !basis.Since.IsZero()
}

// PassOn is for a plugin that has called State, and then leaves the answer to the next.
// It would do so again for as long as that basis holds. i may be nil.
func (i *Inquiry) PassOn() {
	if i.isStated() {
		i.draft.presumed, i.draft.stated = append(i.draft.presumed, i.draft.basis), false
	}
}

// Withdraw says that the reply must not be kept, whatever other plugins state. i may be nil.
func (i *Inquiry) Withdraw() {
	if i != nil && i.draft != nil && i.draft.wanted != nil {
		i.draft.wanted, i.draft.stated = nil, false
	}
}

func (i *Inquiry) isStated() bool { return i != nil && i.draft != nil && i.draft.stated }

// Stated returns the basis of the reply, if the plugin that answered gave one.
func (i *Inquiry) Stated() (basis Basis, stated bool) {
	if !i.isStated() {
		return basis, false
	}
	basis = i.draft.basis
	for n := range i.draft.presumed {
		basis.RestOn(&i.draft.presumed[n])
	}
	return basis, true
}

// IsCached reports whether the plugin that answered did so from a cache, and not only by way of a lookup.
func (i *Inquiry) IsCached() bool { return i.isStated() && i.draft.cached }

// ForLookup is for a plugin that has called State, and needs the whole server's reply to another question.
// It returns the context for that, and the lookup's own Inquiry if express may keep the outer reply. i may be nil.
func (i *Inquiry) ForLookup(ctx context.Context, q dns.Question) (context.Context, *Inquiry) {
	if !i.isStated() {
		return ctx, nil
	}
	lookup := &Inquiry{Source: i.Source, Overload: i.Overload, OnLarge: i.OnLarge, draft: &draft{awaited: q}}
	return context.WithValue(ctx, Key{}, lookup), lookup
}

// Awaits reports whether q is the lookup that the Inquiry was made for.
func (i *Inquiry) Awaits(q dns.Question) bool { return i.draft != nil && i.draft.awaited == q }

// Approve is express's word that no plugin stands in the way of reusing a lookup's reply.
// A lookup that ends in a server block without express never gets it.
func (i *Inquiry) Approve(basis Basis) { i.draft.basis, i.draft.approved = basis, true }

// DependOn says that the outcome of a finished lookup has decided the reply. Both may be nil.
func (i *Inquiry) DependOn(lookup *Inquiry) {
	switch {
	case !i.isStated():
	case lookup == nil || !lookup.draft.approved:
		i.Withdraw()
	default:
		i.draft.basis.RestOn(&lookup.draft.basis)
	}
}

// Continue is DependOn where the reply is a CNAME, followed by the lookup's records.
func (i *Inquiry) Continue(lookup *Inquiry) {
	if i.DependOn(lookup); i.isStated() {
		own, rest := &i.draft.basis, &lookup.draft.basis
		own.Serial, own.Since, own.SteadyAnswers = rest.Serial, rest.Since, 1+rest.SteadyAnswers
	}
}

// OnHit is that of the basis that has been stated, if any. i may be nil.
func (i *Inquiry) OnHit(count func()) {
	if i.isStated() {
		i.draft.basis.OnHit(count)
	}
}

// Condition is the part of a Basis that says whether it holds. The zero Condition always does.
type Condition struct {
	// Generation is the version of the data that was read.
	Generation uint64
	// Stamps belong to the entries that were read, absent ones too. Each holds the generation of the entry's
	// last change, and is set before that change shows. Unused ones are nil.
	Stamps [3]*atomic.Uint64
	// also is what the other plugins and lookups require that the reply rests on. It is nil for most replies.
	also func() bool
}

// Holds reports whether nothing has changed since it was read. It does not look at the time.
func (c *Condition) Holds() bool {
	for _, stamp := range c.Stamps {
		if stamp != nil && stamp.Load() > c.Generation {
			return false
		}
	}
	return c.also == nil || c.also()
}

// Basis is the data that a reply was built from.
type Basis struct {
	Condition
	// Serial returns the present serial of the reply's SOA record, which moves with any change in the zone.
	Serial func() uint32
	// Since and Until are set for a reply from a cache. Its TTLs are those of the moment Since,
	// and lose one with each whole second after it. At Until the reply has expired.
	Since, Until time.Time
	// CountHit, if set, moves the metrics that the plugins would move if they gave the reply again.
	CountHit func()
	// SteadyAnswers is how many records at the start of the answer keep their TTL in spite of Since.
	SteadyAnswers int
	// Size is about how many bytes the Condition and CountHit refer to.
	Size int
}

// closureSize is about what a function that Require or OnHit adds takes, with what it has captured.
const closureSize = 96

// Require adds to the Condition.
func (b *Basis) Require(holds func() bool) {
	before := b.also
	if b.also, b.Size = holds, b.Size+closureSize; before != nil {
		b.also = func() bool { return before() && holds() }
	}
}

// OnHit adds to what CountHit moves.
func (b *Basis) OnHit(count func()) {
	before := b.CountHit
	if b.CountHit, b.Size = count, b.Size+closureSize; before != nil {
		b.CountHit = func() {
			before()
			count()
		}
	}
}

// EndBy brings Until forward, if need be.
func (b *Basis) EndBy(end time.Time) {
	if b.Until.IsZero() || end.Before(b.Until) {
		b.Until = end
	}
}

// RestOn makes b hold only while another does, and count what that counts.
func (b *Basis) RestOn(other *Basis) {
	b.Require(new(other.Condition).Holds)
	b.Size += other.Size
	if other.CountHit != nil {
		b.OnHit(other.CountHit)
	}
	if !other.Until.IsZero() {
		b.EndBy(other.Until)
	}
}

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

// Inquiry travels in the context, so the lookups that a question causes carry it too.
type Inquiry struct {
	Source netip.Addr
	// Overload hears of a question that a plugin refuses for lack of room.
	Overload OverloadReporter

	// wanted is the question whose reply express may keep, if any.
	wanted dns.Question
	basis  Basis
	stated bool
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
func (i *Inquiry) AskForBasis(q dns.Question) { i.wanted = q }

// WantsBasis reports whether express may keep the reply to q. It does not for a lookup that a plugin
// makes on the way, since that has another name. i may be nil.
func (i *Inquiry) WantsBasis(q dns.Question) bool { return i != nil && i.wanted == q }

// State says that the reply is the same for every client, for as long as the basis holds.
func (i *Inquiry) State(basis Basis) { i.basis, i.stated = basis, true }

// Stated returns the basis of the reply, if the plugin that answered gave one.
func (i *Inquiry) Stated() (Basis, bool) { return i.basis, i.stated }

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
}

// Holds reports whether none of the entries has changed since it was read.
func (b *Basis) Holds() bool {
	for _, stamp := range b.Stamps {
		if stamp != nil && stamp.Load() > b.Generation {
			return false
		}
	}
	return true
}

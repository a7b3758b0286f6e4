package store

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// Entry is a reply as its upstream gave it. Being fresh and being worth keeping are two ages of one Entry.
// Once it is stored, only its Trouble and its Stamp change.
type Entry struct {
	// Origin names the upstream, whose rank may change with a reload.
	Origin Origin
	At     time.Time
	// TTL is in seconds, before any limit of ours.
	TTL  uint32
	Kind exchange.Kind
	// IsPrivate is set for a reply with a private address, and IsAlias for one that begins with a CNAME.
	IsPrivate, IsAlias bool
	// FollowsEarlier is set for a fallback's answer to a name that an earlier upstream has resolved before.
	FollowsEarlier bool
	// Meter counts the entry while it is stored.
	Meter MeterID

	// Stamp is nil until the question has repeated, and leaves 0 when the entry leaves the store.
	// It is apart, so that whoever watches it does not hold the packet.
	Stamp *atomic.Uint64
	// Trouble is nil until the name has failed.
	Trouble atomic.Pointer[Trouble]

	packed []byte
}

// Trouble is how the exchanges have gone that could not replace an Entry.
type Trouble struct {
	// Since and At are when the first and the last ended.
	Since, At time.Time
	// WasSlow is set if the last would have kept a client waiting.
	WasSlow bool
}

// Origin stands for the name of an upstream.
type Origin uint64

var originSeed = maphash.MakeSeed()

// OriginOf returns the same for the same name, for as long as the process lives.
func OriginOf(name string) Origin { return Origin(maphash.String(originSeed, name)) }

// NewEntry keeps packet, which is the reply as it came. If that is nil, the reply is packed.
func NewEntry(reply *dns.Msg, packet []byte, origin Origin, now time.Time) (e *Entry, err error) {
	if packet == nil {
		compressed := *reply
		compressed.Compress = true
		if packet, err = compressed.Pack(); err != nil {
			return nil, err
		}
	}
	kind := exchange.KindOf(reply)
	return &Entry{
		Origin: origin, At: now, TTL: exchange.TTLOf(reply, kind), Kind: kind, packed: packet,
		IsPrivate: exchange.HasPrivateAddress(reply),
		IsAlias:   len(reply.Answer) > 0 && reply.Answer[0].Header().Rrtype == dns.TypeCNAME,
	}, nil
}

// Reply returns a message that is the caller's own.
func (e *Entry) Reply() (*dns.Msg, error) {
	reply := new(dns.Msg)
	return reply, reply.Unpack(e.packed)
}

// Len returns the size of the packed reply.
func (e *Entry) Len() int { return len(e.packed) }

// Age returns the whole seconds since the reply came.
func (e *Entry) Age(now time.Time) uint32 { return uint32(max(now.Sub(e.At), 0) / time.Second) }

// Expiry returns when the upstream's TTL ends.
func (e *Entry) Expiry() time.Time { return e.At.Add(time.Duration(e.TTL) * time.Second) }

// NoteTrouble records an exchange that has ended without a better reply.
func (e *Entry) NoteTrouble(wasSlow bool, now time.Time) {
	trouble := &Trouble{Since: now, At: now, WasSlow: wasSlow}
	if before := e.Trouble.Load(); before != nil {
		trouble.Since = before.Since
	}
	e.Trouble.Store(trouble)
}

package express

import (
	"net/netip"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

const (
	// maxDatagram is the largest reply that is kept for UDP. Clients seldom offer more.
	maxDatagram = 4096
	// truncatedLasts is how long a reply is shared that is too large even for TCP. The next has another choice of records.
	truncatedLasts = 100 * time.Millisecond
)

// keptReply is a reply of the chain's, with what it takes to use it again.
type keptReply struct {
	template  wire.Template
	condition inquiry.Condition
	// These are the basis's. Each is zero if that lacks it.
	since, until instant
	serial       func() uint32
	countHit     func()

	series               *series
	replySize, basisSize int32
}

// instant is a time on the monotonic clock, which is quicker to read and to compare than a time.Time.
type instant time.Duration

// epoch is long before any reply was cached, so that no instant is 0.
var epoch = time.Now().Add(-time.Hour)

func now() instant { return instant(time.Since(epoch)) }

func instantOf(t time.Time) instant {
	if t.IsZero() {
		return 0
	}
	return instant(t.Sub(epoch))
}

// Size implements table.Sized.
func (k keptReply) Size() int { return int(unsafe.Sizeof(k)) + k.template.Size() + int(k.basisSize) }

// isCurrent reports whether the chain would give this reply now.
func (k *keptReply) isCurrent(now instant) bool {
	return (k.until == 0 || now < k.until) && k.condition.Holds()
}

func (k *keptReply) appendTo(dst, query []byte, now instant) []byte {
	var v wire.Variation
	if k.since != 0 {
		v.Age = uint32(max(time.Duration(now-k.since), 0) / time.Second)
	}
	if k.template.HasSerial() {
		v.Serial = k.serial()
	}
	return k.template.Append(dst, query, v)
}

// count moves the metrics that the chain would have.
func (k *keptReply) count(querySize int, took time.Duration) {
	k.series.count(querySize, int(k.replySize), took)
	if k.countHit != nil {
		k.countHit()
	}
}

// scratch is the room that finding and writing a reply takes.
type scratch struct {
	key          [wire.MaxKeyLen + 1]byte
	query, reply [dns.MinMsgSize]byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// find sets kept to the current reply to a query. If there is none and the query repeats, it returns the key to keep one under.
func (b *backend) find(s *scratch, kept *keptReply, query []byte, source netip.Addr, overTCP bool, now instant) (current bool, keepUnder string) {
	// CoreDNS decides by the transport and the address family when to compress and to truncate.
	way := byte(source.BitLen())
	if overTCP {
		way++
	}
	key, isPlain := wire.AppendKey(append(s.key[:0], way), query)
	if !isPlain {
		return false, ""
	}
	var found bool
	switch *kept, found = b.replies.Get(key); {
	case found && kept.isCurrent(now):
		return true, ""
	case found || b.replies.Repeats(key):
		return false, string(key)
	}
	return false, ""
}

// keep stores the reply of a passage, if it can be reproduced exactly.
func (b *backend) keep(key string, p *passage, series *series, shuffled bool) {
	overUDP := p.state.Proto() == "udp"
	if p.reply.Truncated {
		if overUDP {
			return // each client must get a choice of its own, since some never ask again over TCP
		}
		p.basis.EndBy(time.Now().Add(truncatedLasts))
	}
	packed, err := p.reply.Pack()
	if err != nil || overUDP && len(packed) > maxDatagram {
		return
	}
	basis := &p.basis
	kept := keptReply{
		condition: basis.Condition, since: instantOf(basis.Since), until: instantOf(basis.Until), serial: basis.Serial, countHit: basis.CountHit,
		series: series, replySize: int32(p.replySize), basisSize: int32(basis.Size),
	}
	rules := wire.Rules{Shuffled: shuffled, Cached: kept.since != 0, SteadyAnswers: basis.SteadyAnswers, SerialMoves: kept.serial != nil}
	// Side by side, the key and the reply come from memory together.
	both, ok := slices.Concat([]byte(key), packed), false
	if kept.template, ok = wire.NewTemplate(both[len(key):], rules); ok {
		b.replies.Put(both[:len(key)], kept)
	}
}

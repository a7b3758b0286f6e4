package lanes

import (
	"bytes"
	"net/netip"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
)

const (
	// backlogLimit is more packets than a usual socket holds, so a burst that the kernel would keep is kept here too.
	backlogLimit = 1024
	// heavyWeight makes a source heavy, when it has that much waiting. So does having no place.
	heavyWeight = 2 * BatchSize
	// remindEvery so many of a heavy source's packets, it is reported again.
	remindEvery = 256
)

// backlog holds what has been read ahead in a lane that is behind. Reading a packet costs a small part of
// answering it, so a lane can keep its socket from overflowing, and choose itself what is lost. Sources take turns.
type backlog struct {
	places   fair.Places
	bySource map[netip.Addr]*flow
	turns    []*flow
}

// flow is the waiting packets of one source.
type flow struct {
	packets []Packet
	weight  int
	// excess counts the packets that came while the source was heavy.
	excess int
}

// weight is about how many KiB of the socket's queue a packet took. A usual query takes one.
func (p *Packet) weight() int { return 1 + p.size>>10 }

func (b *backlog) isEmpty() bool { return len(b.turns) == 0 }

// add keeps a copy of the packet if its source has a place, and says whether the source should be reported as heavy.
func (b *backlog) add(packet Packet) (kept, heavy bool) {
	source := packet.From.Addr.Addr()
	f := b.bySource[source]
	if kept = b.places.Take(source, backlogLimit); kept {
		if f == nil {
			f = b.newFlow(source)
		}
		packet.Data = bytes.Clone(packet.Data)
		f.packets, f.weight = append(f.packets, packet), f.weight+packet.weight()
	}
	if f == nil || kept && f.weight < heavyWeight {
		return kept, false
	}
	f.excess++
	return kept, f.excess%remindEvery == 1
}

func (b *backlog) newFlow(source netip.Addr) *flow {
	if b.bySource == nil {
		b.bySource = map[netip.Addr]*flow{}
	}
	f := new(flow)
	b.bySource[source], b.turns = f, append(b.turns, f)
	return f
}

// take appends a batch, with one packet of each source in turn.
func (b *backlog) take(batch []Packet) []Packet {
	for len(batch) < BatchSize && !b.isEmpty() {
		f := b.turns[0]
		packet := f.packets[0]
		batch, b.turns = append(batch, packet), b.turns[1:]
		f.packets, f.weight = f.packets[1:], f.weight-packet.weight()

		source := packet.From.Addr.Addr()
		if b.places.Release(source); len(f.packets) > 0 {
			b.turns = append(b.turns, f)
		} else {
			delete(b.bySource, source)
		}
	}
	return batch
}

// Package lanes reads a UDP address in batches, through several sockets that keep its sources apart.
//
// A socket's queue holds a few hundred packets, and when it is full the kernel drops whatever comes next.
// So a lane that falls behind reads ahead, and sheds by source. That cannot help while the process is held up,
// or if packets come faster than they can be read, so the heavy sources are then moved to other sockets too.
// The lanes join the SO_REUSEPORT group of CoreDNS's own socket, and a classic BPF program, which needs
// no privilege, picks a lane by a hash of each packet's source.
//
// Whatever still reaches CoreDNS's socket is answered there as usual.
package lanes

import (
	"bytes"
	"net/netip"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
)

const (
	// BatchSize is the most packets that one system call reads or writes.
	BatchSize = 32

	// sharedLanes sets the part of the sources that a new flood can harm in the moment before it is isolated.
	// More would make the batches smaller. Each has a twin, for those of its sources that are heavy.
	laneBits    = 3
	sharedLanes = 1 << laneBits
	laneCount   = 2 * sharedLanes
)

// Handler is called by several lanes at once. A packet's Data is valid only during the call.
type Handler interface {
	// Serve answers a batch. It adds to replies at once, or calls a Peer's Send later.
	Serve(packets []Packet, replies *Replies)
	// Shed is told of a packet whose source had too many waiting.
	Shed(packet *Packet)
	// Overflowed says that the kernel has dropped so many packets of a lane. The sample is of those that got through.
	Overflowed(dropped int, sample []Packet)
}

// Packet is a datagram that has been received.
type Packet struct {
	Data []byte
	From Peer
	// size is that of the whole datagram, of which Data may be only the start.
	size int
}

// Peer is a client, and the way back to it.
type Peer struct {
	// Addr is never an IPv4-mapped address.
	Addr netip.AddrPort
	// scope is the interface of a link-local Addr.
	scope uint32
	// asked is the address that the client sent to, if the lane listens on all. A reply from another would be dropped.
	asked netip.Addr
	lane  *lane
}

// Replies is a batch of datagrams to send.
type Replies struct {
	// Buffer holds the datagrams end to end. Append one, and then call Commit.
	Buffer []byte
	count  int
	ends   [BatchSize]int
	peers  [BatchSize]Peer
}

// Commit addresses what has been appended to Buffer since the last call.
func (r *Replies) Commit(to Peer) {
	r.ends[r.count], r.peers[r.count] = len(r.Buffer), to
	r.count++
}

func (r *Replies) datagram(i int) []byte {
	if i == 0 {
		return r.Buffer[:r.ends[0]]
	}
	return r.Buffer[r.ends[i-1]:r.ends[i]]
}

func (r *Replies) reset() { r.Buffer, r.count = r.Buffer[:0], 0 }

const (
	// backlogLimit is more packets than a usual socket holds, so a burst that the kernel would keep is kept here too.
	backlogLimit = 1024
	// A source is heavy once it has heavyWeight waiting, or is refused a place.
	heavyWeight = 2 * BatchSize
	// A heavy source is reported again after each remindEvery packets.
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

func newBacklog() backlog { return backlog{bySource: map[netip.Addr]*flow{}} }

func (b *backlog) isEmpty() bool { return len(b.turns) == 0 }

// add keeps a copy of the packet if its source has a place, and says whether the source should be reported as heavy.
func (b *backlog) add(packet Packet) (kept, heavy bool) {
	source := packet.From.Addr.Addr()
	f := b.bySource[source]
	if kept = b.places.Take(source, backlogLimit); kept {
		if f == nil {
			f = new(flow)
			b.bySource[source], b.turns = f, append(b.turns, f)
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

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

import "net/netip"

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

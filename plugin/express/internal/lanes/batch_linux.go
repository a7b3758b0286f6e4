package lanes

import (
	"runtime"
	"sync"
	"unsafe"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/fleetdns/fleetdns/plugin/internal/mmsg"
)

// messages is the kernel's view of a batch.
type messages struct {
	headers [BatchSize]mmsg.Message
	parts   [BatchSize]struct {
		data    unix.Iovec
		address sockaddr
		control packetInfo
	}
}

// describe points a message's header at its data, and at so many bytes of its address and its control message.
func (m *messages) describe(i int, data []byte, addressLen, controlLen int) {
	part, header := &m.parts[i], &m.headers[i]
	header.SetData(&part.data, data)
	header.Name, header.Namelen = (*byte)(unsafe.Pointer(&part.address)), uint32(addressLen)
	header.Control = (*byte)(unsafe.Pointer(&part.control))
	header.SetControllen(controlLen)
}

// inbox receives batches.
type inbox struct {
	messages
	// CoreDNS reads no more of a query than this either.
	buffers [BatchSize][dns.MinMsgSize]byte
	packets [BatchSize]Packet
	// described is how many messages at the end have not been used since they were described.
	described int
}

// receive returns the packets that are waiting, and does not block. hogging is set after many batches in a row.
func (in *inbox) receive(fd int, l *lane, hogging bool) []Packet {
	for i := range BatchSize - in.described {
		in.describe(i, in.buffers[i][:], sockaddrLen, packetInfoLen)
	}
	in.described = BatchSize

	receive := mmsg.Receive
	if hogging {
		receive = mmsg.ReceiveAndWakeMonitor
	}
	count, errno := receive(uintptr(fd), in.headers[:], unix.MSG_TRUNC)
	if errno != 0 {
		return in.packets[:0] // the queue is empty, or the kernel is short of memory until the next packet
	}

	in.described -= count
	packets := in.packets[:count]
	for i := range packets {
		from := Peer{lane: l}
		from.Addr, from.scope = in.parts[i].address.get()
		if in.headers[i].Controllen > 0 {
			from.asked = in.parts[i].control.destination()
		}
		size := int(in.headers[i].Length)
		packets[i] = Packet{Data: in.buffers[i][:min(size, dns.MinMsgSize)], From: from, size: size}
	}
	return packets
}

// outbox sends batches.
type outbox struct {
	Replies
	messages
	sender mmsg.Sender
}

// send sends the replies and forgets them. Like CoreDNS, it waits while the socket's buffer is full.
func (o *outbox) send(l *lane) {
	if o.count == 0 {
		return
	}
	for i, to := range o.peers[:o.count] {
		part := &o.parts[i]
		o.describe(i, o.datagram(i), part.address.set(to, l.ipv6), part.control.setSource(to.asked, l.ipv6))
	}
	_ = o.sender.Send(l.raw, o.headers[:o.count]) // the socket has been closed, and the clients will ask again
	o.reset()
}

// workerReplies gathers the replies that workers give to a lane.
type workerReplies struct {
	mu      sync.Mutex // guards pending
	pending *outbox
}

var outboxes = sync.Pool{New: func() any { return new(outbox) }}

// Send sends a datagram to the client. On a busy lane, it shares a system call with others that are nearly ready.
func (p Peer) Send(datagram []byte) {
	later := &p.lane.later
	first, full := later.add(p, datagram)
	if full == nil && first {
		if p.lane.busy.Load() {
			runtime.Gosched()
		}
		full = later.take()
	}
	if full != nil {
		full.send(p.lane)
		outboxes.Put(full)
	}
}

// add reports whether the datagram starts a batch, whose sending is then the caller's job. If it fills one, that is returned.
func (r *workerReplies) add(to Peer, datagram []byte) (first bool, full *outbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if first = r.pending == nil; first {
		r.pending = outboxes.Get().(*outbox)
	}
	r.pending.Buffer = append(r.pending.Buffer, datagram...)
	r.pending.Commit(to)
	if r.pending.count == BatchSize {
		full, r.pending = r.pending, nil
	}
	return first, full
}

func (r *workerReplies) take() (pending *outbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending, r.pending = r.pending, nil
	return pending
}

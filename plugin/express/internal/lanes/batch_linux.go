package lanes

import (
	"os"
	"runtime"
	"sync"
	"unsafe"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// The batch calls of golang.org/x/net allocate for each packet, which costs as much as a reused reply does.

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	header unix.Msghdr
	length uint32
}

// messages is the kernel's view of a batch.
type messages struct {
	headers [BatchSize]mmsghdr
	parts   [BatchSize]struct {
		data    unix.Iovec
		address sockaddr
		control packetInfo
	}
}

// describe points a message's header at its data, and at so many bytes of its address and its control message.
func (m *messages) describe(i int, data []byte, addressLen, controlLen int) {
	part, header := &m.parts[i], &m.headers[i].header
	part.data.Base = unsafe.SliceData(data)
	part.data.SetLen(len(data))
	header.Iov = &part.data
	header.SetIovlen(1)
	header.Name, header.Namelen = (*byte)(unsafe.Pointer(&part.address)), uint32(addressLen)
	header.Control = (*byte)(unsafe.Pointer(&part.control))
	header.SetControllen(controlLen)
}

// checkBatchCalls finds out whether the kernel has them, and a seccomp profile allows them.
func checkBatchCalls(fd int) error {
	for name, call := range map[string]uintptr{"recvmmsg": unix.SYS_RECVMMSG, "sendmmsg": unix.SYS_SENDMMSG} {
		if _, _, errno := unix.Syscall6(call, uintptr(fd), 0, 0, 0, 0, 0); errno != 0 {
			return os.NewSyscallError(name, errno)
		}
	}
	return nil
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

// receive returns the packets that are waiting, and does not block. The lane is behind if its last batch was full.
func (in *inbox) receive(fd int, l *lane, behind bool) []Packet {
	for i := range BatchSize - in.described {
		in.describe(i, in.buffers[i][:], sockaddrLen, packetInfoLen)
	}
	in.described = BatchSize

	// A call that Go's scheduler hears of wakes its monitor thread, which costs more than the call itself.
	// But under a flood only that thread looks for packets on the other sockets.
	var count uintptr
	var errno unix.Errno
	if behind {
		count, _, errno = unix.Syscall6(unix.SYS_RECVMMSG, uintptr(fd), uintptr(unsafe.Pointer(&in.headers)), BatchSize, unix.MSG_TRUNC, 0, 0)
	} else {
		count, _, errno = unix.RawSyscall6(unix.SYS_RECVMMSG, uintptr(fd), uintptr(unsafe.Pointer(&in.headers)), BatchSize, unix.MSG_TRUNC, 0, 0)
	}
	if errno != 0 {
		return nil // the queue is empty, or the kernel is short of memory until the next packet
	}

	in.described -= int(count)
	packets := in.packets[:count]
	for i := range packets {
		from := Peer{lane: l}
		from.Addr, from.scope = in.parts[i].address.get()
		if in.headers[i].header.Controllen > 0 {
			from.asked = in.parts[i].control.destination()
		}
		size := int(in.headers[i].length)
		packets[i] = Packet{Data: in.buffers[i][:min(size, dns.MinMsgSize)], From: from, size: size}
	}
	return packets
}

// outbox sends batches.
type outbox struct {
	Replies
	messages
	sent int
	// write is o.writeRest, which is kept so that it is allocated once.
	write func(fd uintptr) bool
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
	if o.write == nil {
		o.write = o.writeRest
	}
	o.sent = 0
	_ = l.raw.Write(o.write) // the socket has been closed, and the clients will ask again
	o.reset()
}

func (o *outbox) writeRest(fd uintptr) (done bool) {
	for o.sent < o.count {
		count, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, fd, uintptr(unsafe.Pointer(&o.headers[o.sent])), uintptr(o.count-o.sent), 0, 0, 0)
		switch errno {
		case 0:
			o.sent += int(count)
		case unix.EAGAIN:
			return false
		default:
			o.sent++ // one client that cannot be reached must not hold up the others
		}
	}
	return true
}

// laterReplies gathers the replies that workers give to a lane.
type laterReplies struct {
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
func (r *laterReplies) add(to Peer, datagram []byte) (first bool, full *outbox) {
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

func (r *laterReplies) take() (pending *outbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending, r.pending = r.pending, nil
	return pending
}

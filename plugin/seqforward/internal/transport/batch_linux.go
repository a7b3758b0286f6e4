package transport

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The batch calls of golang.org/x/net allocate for each packet. They also tell Go's scheduler of each
// call, which wakes its monitor thread, though a call on a socket that never blocks has no need of it.

// hasBatchCalls is false where the kernel lacks them, or a seccomp profile forbids them.
var hasBatchCalls = sync.OnceValue(func() bool {
	const noSocket = ^uintptr(0)
	_, _, receiving := unix.RawSyscall6(unix.SYS_RECVMMSG, noSocket, 0, 0, 0, 0, 0)
	_, _, sending := unix.RawSyscall6(unix.SYS_SENDMMSG, noSocket, 0, 0, 0, 0, 0)
	return receiving == unix.EBADF && sending == unix.EBADF
})

// messages is the kernel's view of a batch: an array of its struct mmsghdr.
type messages struct {
	headers [batchSize]struct {
		unix.Msghdr
		length uint32
	}
	data [batchSize]unix.Iovec
}

func (m *messages) point(i int, data []byte) {
	m.data[i].Base = unsafe.SliceData(data)
	m.data[i].SetLen(len(data))
	m.headers[i].Iov = &m.data[i]
	m.headers[i].SetIovlen(1)
}

// call passes count messages from the first, and returns how many the kernel took or filled.
func (m *messages) call(trap, fd uintptr, first, count int) (int, unix.Errno) {
	done, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&m.headers[first])), uintptr(count), 0, 0, 0)
	return int(done), errno
}

type inbox struct {
	messages
	buffers [batchSize][bufferSize]byte
}

// inboxes are held only during a read, since most sockets are waiting at any moment.
var inboxes = sync.Pool{New: func() any {
	in := new(inbox)
	for i := range in.buffers {
		in.point(i, in.buffers[i][:])
	}
	return in
}}

// receive delivers datagrams until there is an error. If stopAtOnce is set, or under a flood, it returns after a batch.
func (s *socket) receive(stopAtOnce bool) error {
	if !hasBatchCalls() {
		return s.receiveOne()
	}
	var failure error
	err := s.raw.Read(func(fd uintptr) (done bool) {
		in := inboxes.Get().(*inbox)
		defer inboxes.Put(in)
		count, errno := in.call(unix.SYS_RECVMMSG, fd, 0, batchSize)
		if errno == unix.EAGAIN {
			return false
		}
		if errno != 0 {
			failure = os.NewSyscallError("read", errno)
			return true
		}
		for i := range count {
			s.deliver(in.buffers[i][:in.headers[i].length])
		}
		// A short batch has emptied the socket, so the wait can begin with no call that finds nothing.
		return stopAtOnce || count == batchSize
	})
	if err != nil {
		return err
	}
	return failure
}

// sender writes the datagrams of an outbox.
type sender struct {
	messages
	sent int
	// writeRest is kept so that it is allocated once.
	writeRest func(fd uintptr) bool
}

func (o *outbox) send() {
	if !hasBatchCalls() {
		o.sendEach()
		return
	}
	for i := range o.count {
		o.sender.point(i, o.datagram(i))
	}
	if o.sender.writeRest == nil {
		o.sender.writeRest = o.writeRest
	}
	o.sender.sent = 0
	_ = o.socket.raw.Write(o.sender.writeRest) // the link has been closed
}

func (o *outbox) writeRest(fd uintptr) (done bool) {
	for s := &o.sender; s.sent < o.count; {
		switch count, errno := s.call(unix.SYS_SENDMMSG, fd, s.sent, o.count-s.sent); errno {
		case 0:
			s.sent += count
		case unix.EAGAIN:
			return false
		default:
			o.socket.writeFailed(o.receivers[s.sent], os.NewSyscallError("write", errno))
			s.sent++
		}
	}
	return true
}

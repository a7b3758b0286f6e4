package transport

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/fleetdns/fleetdns/plugin/internal/mmsg"
)

var hasBatchCalls = sync.OnceValue(func() bool { return mmsg.Check() == nil })

// messages is the kernel's view of a batch.
type messages struct {
	headers [batchSize]mmsg.Message
	data    [batchSize]unix.Iovec
}

func (m *messages) point(i int, data []byte) { m.headers[i].SetData(&m.data[i], data) }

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
		count, errno := mmsg.Receive(fd, in.headers[:], 0)
		if errno == unix.EAGAIN {
			return false
		}
		if errno != 0 {
			failure = os.NewSyscallError("read", errno)
			return true
		}
		for i := range count {
			s.deliver(in.buffers[i][:in.headers[i].Length])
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
	mmsg.Sender
}

func (o *outbox) send() {
	if !hasBatchCalls() {
		o.sendEach()
		return
	}
	for i := range o.count {
		o.sender.point(i, o.datagram(i))
	}
	if o.sender.Refused == nil {
		o.sender.Refused = func(i int, err error) { o.socket.writeFailed(o.receivers[i], err) }
	}
	_ = o.sender.Send(o.socket.raw, o.sender.headers[:o.count]) // the link has been closed
}

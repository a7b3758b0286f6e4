package lanes

import (
	"errors"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"syscall"

	"github.com/coredns/coredns/plugin/pkg/reuseport"
)

// receiveBuffer is asked for, and the kernel grants no more than its net.core.rmem_max. A full queue
// counts against the container's memory twice over, so all lanes together stay within 8 MiB.
const receiveBuffer = 256 << 10

// lane is one socket.
type lane struct {
	conn *net.UDPConn
	raw  syscall.RawConn
	// ipv6 is the socket's family. A wildcard socket of that family gets IPv4 packets too.
	ipv6 bool
	// self is the socket as its own client.
	self Peer

	handler  Handler
	steering *steering

	// These belong to the reader.
	inbox   inbox
	replies outbox
	backlog backlog

	// busy is set while packets come more than one at a time.
	busy    atomic.Bool
	later   laterReplies
	dropped dropCount
	// probedAt is the first position from which a probe of this round has arrived.
	probedAt atomic.Int64
}

func openLane(address string, handler Handler, steering *steering) (*lane, error) {
	// This is how CoreDNS binds, so the lane gets the same family and joins the same group.
	conn, err := reuseport.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	l := &lane{conn: conn.(*net.UDPConn), handler: handler, steering: steering}
	if err := l.configure(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return l, nil
}

func (l *lane) configure() (err error) {
	if l.raw, err = l.conn.SyscallConn(); err != nil {
		return err
	}
	if err := l.conn.SetReadBuffer(receiveBuffer); err != nil {
		return err
	}
	return l.control(func(fd int) error {
		local, scope, err := localAddress(fd)
		if err != nil {
			return err
		}
		l.ipv6 = local.Addr().Is6()
		local = netip.AddrPortFrom(local.Addr().Unmap(), local.Port())
		l.self = Peer{Addr: reachableAt(local), scope: scope, lane: l}
		if local.Addr().IsUnspecified() {
			return askForDestinations(fd, l.ipv6)
		}
		return nil
	})
}

func (l *lane) control(use func(fd int) error) (err error) {
	closedErr := l.raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(closedErr, err)
}

// stopReceiving connects the socket to itself, so that the kernel gives it no client's packet. Unlike
// closing, this keeps what is queued, and replies can still be sent.
func (l *lane) stopReceiving() {
	// If this fails, the few packets that come until the socket is closed are lost, as at any shutdown.
	_ = l.control(func(fd int) error { return connect(fd, l.self) })
}

// read serves the lane until its deadline is set, and then what is left in its queue.
func (l *lane) read() {
	// The function is called again whenever a packet has arrived since it last began.
	_ = l.raw.Read(func(fd uintptr) (done bool) { // only the deadline ends this
		l.serveQueue(int(fd))
		return false
	})
	_ = l.control(func(fd int) error { // it is open until Retire has returned
		l.serveQueue(fd)
		return nil
	})
}

// serveQueue serves batches until the queue is empty.
func (l *lane) serveQueue(fd int) {
	for behind := false; ; behind = true {
		packets := l.inbox.receive(fd, l, behind)
		full := len(packets) == BatchSize
		l.backlog.observe(l, packets, full)
		l.serve(packets)
		if !full {
			return
		}
		// The other lanes get their turn before this one's next batch.
		runtime.Gosched()
	}
}

func (l *lane) serve(packets []Packet) {
	if busy := len(packets) > 1; busy != l.busy.Load() {
		l.busy.Store(busy)
	}
	queries := packets[:0]
	for _, packet := range packets {
		if len(packet.Data) == probeLen {
			l.steering.noteProbe(l, packet.Data)
		} else {
			queries = append(queries, packet)
		}
	}
	if len(queries) > 0 {
		l.handler.Serve(queries, &l.replies.Replies)
		l.replies.send(l)
	}
}

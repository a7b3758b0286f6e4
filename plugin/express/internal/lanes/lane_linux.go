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

// receiveBuffer is asked for, unless the node's default is larger. The kernel grants twice as much, but no more than
// twice its net.core.rmem_max. Full queues count against the container's memory, 8 MiB for all lanes together.
const receiveBuffer = 256 << 10

// After hoggingAfter batches in a row, a lane may be keeping the processor from the other sockets.
const hoggingAfter = 8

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
	// reported is how many of the socket's drops the Handler has heard of.
	reported uint64

	// busy is set while packets come more than one at a time.
	busy    atomic.Bool
	later   workerReplies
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
	l := &lane{conn: conn.(*net.UDPConn), handler: handler, steering: steering, backlog: newBacklog()}
	if err := l.configure(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return l, nil
}

func (l *lane) configure() (err error) {
	if l.raw, err = l.conn.SyscallConn(); err != nil {
		return err
	}
	return control(l.raw, func(fd int) error {
		if err := growReceiveBuffer(fd); err != nil {
			return err
		}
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

func control(socket syscall.RawConn, use func(fd int) error) (err error) {
	closedErr := socket.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(closedErr, err)
}

// stopReceiving connects the socket to itself, so that the kernel gives it no client's packet. Unlike
// closing, this keeps what is queued, and replies can still be sent.
func (l *lane) stopReceiving() {
	// If this fails, the few packets that come until the socket is closed are lost, as at any shutdown.
	_ = control(l.raw, func(fd int) error { return connect(fd, l.self) })
}

// read serves the lane until its deadline is set, and then what is left in its queue.
func (l *lane) read() {
	// The function is called again whenever a packet has arrived since it last began.
	_ = l.raw.Read(func(fd uintptr) (done bool) { // only the deadline ends this
		l.serveQueue(int(fd))
		return false
	})
	_ = control(l.raw, func(fd int) error { // it is open until Retire has returned
		l.serveQueue(fd)
		return nil
	})
}

// serveQueue serves batches until the socket and the backlog are empty.
func (l *lane) serveQueue(fd int) {
	for batches := 0; ; batches++ {
		packets, full, behind := l.receive(fd, batches >= hoggingAfter)
		if behind || !l.backlog.isEmpty() {
			l.hold(packets)
			for read := 0; behind && full && read < backlogLimit; read += BatchSize {
				packets, full, behind = l.receive(fd, true)
				l.hold(packets)
			}
			packets = l.backlog.take(packets[:0])
		}
		l.serve(packets)
		if !full && l.backlog.isEmpty() {
			return
		}
		// The other lanes get their turn before this one's next batch.
		runtime.Gosched()
	}
}

// receive returns a batch without its probes. If that was not full, the socket is empty.
func (l *lane) receive(fd int, hogging bool) (queries []Packet, full, behind bool) {
	packets, weight := l.inbox.receive(fd, l, hogging), 0
	queries, full = packets[:0], len(packets) == BatchSize
	for i := range packets {
		if packet := &packets[i]; len(packet.Data) == probeLen {
			l.steering.noteProbe(l, packet.Data)
		} else {
			queries, weight = append(queries, *packet), weight+packet.weight()
		}
	}
	if weight < BatchSize && !full {
		return queries, false, false
	}

	drops, filling := l.usage()
	if drops > l.reported && len(queries) > 0 {
		l.handler.Overflowed(int(drops-l.reported), queries)
		l.reported = drops
	}
	return queries, full, filling || weight >= 2*heavyWeight
}

func (l *lane) hold(packets []Packet) {
	for i := range packets {
		kept, heavy := l.backlog.add(packets[i])
		if heavy {
			l.steering.noteHeavy(packets[i].From.Addr.Addr())
		}
		if !kept {
			l.handler.Shed(&packets[i])
		}
	}
}

func (l *lane) serve(packets []Packet) {
	if busy := len(packets) > 1; busy != l.busy.Load() {
		l.busy.Store(busy)
	}
	if len(packets) > 0 {
		l.handler.Serve(packets, &l.replies.Replies)
		l.replies.send(l)
	}
}

// reachableAt returns an address at which this host reaches a socket that is bound to local.
func reachableAt(local netip.AddrPort) netip.AddrPort {
	if local.Addr().IsUnspecified() {
		// Go's wildcard sockets all take IPv4. Another socket may well have 127.0.0.1 itself.
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 53, 53, 53}), local.Port())
	}
	return local
}

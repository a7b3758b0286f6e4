package transport

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// A port for each query would be safest against forged replies (RFC 5452, section 9.2), but
// costs a socket and a conntrack entry each. These keep the ports several and short-lived.
const (
	socketCount = 8
	// socketLife is how long a socket takes new requests.
	socketLife = 1500 * time.Millisecond
	// maxPending keeps most of a socket's ids unused, and so wrong for a forger to guess.
	maxPending = 1024
	// maxStrays retires a socket whose port someone seems to have found.
	maxStrays = 32

	// bufferSize is well over the 1232 bytes that we offer, for upstreams that ignore that.
	bufferSize = 4096
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// udp shares a few connected sockets among all requests. Being connected, each gets
// datagrams only from the upstream's address and port.
type udp struct {
	config  Config
	tcp     *stream
	readers *workers

	turn  atomic.Uint32
	slots [socketCount]struct {
		mu     sync.Mutex
		socket *socket
	}
}

func newUDP(config Config) *udp {
	return &udp{config: config, tcp: newStream(config), readers: newWorkers()}
}

func (*udp) Datagrams() bool { return true }

func (u *udp) Close() {
	u.tcp.Close()
	u.readers.stop()
}

func (u *udp) Send(request exchange.Request) {
	if request.TCP {
		u.tcp.Send(request)
		return
	}
	s, id, err := u.register(request)
	if err != nil {
		request.Receiver.Receive(exchange.Result{Err: err, Unreachable: !errors.Is(err, errClosed) && !isLocalShortage(err)})
		return
	}

	buffer := buffers.Get().(*[bufferSize]byte)
	_, err = s.conn.Write(request.Query.Append(buffer[:0], id))
	buffers.Put(buffer)
	// Any other error, such as a full queue or a firewall's race, is one lost packet.
	if err != nil && isUnreachable(err) {
		request.Receiver.Receive(exchange.Result{Err: err, Unreachable: true, Local: s.conn.LocalAddr()})
	}
}

func isUnreachable(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH)
}

// isLocalShortage reports an error that is no fault of the upstream's.
func isLocalShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM)
}

// register gives the request an id on the socket whose turn it is, which it opens if need be.
func (u *udp) register(request exchange.Request) (*socket, uint16, error) {
	slot := &u.slots[u.turn.Add(1)%socketCount]
	slot.mu.Lock()
	defer slot.mu.Unlock()

	if slot.socket != nil {
		if id, ok := slot.socket.add(request); ok {
			u.config.Connection("udp", true)
			return slot.socket, id, nil
		}
	}
	u.config.Connection("udp", false)
	conn, err := net.DialUDP("udp", u.config.localUDPAddr(), net.UDPAddrFromAddrPort(u.config.Addr))
	if err != nil {
		return nil, 0, err
	}
	s := &socket{conn: conn, retireAt: time.Now().Add(socketLife), pending: map[uint16]waiter{}}
	id := s.put(request)
	if !u.readers.spawn(func() { s.read(u.readers.ctx) }) {
		_ = conn.Close()
		return nil, 0, errClosed
	}
	slot.socket = s
	return s, id, nil
}

type socket struct {
	conn     *net.UDPConn
	retireAt time.Time

	mu sync.Mutex // guards the fields below
	// pending keeps an unanswered request until the socket closes, so that its id is not used again.
	pending map[uint16]waiter
	newest  exchange.Receiver
	strays  int
	closed  bool
}

type waiter struct {
	query    *exchange.Query
	receiver exchange.Receiver
}

// add reports false if the socket takes no more requests.
func (s *socket) add(request exchange.Request) (id uint16, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.strays >= maxStrays || len(s.pending) >= maxPending || !time.Now().Before(s.retireAt) {
		return 0, false
	}
	return s.put(request), true
}

func (s *socket) put(request exchange.Request) uint16 {
	for {
		id := randomID()
		if _, taken := s.pending[id]; !taken {
			s.pending[id], s.newest = waiter{request.Query, request.Receiver}, request.Receiver
			return id
		}
	}
}

// read delivers replies until the socket has retired and its last request is answered or too old.
func (s *socket) read(ctx context.Context) {
	defer s.close()
	defer context.AfterFunc(ctx, s.close)()
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)

	_ = s.conn.SetReadDeadline(s.retireAt) // this fails only on a closed socket, as the read then does
	for retired := false; !retired || !s.drained(); {
		n, err := s.conn.Read(buffer[:])
		switch {
		case err == nil:
			s.deliver(buffer[:n])
		case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrDeadlineExceeded) && retired:
			return
		case errors.Is(err, os.ErrDeadlineExceeded):
			retired = true
			_ = s.conn.SetReadDeadline(s.retireAt.Add(exchange.Lifetime))
		case isUnreachable(err):
			// An ICMP error does not say which request caused it. It is news of the upstream, and one receiver passes it on.
			s.mu.Lock()
			receiver := s.newest
			s.mu.Unlock()
			receiver.Receive(exchange.Result{Err: err, Unreachable: true, Local: s.conn.LocalAddr()})
		}
	}
}

func (s *socket) deliver(packet []byte) {
	framing := exchange.Datagram
	if len(packet) == bufferSize {
		framing = exchange.CutDatagram
	}
	id, ok := exchange.ID(packet)
	s.mu.Lock()
	w, awaited := s.pending[id]
	s.mu.Unlock()

	result := exchange.Result{Local: s.conn.LocalAddr()}
	if ok && awaited {
		result.Reply = w.query.Accept(packet, framing)
	}

	s.mu.Lock()
	if result.Reply == nil {
		s.strays++
		s.mu.Unlock()
		return
	}
	delete(s.pending, id)
	s.mu.Unlock()
	w.receiver.Receive(result)
}

func (s *socket) drained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pending) == 0
}

func (s *socket) close() {
	s.mu.Lock()
	s.closed = true
	clear(s.pending)
	s.mu.Unlock()
	_ = s.conn.Close() // a second close does nothing
}

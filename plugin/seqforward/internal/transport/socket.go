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

const (
	// socketLife is how long a socket takes new requests.
	socketLife = 1500 * time.Millisecond
	// maxPending keeps most of a socket's ids unused, and so wrong for a forger to guess. The replies
	// to so many also fit in its receive buffer, so that a pause of ours does not lose them.
	maxPending = 256
	// receiveBuffer is for maxPending replies of 1232 bytes, as the kernel counts them. Most nodes grant about 400 KiB.
	receiveBuffer = 320 << 10
	// maxStrays retires a socket whose port someone seems to have found.
	maxStrays = 32
	// maxGuesses is how many replies to a question may have a wrong id before it is asked over TCP.
	maxGuesses = 3
	// silentAfter is a little less than a question waits before its first resend.
	silentAfter = 40 * time.Millisecond

	// bufferSize is well over the 1232 bytes that we offer, for upstreams that ignore that.
	bufferSize = 4096
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// socket is one connected UDP socket, with the requests that wait on it.
type socket struct {
	conn   *net.UDPConn
	raw    syscall.RawConn
	port   uint16
	opened time.Time

	// silentAt is the age at which the socket will count as silent, or 0 if it has sent nothing since its last reply.
	silentAt atomic.Int64
	heard    atomic.Bool

	mu sync.Mutex // guards the fields below
	// pending keeps an unanswered request until the socket closes, so that its id is not used again.
	pending map[uint16]waiter
	strays  int
	closed  bool
}

type waiter struct {
	query    *exchange.Query
	receiver exchange.Receiver
	guesses  int
}

var errForged = errors.New("replies to the question came with wrong ids")

func newSocket(conn *net.UDPConn, now time.Time) *socket {
	_ = conn.SetReadBuffer(receiveBuffer) // the default will do
	raw, _ := conn.SyscallConn()          // it fails only for a nil conn
	port := conn.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	return &socket{conn: conn, raw: raw, port: port, opened: now, pending: map[uint16]waiter{}}
}

// portHealth is how likely a reply is to get through to a socket, from least to most.
type portHealth uint8

const (
	alreadyTried portHealth = iota
	neverHeard
	goneSilent
	untested
	// heardBefore is goneSilent as a resend sees it. It is most likely waiting for a slow question.
	heardBefore
	working
)

// health is untested for a socket that is nil or has retired, since a new one will take its place.
func (s *socket) health(request *exchange.Request, now time.Time) portHealth {
	if s == nil || s.hasRetired(now) {
		return untested
	}
	silentAt := time.Duration(s.silentAt.Load())
	switch silent, heard := silentAt > 0 && now.Sub(s.opened) >= silentAt, s.heard.Load(); {
	case request.Tried != nil && request.Tried.Has(s.port):
		return alreadyTried
	case silent && heard && isResend(request):
		return heardBefore
	case silent && heard:
		return goneSilent
	case silent:
		return neverHeard
	case heard:
		return working
	default:
		return untested
	}
}

func (s *socket) hasRetired(now time.Time) bool { return now.Sub(s.opened) >= socketLife }

// add reports false if the socket takes no more requests.
func (s *socket) add(request *exchange.Request, now time.Time) (id uint16, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.strays >= maxStrays || len(s.pending) >= maxPending || s.hasRetired(now) {
		return 0, false
	}
	s.silentAt.CompareAndSwap(0, int64(max(0, now.Sub(s.opened))+silentAfter))
	for {
		id := randomID()
		if _, taken := s.pending[id]; !taken {
			s.pending[id] = waiter{query: request.Query, receiver: request.Receiver}
			return id, true
		}
	}
}

// writeFailed takes any other error, such as a firewall's race, for one lost packet.
func (s *socket) writeFailed(receiver exchange.Receiver, err error) {
	switch {
	case isUnreachable(err):
		receiver.Receive(exchange.Result{Err: err, Fault: exchange.Unreachable, Local: s.conn.LocalAddr()})
	case isShortage(err):
		receiver.Receive(exchange.Result{Err: err, Fault: exchange.Shortage, Local: s.conn.LocalAddr()})
	}
}

// read delivers replies until the socket has retired and its last request is answered or too old.
func (s *socket) read(ctx context.Context) {
	defer s.close()
	defer context.AfterFunc(ctx, s.close)()

	retireAt := s.opened.Add(socketLife)
	_ = s.conn.SetReadDeadline(retireAt) // this fails only on a closed socket, as the read then does
	for retired := false; !retired || !s.closeIfDrained(); {
		switch err := s.receive(retired); {
		case errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrDeadlineExceeded) && retired:
			return
		case errors.Is(err, os.ErrDeadlineExceeded):
			retired = true
			_ = s.conn.SetReadDeadline(retireAt.Add(lifetime))
		case isUnreachable(err):
			// An ICMP error does not say which request caused it. It is news of the upstream, and one receiver passes it on.
			if receiver := s.anyReceiver(); receiver != nil {
				receiver.Receive(exchange.Result{Err: err, Fault: exchange.Unreachable, Local: s.conn.LocalAddr()})
			}
		}
	}
}

func (s *socket) anyReceiver() exchange.Receiver {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.pending {
		return w.receiver
	}
	return nil
}

func (s *socket) receiveOne() error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	n, err := s.conn.Read(buffer[:])
	if err == nil {
		s.deliver(buffer[:n])
	}
	return err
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

	var result exchange.Result
	isResponse := false
	if ok && awaited && w.guesses < maxGuesses {
		result, isResponse = w.query.Accept(packet, framing)
	}
	if !isResponse {
		s.countGuess(packet)
	}

	s.mu.Lock()
	if result.Reply != nil {
		delete(s.pending, id)
	} else {
		// A sound reply may still follow.
		s.strays++
	}
	s.mu.Unlock()
	if isResponse {
		s.heard.Store(true)
		s.silentAt.Store(0)
		result.Local = s.conn.LocalAddr()
		w.receiver.Receive(result)
	}
}

// countGuess holds a stray against the requests whose question it has. A forger who knows the port has
// only the id to find, and would else get thousands of tries at a reply that is then kept.
func (s *socket) countGuess(packet []byte) {
	var forged []exchange.Receiver
	s.mu.Lock()
	for id, w := range s.pending {
		if w.query.IsQuestionOf(packet) {
			if w.guesses++; w.guesses == maxGuesses {
				forged = append(forged, w.receiver)
			}
			s.pending[id] = w
		}
	}
	s.mu.Unlock()
	for _, receiver := range forged {
		receiver.Receive(exchange.Result{Err: errForged, Fault: exchange.Forged, Local: s.conn.LocalAddr()})
	}
}

// closeIfDrained takes no more requests from the moment at which it finds none.
func (s *socket) closeIfDrained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = s.closed || len(s.pending) == 0
	return s.closed
}

func (s *socket) close() {
	s.mu.Lock()
	s.closed = true
	clear(s.pending)
	s.mu.Unlock()
	_ = s.conn.Close() // a second close does nothing
}

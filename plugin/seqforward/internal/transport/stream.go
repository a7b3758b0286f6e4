package transport

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	coretransport "github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// stream is DNS over TCP or TLS. A connection carries one request at a time: many servers,
// CoreDNS among them, answer a connection's queries in order, so a slow one would hold up the rest.
type stream struct {
	config   Config
	protocol string
	workers  *workers

	mu sync.Mutex // guards idle
	// idle is a stack, so that the connections which a burst left over expire.
	idle []*connection
}

type connection struct {
	net.Conn
	// socket is Conn without TLS, whose Close never blocks.
	socket net.Conn
	opened time.Time
	expiry *time.Timer
}

func newStream(config Config) *stream {
	s := &stream{config: config, protocol: "tcp", workers: newWorkers()}
	if config.Scheme == coretransport.TLS {
		s.protocol = "tcp-tls"
	}
	return s
}

func (*stream) Datagrams() bool { return false }

func (s *stream) Send(request exchange.Request) { s.workers.run(request, s.exchange) }

func (s *stream) Close() {
	s.workers.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.idle {
		conn.expiry.Stop()
		_ = conn.socket.Close()
	}
	s.idle = nil
}

func (s *stream) exchange(ctx context.Context, request exchange.Request) exchange.Result {
	if s.config.Scheme == coretransport.TLS {
		request.Query = request.Query.Padded()
	}
	if !request.Fresh {
		if conn := s.takeIdle(); conn != nil {
			s.config.Connection(s.protocol, true)
			// The upstream may close an idle connection at any time (RFC 7766, section 6.2.4).
			if result := s.roundTrip(ctx, conn, request.Query); !wasLost(result) || ctx.Err() != nil {
				return result
			}
		}
	}
	s.config.Connection(s.protocol, false)
	conn, err := s.dial(ctx)
	if err == nil {
		return s.roundTrip(ctx, conn, request.Query)
	}
	// An upstream that takes no more connections still serves those that it has.
	if conn := s.takeIdle(); conn != nil {
		if result := s.roundTrip(ctx, conn, request.Query); !wasLost(result) {
			return result
		}
	}
	return s.config.connectFailed(ctx, err)
}

func (s *stream) dial(ctx context.Context) (*connection, error) {
	socket, err := s.config.tcpDialer().DialContext(ctx, "tcp", s.config.Addr.String())
	if err != nil {
		return nil, err
	}
	conn := &connection{Conn: socket, socket: socket, opened: time.Now()}
	if s.config.Scheme == coretransport.TLS {
		secured := tls.Client(socket, s.config.TLS)
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return nil, err
		}
		conn.Conn = secured
	}
	return conn, nil
}

// roundTrip keeps the connection only if it is known to be in step.
func (s *stream) roundTrip(ctx context.Context, conn *connection, query *exchange.Query) exchange.Result {
	keepOpen := context.AfterFunc(ctx, func() { _ = conn.socket.Close() })
	result := conn.ask(query)
	result.Local = conn.LocalAddr()
	if !keepOpen() || result.Err != nil || !s.putIdle(conn) {
		_ = conn.socket.Close()
	}
	return result
}

func wasLost(result exchange.Result) bool {
	return result.Err != nil && result.Fault != exchange.Unusable && result.Fault != exchange.Shortage
}

func (c *connection) ask(query *exchange.Query) exchange.Result {
	id := randomID()
	// If the write fails, so does the read, and only that has the reason which a TLS upstream gave.
	_, _ = c.Write(frame(query, id))
	for {
		packet, err := readFrame(c)
		if err != nil {
			return exchangeFailed(err)
		}
		if got, ok := exchange.ID(packet); !ok || got == id {
			result, _ := query.Accept(packet, exchange.Stream)
			return result
		}
	}
}

// frame puts the length before a message, for one write (RFC 7766, section 8).
func frame(query *exchange.Query, id uint16) []byte {
	framed := query.Append(make([]byte, 2, 128), id)
	binary.BigEndian.PutUint16(framed, uint16(len(framed)-2))
	return framed
}

func readFrame(r io.Reader) ([]byte, error) {
	var length [2]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	packet := make([]byte, binary.BigEndian.Uint16(length[:]))
	if _, err := io.ReadFull(r, packet); err != nil {
		return nil, err
	}
	return packet, nil
}

func (s *stream) takeIdle() *connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.idle) > 0 {
		conn := s.idle[len(s.idle)-1]
		s.idle = slices.Delete(s.idle, len(s.idle)-1, len(s.idle))
		if conn.expiry.Stop(); !s.config.tooOld(conn.opened, time.Now()) {
			return conn
		}
		_ = conn.socket.Close()
	}
	return nil
}

func (s *stream) putIdle(conn *connection) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.config.Expire == 0 || s.config.MaxIdle > 0 && len(s.idle) >= s.config.MaxIdle {
		return false
	}
	s.idle = append(s.idle, conn)
	conn.expiry = time.AfterFunc(s.config.Expire, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if i := slices.Index(s.idle, conn); i >= 0 {
			s.idle = slices.Delete(s.idle, i, i+1)
			_ = conn.socket.Close()
		}
	})
	return true
}

package transport

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"

	coretransport "github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// streamSession is DNS over TCP or TLS. It carries one request at a time: many servers,
// CoreDNS among them, answer a connection's queries in order, so a slow one would hold up the rest.
type streamSession struct {
	config *Config
	// socket is conn without TLS, whose Close never blocks.
	conn, socket net.Conn
}

func newStreamPool(config Config, protocol string) *pool {
	newSession := func(config *Config, _ *workers) session { return &streamSession{config: config} }
	return &pool{config: config, protocol: protocol, newSession: newSession, workers: newWorkers()}
}

func (s *streamSession) close() {
	if s.socket != nil {
		_ = s.socket.Close()
	}
}

// roundTrip calls the connection broken unless it is known to be in step.
func (s *streamSession) roundTrip(ctx context.Context, request exchange.Request) (result exchange.Result, broken bool) {
	if s.conn == nil {
		if err := s.dial(ctx); err != nil {
			return s.config.connectFailed(ctx, err), true
		}
	}
	keepOpen := context.AfterFunc(ctx, s.close)
	result = s.ask(request.Query)
	result.Local = s.conn.LocalAddr()
	return result, !keepOpen() || result.Err != nil
}

func (s *streamSession) dial(ctx context.Context) (err error) {
	s.socket, err = s.config.tcpDialer().DialContext(ctx, "tcp", s.config.Addr.String())
	if s.conn = s.socket; err != nil || s.config.Scheme != coretransport.TLS {
		return err
	}
	secured := tls.Client(s.socket, s.config.TLS)
	s.conn = secured
	return secured.HandshakeContext(ctx)
}

func (s *streamSession) ask(query *exchange.Query) exchange.Result {
	id := randomID()
	// If the write fails, so does the read, and only that has the reason which a TLS upstream gave.
	_, _ = s.conn.Write(frame(query, id))
	for {
		packet, err := readFrame(s.conn)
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

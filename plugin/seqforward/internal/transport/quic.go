package transport

import (
	"context"
	"errors"
	"net"

	"github.com/quic-go/quic-go"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

// The error codes of RFC 9250, section 4.3.
const (
	doqNoError          = 0
	doqRequestCancelled = 3
)

// quicSession is DNS over QUIC (RFC 9250): one connection, and a stream for each request.
type quicSession struct {
	config *Config
	end    context.CancelFunc

	// connected is closed once conn or err is set.
	connected chan struct{}
	conn      *quic.Conn
	err       error
}

func newQUICSession(config *Config, w *workers) session {
	ctx, end := context.WithCancel(w.ctx)
	s := &quicSession{config: config, end: end, connected: make(chan struct{})}
	if !w.spawn(func() { s.run(ctx) }) {
		s.err = errClosed
		close(s.connected)
	}
	return s
}

// run holds the connection until ctx ends.
func (s *quicSession) run(ctx context.Context) {
	socket, err := net.ListenUDP("udp", s.config.localUDPAddr())
	if err != nil {
		s.err = err
		close(s.connected)
		return
	}
	defer socket.Close()
	endpoint := &quic.Transport{Conn: socket}
	defer endpoint.Close()

	secure := s.config.TLS.Clone()
	secure.NextProtos = []string{"doq"}
	s.conn, s.err = endpoint.Dial(ctx, net.UDPAddrFromAddrPort(s.config.Addr), secure, &quic.Config{
		HandshakeIdleTimeout: lifetime,
		MaxIdleTimeout:       s.config.Expire + lifetime,
		// The upstream has no reason to open a stream.
		MaxIncomingStreams: -1, MaxIncomingUniStreams: -1,
	})
	close(s.connected)
	if s.err == nil {
		<-ctx.Done()
		_ = s.conn.CloseWithError(doqNoError, "")
	}
}

func (s *quicSession) close() { s.end() }

func (s *quicSession) roundTrip(ctx context.Context, request exchange.Request) (result exchange.Result, broken bool) {
	select {
	case <-s.connected:
	case <-ctx.Done():
		return exchange.Result{Err: ctx.Err()}, true
	}
	if s.err != nil {
		return s.config.connectFailed(ctx, s.err), true
	}

	packet, err := s.ask(ctx, request.Query)
	if err != nil {
		result = exchangeFailed(err)
	} else {
		result, _ = request.Query.Accept(packet, exchange.Stream)
	}
	result.Local = s.conn.LocalAddr()
	// The library fails the streams of a closed connection before it ends that context.
	return result, errors.Is(err, net.ErrClosed) || err != nil && s.conn.Context().Err() != nil
}

func (s *quicSession) ask(ctx context.Context, query *exchange.Query) ([]byte, error) {
	stream, err := s.conn.OpenStreamSync(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() {
		stream.CancelWrite(doqRequestCancelled)
		stream.CancelRead(doqRequestCancelled)
	})()
	// The stream is freed only once its end has been read or given up.
	defer stream.CancelRead(doqNoError)

	// The id must be 0, and the end of the stream marks the end of the query (RFC 9250, section 4.2).
	if _, err := stream.Write(frame(query, 0)); err != nil {
		stream.CancelWrite(doqRequestCancelled)
		return nil, err
	}
	if err := stream.Close(); err != nil {
		return nil, err
	}
	return readFrame(stream)
}

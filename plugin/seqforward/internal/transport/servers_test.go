package transport

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/pkg/doh"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/quic-go/quic-go"
)

// server is an upstream on real sockets. It never answers a name that starts with "slow".
type server struct {
	t    *testing.T
	addr netip.AddrPort
	// trust is a client's configuration that accepts the certificate, which is for example.com and 127.0.0.1.
	trust *tls.Config

	mu      sync.Mutex // guards the fields below
	queries []seenQuery
	hangUps []func()
	open    int
}

type seenQuery struct {
	*dns.Msg
	from netip.AddrPort
	// method and host are for HTTPS.
	method, host string
}

func (s *server) seen() []seenQuery {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queries
}

// answer returns nil for a query that is to stay unanswered.
func (s *server) answer(query seenQuery) []byte {
	s.mu.Lock()
	s.queries = append(s.queries, query)
	s.mu.Unlock()
	if name := query.Question[0].Name; len(name) > 4 && name[:4] == "slow" {
		return nil
	}
	reply := pack(answerTo(query.Msg))
	if query.Question[0].Name == "unparsable.test." {
		reply[len(reply)-5] = 5 // the length of the address
		reply = append(reply, 0)
	}
	return reply
}

func answerTo(query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.Answer = []dns.RR{test.A(query.Question[0].Name + " 5 IN A 192.0.2.1")}
	return reply
}

func pack(m *dns.Msg) []byte {
	wire, err := m.Pack()
	if err != nil {
		panic(err)
	}
	return wire
}

func unpack(wire []byte) *dns.Msg {
	m := new(dns.Msg)
	if err := m.Unpack(wire); err != nil {
		panic(err)
	}
	return m
}

func addrPort(addr net.Addr) netip.AddrPort { return netip.MustParseAddrPort(addr.String()) }

func (s *server) track(change int, hangUp func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open += change; hangUp != nil {
		s.hangUps = append(s.hangUps, hangUp)
	}
}

func (s *server) connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open
}

// accepted returns how many connections have been made since the last hangUp.
func (s *server) accepted() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.hangUps)
}

func (s *server) hangUp() {
	s.mu.Lock()
	hangUps := s.hangUps
	s.hangUps = nil
	s.mu.Unlock()
	for _, hangUp := range hangUps {
		hangUp()
	}
}

// startServer starts one of udp, tcp, tls, https, http1 (HTTPS without HTTP/2) and quic.
func startServer(t *testing.T, kind string, edits ...func(*tls.Config)) *server {
	t.Helper()
	s := &server{t: t}
	web := httptest.NewUnstartedServer(http.HandlerFunc(s.serveHTTP))
	web.EnableHTTP2, web.Config.ErrorLog = kind != "http1", log.New(io.Discard, "", 0)
	web.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.track(1, func() { _ = conn.(*tls.Conn).NetConn().Close() })
		case http.StateClosed:
			s.track(-1, nil)
		default:
		}
	}
	web.TLS = new(tls.Config)
	for _, edit := range edits {
		edit(web.TLS)
	}
	web.StartTLS()
	t.Cleanup(web.Close)
	t.Cleanup(s.hangUp)
	s.addr, s.trust = addrPort(web.Listener.Addr()), &tls.Config{RootCAs: web.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	secure := &tls.Config{Certificates: web.TLS.Certificates, ClientAuth: web.TLS.ClientAuth}

	switch kind {
	case "udp":
		s.addr = serveUDP(t, func(socket *net.UDPConn, query *dns.Msg, from netip.AddrPort) {
			if reply := s.answer(seenQuery{Msg: query, from: from}); reply != nil {
				_, _ = socket.WriteToUDPAddrPort(reply, from)
			}
		})
	case "tcp":
		s.serveStreams(must(net.Listen("tcp", "127.0.0.1:0")))
	case "tls":
		s.serveStreams(must(tls.Listen("tcp", "127.0.0.1:0", secure)))
	case "quic":
		secure.NextProtos = []string{"doq"}
		s.serveQUIC(secure)
	}
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listenUDP(t *testing.T) *net.UDPConn {
	socket := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func serveUDP(t *testing.T, handle func(*net.UDPConn, *dns.Msg, netip.AddrPort)) netip.AddrPort {
	socket := listenUDP(t)
	go func() {
		for buffer := make([]byte, dns.MaxMsgSize); ; {
			n, from, err := socket.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			handle(socket, unpack(buffer[:n]), from)
		}
	}()
	return addrPort(socket.LocalAddr())
}

// serveFrames takes a connection's queries strictly in turn, as CoreDNS does.
func (s *server) serveFrames(conn io.ReadWriter, from net.Addr) (answeredAll bool) {
	for {
		wire, err := readFrame(conn)
		if err != nil {
			return true
		}
		reply := s.answer(seenQuery{Msg: unpack(wire), from: addrPort(from)})
		if reply == nil {
			_, _ = io.Copy(io.Discard, conn)
			return false
		}
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
}

func (s *server) serveStreams(listener net.Listener) {
	s.addr = addrPort(listener.Addr())
	s.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.track(1, func() { _ = conn.Close() })
			go func() {
				defer s.track(-1, nil)
				defer conn.Close()
				s.serveFrames(conn, conn.RemoteAddr())
			}()
		}
	}()
}

func (s *server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	query, err := doh.RequestToMsg(r)
	if err != nil || r.URL.Path != doh.Path || query.Question[0].Name == "redirect.test." {
		http.Redirect(w, r, doh.Path, http.StatusTemporaryRedirect)
		return
	}
	switch value, kind, _ := strings.Cut(query.Question[0].Name, "."); kind {
	case "status.":
		w.WriteHeader(must(strconv.Atoi(value)))
		return
	case "age.":
		w.Header().Set("Age", value)
	}
	reply := s.answer(seenQuery{query, netip.MustParseAddrPort(r.RemoteAddr), r.Method, r.Host})
	if reply == nil {
		<-r.Context().Done()
	}
	_, _ = w.Write(reply)
}

func (s *server) serveQUIC(secure *tls.Config) {
	endpoint := &quic.Transport{Conn: listenUDP(s.t)}
	listener := must(endpoint.Listen(secure, &quic.Config{MaxIncomingStreams: 20, MaxIdleTimeout: time.Minute}))
	s.addr = addrPort(listener.Addr())
	s.t.Cleanup(func() { _ = endpoint.Close() })
	go func() {
		for {
			conn, err := listener.Accept(context.Background())
			if err != nil {
				return
			}
			s.track(1, func() { _ = conn.CloseWithError(0, "") })
			go func() {
				defer s.track(-1, nil)
				for {
					stream, err := conn.AcceptStream(context.Background())
					if err != nil {
						return
					}
					go func() {
						if s.serveFrames(stream, conn.RemoteAddr()) {
							_ = stream.Close()
						}
					}()
				}
			}()
		}
	}()
}

package transport

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

func TestMain(m *testing.M) {
	lifetime = time.Hour
	goleak.VerifyTestMain(m)
}

var (
	connected = []string{"tcp", "tls", "https", "http1", "quic"}
	allKinds  = append([]string{"udp"}, connected...)
)

func newLink(t *testing.T, kind string, addr netip.AddrPort, trust *tls.Config, edits ...func(*Config)) exchange.Link {
	config := Config{
		Scheme: map[string]string{"udp": "dns", "tcp": "dns", "tls": "tls", "https": "https", "http1": "https", "quic": "quic"}[kind],
		Addr:   addr, ForceTCP: kind == "tcp", TLS: trust.Clone(), DoHMethod: http.MethodPost, Expire: time.Hour,
		Connection: func(string, bool) {},
	}
	for _, edit := range edits {
		edit(&config)
	}
	link := New(config)
	t.Cleanup(link.Close)
	return link
}

// eachKind runs a test on a link to a server, for each of the kinds.
func eachKind(t *testing.T, kinds []string, test func(*testing.T, *server, exchange.Link), edits ...func(*Config)) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, kind)
			test(t, s, newLink(t, kind, s.addr, s.trust, edits...))
		})
	}
}

type results chan exchange.Result

func (r results) Receive(result exchange.Result) { r <- result }

func send(link exchange.Link, name string, edits ...func(*exchange.Request)) results {
	got := make(results, 16)
	request := exchange.Request{Query: exchange.MustQuery(name, dns.TypeA, true), Receiver: got}
	for _, edit := range edits {
		edit(&request)
	}
	link.Send(request)
	return got
}

func (r results) next(t *testing.T) exchange.Result {
	t.Helper()
	select {
	case result := <-r:
		return result
	case <-time.After(time.Minute):
		t.Fatal("no result")
		return exchange.Result{}
	}
}

func (r results) expectAnswer(t *testing.T, name string) {
	t.Helper()
	result := r.next(t)
	if want := test.A(name + " 5 IN A 192.0.2.1"); result.Reply == nil || len(result.Reply.Answer) != 1 || !dns.IsDuplicate(result.Reply.Answer[0], want) || result.Local == nil {
		t.Fatalf("%s: got %+v", name, result)
	}
}

func ask(t *testing.T, link exchange.Link, name string) {
	t.Helper()
	send(link, name).expectAnswer(t, name)
}

// askUntilAnswered allows for a request that is lost with a shared connection as that closes. The caller sends it again.
func askUntilAnswered(t *testing.T, link exchange.Link, name string) {
	t.Helper()
	eventually(t, "an answer", func() bool {
		result := send(link, name).next(t)
		if result.Reply == nil && (!link.(*pool).isShared || result.Fault != exchange.Lost) {
			t.Fatalf("%s: got %+v", name, result)
		}
		return result.Reply != nil
	})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func (s *server) ports() map[uint16]bool {
	ports := map[uint16]bool{}
	for _, query := range s.seen() {
		ports[query.from.Port()] = true
	}
	return ports
}

func TestEachRequestGetsItsOwnReply(t *testing.T) {
	eachKind(t, allKinds, func(t *testing.T, _ *server, link exchange.Link) {
		// More than the QUIC server allows streams, so those must be freed.
		var pending []results
		for i := range 60 {
			pending = append(pending, send(link, fmt.Sprintf("n%d.test.", i)))
		}
		for i, got := range pending {
			got.expectAnswer(t, fmt.Sprintf("n%d.test.", i))
		}
	})
}

func TestSlowQuestionDelaysNoOther(t *testing.T) {
	eachKind(t, allKinds, func(t *testing.T, s *server, link exchange.Link) {
		ask(t, link, "warm.test.")
		slow := send(link, "slow.test.")
		eventually(t, "the slow question arrives", func() bool { return len(s.seen()) == 2 })
		ask(t, link, "fast.test.")
		if len(slow) > 0 {
			t.Errorf("the slow question ended first: %+v", <-slow)
		}
	})
}

func TestSourceAddress(t *testing.T) {
	source := netip.MustParseAddr("127.0.0.9")
	eachKind(t, allKinds, func(t *testing.T, s *server, link exchange.Link) {
		if ask(t, link, "a.test."); s.seen()[0].from.Addr() != source {
			t.Errorf("the query came from %s", s.seen()[0].from)
		}
	}, func(c *Config) { c.Source = source })
}

func TestConnectionIsReusedAndMayBeClosed(t *testing.T) {
	eachKind(t, connected, func(t *testing.T, s *server, link exchange.Link) {
		eventually(t, "two questions in a row share a connection", func() bool {
			before := len(s.ports())
			ask(t, link, "a.test.")
			return len(s.ports()) == before
		})
		s.hangUp()
		// Over HTTP a request can be lost with its connection, and is then for the caller to send again.
		if result := send(link, "b.test.").next(t); result.Fault == exchange.Unreachable || result.Err != nil && s.seen()[0].method == "" {
			t.Errorf("after the upstream closed an idle connection: %+v", result)
		}
		askUntilAnswered(t, link, "c.test.")
	})
}

func TestFreshRequestLeavesASuspectConnection(t *testing.T) {
	eachKind(t, connected, func(t *testing.T, s *server, link exchange.Link) {
		ask(t, link, "a.test.")
		eventually(t, "a new connection", func() bool {
			send(link, "slow.test.", func(r *exchange.Request) { r.Fresh = true })
			time.Sleep(suspectAfter / 2)
			return len(s.ports()) > 1
		})
	})
}

func TestIdleConnectionsExpire(t *testing.T) {
	eachKind(t, connected, func(t *testing.T, s *server, link exchange.Link) {
		askUntilAnswered(t, link, "a.test.")
		eventually(t, "the connection closes", func() bool { return s.connections() == 0 })
		askUntilAnswered(t, link, "b.test.")
	}, func(c *Config) { c.Expire = 20 * time.Millisecond })
}

func TestOldConnectionsAreReplaced(t *testing.T) {
	eachKind(t, connected, func(t *testing.T, s *server, link exchange.Link) {
		for range 3 {
			ask(t, link, "a.test.")
		}
		if s.accepted() != 3 {
			t.Errorf("three questions used %d connections", s.accepted())
		}
	}, func(c *Config) { c.MaxAge = time.Nanosecond })
}

func TestIdleConnectionsAreBounded(t *testing.T) {
	eachKind(t, []string{"tcp"}, func(t *testing.T, s *server, link exchange.Link) {
		for range 5 {
			send(link, "a.test.", func(r *exchange.Request) { r.Fresh = true }).expectAnswer(t, "a.test.")
		}
		eventually(t, "two connections are left", func() bool { return s.connections() == 2 })
	}, func(c *Config) { c.MaxIdle = 2 })
}

func TestClosedPortIsUnreachable(t *testing.T) {
	// Nothing listens at this loopback address. QUIC does not hear of closed ports.
	for _, kind := range []string{"udp", "tcp", "tls", "https"} {
		link := newLink(t, kind, netip.MustParseAddrPort("127.77.0.1:1"), new(tls.Config))
		if result := send(link, "a.test.").next(t); result.Fault != exchange.Unreachable || !strings.Contains(result.Err.Error(), "refused") {
			t.Errorf("%s: got %+v", kind, result)
		}
	}
}

func TestCertificateIsChecked(t *testing.T) {
	eachKind(t, encrypted, func(t *testing.T, _ *server, link exchange.Link) { ask(t, link, "a.test.") },
		func(c *Config) { c.TLS.ServerName = "example.com" })

	for _, edit := range []func(*Config){func(c *Config) { c.TLS.ServerName = "other.test" }, func(c *Config) { c.TLS.RootCAs = nil }} {
		eachKind(t, encrypted, func(t *testing.T, s *server, link exchange.Link) {
			if result := send(link, "a.test.").next(t); result.Fault != exchange.Unreachable || !strings.Contains(result.Err.Error(), "certificate") || len(s.seen()) > 0 {
				t.Errorf("got %+v", result)
			}
		}, edit)
	}
}

func TestHTTPS(t *testing.T) {
	eachKind(t, []string{"https"}, func(t *testing.T, s *server, link exchange.Link) {
		ask(t, link, "a.test.")
		if q := s.seen()[0]; q.method != http.MethodGet || q.host != "example.com" || q.Id != 0 {
			t.Errorf("got %s for %s with id %d", q.method, q.host, q.Id)
		}
		if result := send(link, "redirect.test.").next(t); result.Fault == exchange.Unreachable || fmt.Sprint(result.Err) != "HTTP status 307 Temporary Redirect" {
			t.Errorf("a redirect gave %+v", result)
		}
	}, func(c *Config) { c.DoHMethod, c.TLS.ServerName = http.MethodGet, "example.com" })
}

func TestSendAfterClose(t *testing.T) {
	eachKind(t, allKinds, func(t *testing.T, _ *server, link exchange.Link) {
		ask(t, link, "a.test.")
		link.Close()
		if result := send(link, "b.test.").next(t); result.Err == nil || result.Fault == exchange.Unreachable {
			t.Errorf("got %+v", result)
		}
	})
}

func TestUDPPortsAndIDsVary(t *testing.T) {
	eachKind(t, []string{"udp"}, func(t *testing.T, s *server, link exchange.Link) {
		ids := map[uint16]bool{}
		for i := range 64 {
			ask(t, link, "a.test.")
			ids[s.seen()[i].Id>>8] = true
		}
		// 64 random bytes take about 57 values, and a counter's high byte one or two.
		if len(s.ports()) < 8 || len(ids) < 32 {
			t.Errorf("64 questions used %d ports, and %d values of the id's high byte", len(s.ports()), len(ids))
		}

		for _, query := range s.seen()[:8] {
			eventually(t, "the port is given up", func() bool {
				socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(query.from))
				return err == nil && socket.Close() == nil
			})
		}
		ask(t, link, "b.test.")
	})
}

func TestUDPForgeriesAreDroppedAndTheWaitGoesOn(t *testing.T) {
	t.Parallel()
	stranger := listenUDP(t)
	addr := serveUDP(t, func(socket *net.UDPConn, query *dns.Msg, from netip.AddrPort) {
		forge := func(edit func(*dns.Msg)) []byte {
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{test.A(query.Question[0].Name + " 5 IN A 203.0.113.66")}
			edit(reply)
			return pack(reply)
		}
		_, _ = stranger.WriteToUDPAddrPort(forge(func(*dns.Msg) {}), from)
		for _, packet := range [][]byte{
			forge(func(m *dns.Msg) { m.Id++ }),
			forge(func(m *dns.Msg) { m.Question[0].Name = "b.test." }),
			forge(func(m *dns.Msg) { m.Question = nil }),
			forge(func(m *dns.Msg) { m.Response = false }),
			{}, {1, 2, 3}, slices.Repeat([]byte{0xff}, 5000),
			pack(answerTo(query)),
			forge(func(*dns.Msg) {}),
		} {
			_, _ = socket.WriteToUDPAddrPort(packet, from)
		}
	})
	link := newLink(t, "udp", addr, nil)
	var all []results
	for i := range 100 { // enough for each socket to be retired for its strays
		// The names differ, so that a forgery for one cannot match the next by its id.
		name := fmt.Sprintf("n%d.test.", i)
		got := send(link, name)
		got.expectAnswer(t, name)
		all = append(all, got)
	}
	if slices.ContainsFunc(all, func(got results) bool { return len(got) > 0 }) {
		t.Error("a request got a second result")
	}
}

func TestOversizeDatagram(t *testing.T) {
	t.Parallel()
	addr := serveUDP(t, func(socket *net.UDPConn, query *dns.Msg, from netip.AddrPort) {
		reply := answerTo(query)
		reply.Answer, reply.Compress = slices.Repeat(reply.Answer, map[byte]int{'f': 200, 'o': 400}[query.Question[0].Name[0]]), true
		_, _ = socket.WriteToUDPAddrPort(pack(reply), from)
	})
	link := newLink(t, "udp", addr, nil)
	if reply := send(link, "fits.test.").next(t).Reply; reply.Truncated || len(reply.Answer) != 200 {
		t.Errorf("over 1232 bytes but whole: %d records, TC %v", len(reply.Answer), reply.Truncated)
	}
	// One of these lengths puts the end of the buffer between two records.
	for length := range 16 {
		if reply := send(link, "o"+strings.Repeat("x", length)+".test.").next(t).Reply; !reply.Truncated || len(reply.Answer) < 250 || len(reply.Answer) > 256 {
			t.Errorf("cut: %d records, TC %v", len(reply.Answer), reply.Truncated)
		}
	}
}

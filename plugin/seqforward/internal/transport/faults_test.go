package transport

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
)

var encrypted = []string{"tls", "https", "http1", "quic"}

func asProbe(r *exchange.Request) { r.Probe = true }

func TestRejectedClientCertificateIsAHardError(t *testing.T) {
	for _, kind := range encrypted {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, kind, func(c *tls.Config) { c.ClientAuth = tls.RequireAnyClientCert })
			link := newLink(t, kind, s.addr, s.trust)
			// In TLS 1.3 the rejection races with the first query, so each order gets its chance.
			rejections := 0
			eventually(t, "ten rejections", func() bool {
				switch result := send(link, "a.test.").next(t); {
				case result.Fault == exchange.Unreachable && strings.Contains(result.Err.Error(), "certificate"):
					rejections++
				case result.Fault == exchange.Lost && strings.Contains(fmt.Sprint(result.Err), "http2: client conn could not be established"):
					// If the rejection is first, net/http drops its reason. The caller sends again at once.
				default:
					t.Fatalf("got %+v", result)
				}
				return rejections == 10
			})
		})
	}
}

func TestHTTPStatus(t *testing.T) {
	eachKind(t, []string{"https", "http1"}, func(t *testing.T, _ *server, link exchange.Link) {
		for status, hard := range map[int]bool{401: true, 403: true, 404: true, 429: false, 400: false, 413: false, 503: false} {
			result := send(link, fmt.Sprintf("%d.status.", status)).next(t)
			if (result.Fault == exchange.Unreachable) != hard || !strings.Contains(result.Err.Error(), http.StatusText(status)) {
				t.Errorf("%d: got %+v", status, result)
			}
		}
		if result := send(link, "400.status.", asProbe).next(t); result.Fault != exchange.Unreachable {
			t.Errorf("a probe that got 400: %+v", result)
		}
	})
}

func TestAgeIsTakenOffTTLs(t *testing.T) {
	eachKind(t, []string{"https"}, func(t *testing.T, _ *server, link exchange.Link) {
		for age, want := range map[string]uint32{"2": 3, "60": 0, "99999999999999999999": 0, "junk": 5, "-1": 5} {
			if got := send(link, age+".age.").next(t).Reply.Answer[0].Header().Ttl; got != want {
				t.Errorf("with an Age of %s the TTL is %d, want %d", age, got, want)
			}
		}
	})
}

func TestEncryptedQueriesArePadded(t *testing.T) {
	for _, kind := range allKinds {
		eachKind(t, []string{kind}, func(t *testing.T, s *server, link exchange.Link) {
			ask(t, link, "a.test.")
			ask(t, link, "a-longer-name.test.")
			short, long := s.seen()[0].Len(), s.seen()[1].Len()
			if padded := short == 128 && long == 128; padded != (kind != "udp" && kind != "tcp") {
				t.Errorf("the queries have %d and %d bytes", short, long)
			}
		})
	}
}

func TestUnparsableReplyIsReportedAtOnce(t *testing.T) {
	eachKind(t, allKinds, func(t *testing.T, _ *server, link exchange.Link) {
		if result := send(link, "unparsable.test.").next(t); result.Fault != exchange.Unusable {
			t.Errorf("got %+v", result)
		}
	})
}

func TestARefusalBesideOpenRequestsIsNoHardError(t *testing.T) {
	eachKind(t, []string{"https", "http1"}, func(t *testing.T, s *server, link exchange.Link) {
		send(link, "slow.test.")
		eventually(t, "the first query", func() bool { return len(s.seen()) > 0 })
		if result := send(link, "403.status.", asProbe).next(t); result.Fault != exchange.Busy {
			t.Errorf("got %+v", result)
		}
	})
}

func TestGuessedIDsEndTheWaitOnUDP(t *testing.T) {
	forger, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer forger.Close()
	link := newLink(t, "udp", addrPort(forger.LocalAddr()), nil)
	for guesses, isTaken := range map[uint16]bool{maxGuesses - 1: true, maxGuesses: false} {
		got, packet := send(link, fmt.Sprintf("n%d.test.", guesses)), make([]byte, 512)
		n, from, err := forger.ReadFrom(packet)
		if err != nil {
			t.Fatal(err)
		}
		reply := answerTo(unpack(packet[:n]))
		reply.Id -= guesses
		for range guesses + 1 {
			_, _ = forger.WriteTo(pack(reply), from)
			reply.Id++
		}
		if result := got.next(t); (result.Reply != nil) != isTaken || (result.Fault == exchange.Forged) == isTaken {
			t.Errorf("after %d wrong ids: %+v", guesses, result)
		}
	}
}

func TestAnIdleConnectionServesWhenNoNewOneIsTaken(t *testing.T) {
	eachKind(t, []string{"tcp", "tls"}, func(t *testing.T, _ *server, link exchange.Link) {
		ask(t, link, "a.test.")
		link.(*pool).config.Addr = netip.MustParseAddrPort("127.77.0.1:1") // nothing listens there
		send(link, "b.test.", func(r *exchange.Request) { r.Fresh = true }).expectAnswer(t, "b.test.")
	})
}

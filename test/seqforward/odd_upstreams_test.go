package seqforward

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// endlessPatience makes a question that waits for its patience fail, so that no test needs a stopwatch.
const endlessPatience = "patience 1m"

// endlessSilence is for a test that keeps asking. Its upstreams stall whenever it does, and must not be taken for dead.
const endlessSilence = "silence 1m"

func startPair(t *testing.T, options ...string) (first *upstream.Server, server *coredns.Process) {
	t.Helper()
	first, second := e2e.StartPair(t)
	return first, e2e.Start(t, e2e.ServerBlock(e2e.SeqForward(first.Addr+" "+second.Addr, options...)))
}

func overTCP(server *coredns.Process) coredns.Client {
	client := server.Client
	client.TCP = true
	return client
}

func TestUnusableReplies(t *testing.T) {
	t.Parallel()
	first, server := startPair(t, endlessPatience, "failover none", "pin corp.test")

	first.SetFault(upstream.OverUDP(upstream.Unparsable))
	server.Expect("tcp-is-sound.test A", e2e.FirstSays)

	first.SetFault(upstream.Unparsable)
	server.Expect("unparsable.test A", e2e.SecondSays)
	overTCP(server).Expect("unparsable.test A", e2e.SecondSays)
	server.Expect("unparsable.corp.test A", "SERVFAIL")

	first.SetFault(upstream.BareFormErr)
	server.Expect("formerr.test A", e2e.SecondSays)
	overTCP(server).Expect("formerr.test A", e2e.SecondSays)
	if !t.Failed() {
		server.AwaitLog("the reply cannot be parsed", 1)
	}
}

func TestFormErrWithAnOPTRecordKeepsEDNS(t *testing.T) {
	t.Parallel()
	first, server := startPair(t)
	first.Set(func(query *dns.Msg) *dns.Msg {
		if query.IsEdns0() == nil {
			return upstream.Answering(e2e.FirstSays)(query)
		}
		return new(dns.Msg).SetRcode(query, dns.RcodeFormatError).SetEdns0(1232, false)
	})
	server.Expect("a.test A", "FORMERR")
}

func TestUpstreamThatTakesNoEDNS(t *testing.T) {
	t.Parallel()
	for _, withEDNS := range []upstream.Behaviour{upstream.Silent, upstream.Failing(dns.RcodeNotImplemented)} {
		first, server := startPair(t)
		first.Set(func(query *dns.Msg) *dns.Msg {
			if query.IsEdns0() != nil {
				return withEDNS(query)
			}
			return upstream.Answering(e2e.FirstSays)(query)
		})
		server.Expect("a.test A", e2e.FirstSays)
		server.Expect("b.test A", e2e.FirstSays)
	}
}

func TestAForgerWhoGuessesIDsIsNotBelieved(t *testing.T) {
	t.Parallel()
	first, server := startPair(t, "cache")
	first.SetFault(upstream.OverUDP(func(w dns.ResponseWriter, query *dns.Msg, reply func()) {
		if upstream.IsProbe(query) {
			reply()
			return
		}
		forged := upstream.Answering(upstream.Forged)(query)
		for wrongBy := 20; wrongBy >= 0; wrongBy-- {
			forged.Id = query.Id + uint16(wrongBy)
			_ = w.WriteMsg(forged)
		}
	}))
	server.Expect("a.test A", e2e.FirstSays)
}

func TestBlockedNameStaysBlocked(t *testing.T) {
	t.Parallel()
	first, server := startPair(t, "failover REFUSED", "serve_stale off")
	for _, code := range []uint16{dns.ExtendedErrorCodeBlocked, dns.ExtendedErrorCodeCensored, dns.ExtendedErrorCodeFiltered} {
		first.Set(upstream.Blocking(code))
		server.Expect("a.test A", "REFUSED")
	}
	// This one is about the client, not the name.
	first.Set(upstream.Blocking(dns.ExtendedErrorCodeProhibited))
	server.Expect("a.test A", e2e.SecondSays)
}

func TestUpstreamThatAnswersOnlyItsOwnZone(t *testing.T) {
	t.Parallel()
	first, second := e2e.StartPair(t)
	first.Set(upstream.OnlyZone("corp.test.", upstream.Answering(e2e.FirstSays)))
	// The upstream has a fifth of the silence to answer its first name, which is 0.6 s here.
	server := e2e.Start(t, e2e.ServerBlock("seqforward . "+first.Addr+" "+second.Addr+" {\nsilence 3s\n}"))
	server.Ask("www.outside.test A")
	server.AwaitLog("is down", 1)
	for i := range 10 {
		server.Expect(fmt.Sprintf("n%d.corp.test A", i), e2e.FirstSays)
	}
}

func TestDroppedSourcePorts(t *testing.T) {
	t.Parallel()
	first, server := startPair(t, endlessPatience)
	first.SetFault(upstream.DropsPorts(2))
	var asking sync.WaitGroup
	for client := range 8 {
		asking.Go(func() {
			for i := range 25 {
				server.Expect(fmt.Sprintf("n%d.client%d.test A", i, client), e2e.FirstSays)
			}
		})
	}
	asking.Wait()
}

// manyAddresses answers with more than fits in a datagram.
func manyAddresses(query *dns.Msg) *dns.Msg {
	reply := upstream.Answering(e2e.FirstSays)(query)
	reply.Answer = slices.Repeat(reply.Answer, manyCount)
	return reply
}

const manyCount = 200

func TestGlueGivesWayBeforeTC(t *testing.T) {
	t.Parallel()
	first, server := startPair(t)
	first.Set(func(query *dns.Msg) *dns.Msg {
		reply := upstream.Answering(e2e.FirstSays)(query)
		for i := range 13 {
			name := fmt.Sprintf("name-server-number-%d.test.", i)
			reply.Ns = append(reply.Ns, test.NS("test. 300 IN NS "+name))
			reply.Extra = append(reply.Extra, test.AAAA(name+" 300 IN AAAA 2001:db8::1"))
		}
		return reply
	})
	if reply := server.Ask("a.test A"); reply.Truncated || len(reply.Answer) != 1 {
		t.Errorf("a client without EDNS got\n%s", reply)
	}
	if reply := overTCP(server).Ask("a.test A"); len(reply.Ns) != 13 || len(reply.Extra) != 13 {
		t.Errorf("a client with room for all got\n%s", reply)
	}
}

func TestTruncatedReplyKeepsItsRecordsIfTCPFails(t *testing.T) {
	t.Parallel()
	first, server := startPair(t)
	first.Set(manyAddresses)
	first.SetFault(upstream.OverTCP(upstream.HangUp))
	if reply := server.Ask("a.test A"); !reply.Truncated || len(reply.Answer) < 20 {
		t.Errorf("got TC %v and %d records", reply.Truncated, len(reply.Answer))
	}
}

func TestTCPClientGetsTheWholeAnswer(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func() upstream.Fault{
		// That is longer than a UDP client waits for it.
		"slow TCP":               func() upstream.Fault { return upstream.OverTCP(upstream.Delayed(2200 * time.Millisecond)) },
		"first connection hangs": upstream.FirstConnectionHangs,
	} {
		for _, option := range []string{"", "prefer_udp"} {
			t.Run(name+" "+option, func(t *testing.T) {
				t.Parallel()
				first, server := startPair(t, option)
				first.Set(manyAddresses)
				first.SetFault(fault())
				var udpClient sync.WaitGroup
				defer udpClient.Wait()
				udpClient.Go(func() { _, _ = server.Try(coredns.Query("a.test A")) })
				coredns.Eventually(t, func() error {
					if first.Questions() < 2 {
						return fmt.Errorf("%d questions", first.Questions())
					}
					return nil
				})
				if reply := overTCP(server).Ask("a.test A"); reply.Truncated || len(reply.Answer) != manyCount {
					t.Errorf("got TC %v and %d records", reply.Truncated, len(reply.Answer))
				}
			})
		}
	}
}

func TestBufsize(t *testing.T) {
	t.Parallel()
	var offered atomic.Uint32
	only := upstream.Start(t, func(query *dns.Msg) *dns.Msg {
		if !upstream.IsProbe(query) {
			offered.Store(uint32(query.IsEdns0().UDPSize()))
		}
		return upstream.Answering(e2e.FirstSays)(query)
	})
	for line, want := range map[string]uint32{"bufsize 600": 600, "bufsize 4096": 1232, "": 1232} {
		server := e2e.Start(t, e2e.ServerBlock(line, e2e.SeqForward(only.Addr)))
		for _, query := range []*dns.Msg{coredns.Query("a.test A"), coredns.Query("b.test A").SetEdns0(4096, false)} {
			if server.Exchange(query); offered.Load() != want {
				t.Errorf("with %q the upstream was offered %d bytes, want %d", line, offered.Load(), want)
			}
		}
	}
}

func TestCancel(t *testing.T) {
	t.Parallel()
	only := upstream.Start(t, upstream.Silent)
	server := e2e.Start(t, e2e.ServerBlock("cancel 100ms", e2e.SeqForward(only.Addr)))
	server.Expect("a.test A", "SERVFAIL")
	server.AwaitLog("[ERROR] plugin/errors: 2 a.test. A: ", 1)
	expectInLog(t, server, "context deadline exceeded")
}

func TestTimeoutsAreConsolidatedAsThoseOfForward(t *testing.T) {
	t.Parallel()
	only := upstream.Start(t, upstream.Silent)
	server := e2e.Start(t, ".:{dns} {\nbind 127.0.0.1\nerrors {\nconsolidate 10ms \".* i/o timeout$\" warning\n}\n"+e2e.SeqForward(only.Addr)+"\n}")
	server.Expect("a.test A", "SERVFAIL")
	server.AwaitLog("plugin/errors: ", 1)
	expectInLog(t, server, "[WARNING] plugin/errors: 1 errors like")
}

func TestManyStubZonesOpenFewSockets(t *testing.T) {
	t.Parallel()
	only := upstream.Start(t, upstream.Answering(e2e.FirstSays))
	corefile := ""
	for i := range 200 {
		corefile += fmt.Sprintf("zone%d.test:{dns} {\nbind 127.0.0.1\nseqforward . %s\n}\n", i, only.Addr)
	}
	var mu sync.Mutex
	ports := map[int]bool{}
	only.SetFault(func(w dns.ResponseWriter, _ *dns.Msg, reply func()) {
		mu.Lock()
		ports[w.RemoteAddr().(*net.UDPAddr).Port] = true
		mu.Unlock()
		reply()
	})
	server := e2e.Start(t, corefile)
	mu.Lock()
	// 16 stanzas are probed, each up to three times.
	if len(ports) > 48 {
		t.Errorf("the start used %d sockets", len(ports))
	}
	mu.Unlock()
	server.Expect("a.zone199.test A", e2e.FirstSays)
}

func expectInLog(t *testing.T, server *coredns.Process, text string) {
	t.Helper()
	if !strings.Contains(server.Log(), text) {
		t.Errorf("%q is not in the log", text)
	}
}

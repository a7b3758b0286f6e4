package seqforward

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	tap "github.com/dnstap/golang-dnstap"
	"github.com/miekg/dns"
	"google.golang.org/protobuf/proto"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestFailoverAsOnCallSeesIt(t *testing.T) {
	t.Parallel()
	first, second := e2e.StartPair(t)
	corefile := func(options ...string) string {
		return e2e.ServerBlock("multisocket 2", "metadata", `log . "{name} from {/forward/upstream}"`, e2e.SeqForward(first.Addr+" "+second.Addr, options...))
	}
	server := e2e.Start(t, corefile())
	server.Expect("a.test A", e2e.FirstSays)
	server.AwaitLog("a.test. from "+first.Addr, 1)
	server.AwaitMetric(e2e.Positive, e2e.StateMetric, e2e.ToLabel(first), `state="up"`, `from="."`)
	if second.Questions() > 0 {
		t.Error("the second upstream was asked while the first was well")
	}

	first.Set(upstream.Silent)
	// A server that is short of CPU takes longer over its verdict, perhaps longer than this question lasts.
	server.Ask("b.test A")
	server.AwaitLog("[WARNING] plugin/seqforward: Upstream "+first.Addr+" for . is down: no reply for ", 1)
	server.Expect("b.test A", e2e.SecondSays)
	server.AwaitLog("b.test. from "+second.Addr, 1)
	for name, labels := range map[string][]string{
		e2e.StateMetric:                             {e2e.ToLabel(first), `state="down"`},
		"coredns_seqforward_failovers_total":        {e2e.ToLabel(first), `reason="down"`},
		"coredns_seqforward_resends_total":          {e2e.ToLabel(first)},
		"coredns_seqforward_fallback_answers_total": {e2e.ToLabel(second)},
		// What dashboards for stock read.
		"coredns_proxy_request_duration_seconds_count": {e2e.ToLabel(second), `proxy_name="forward"`, `rcode="NOERROR"`},
		"coredns_proxy_healthcheck_failures_total":     {e2e.ToLabel(first), `proxy_name="forward"`},
		"coredns_proxy_conn_cache_misses_total":        {e2e.ToLabel(first), `proxy_name="forward"`, `proto="udp"`},
	} {
		server.AwaitMetric(e2e.Positive, name, labels...)
	}

	server.FailToReload(corefile("policy fastest"))
	server.Reload(corefile("fallback_ttl 2"))
	if down, _ := server.Metric(e2e.StateMetric, e2e.ToLabel(first), `state="down"`); down != 1 {
		t.Error("the reload forgot that the first upstream is down")
	}
	if ttl := server.Ask("c.test A").Answer[0].Header().Ttl; ttl != 2 {
		t.Errorf("a fallback's answer has a TTL of %d", ttl)
	}

	first.Set(upstream.Answering(e2e.FirstSays))
	server.Await("d.test A", e2e.FirstSays)
	server.AwaitLog("[INFO] plugin/seqforward: Upstream "+first.Addr+" for . is back in use: ", 1)
	if lines := strings.Count(server.Log(), "plugin/seqforward: Upstream"); lines != 2 {
		t.Errorf("one outage took %d log lines", lines)
	}
}

func TestStockCacheServesStaleWhenAllUpstreamsAreGone(t *testing.T) {
	t.Parallel()
	only := upstream.Start(t, upstream.Answering(e2e.FirstSays))
	server := e2e.Start(t, e2e.ServerBlock(e2e.SeqForward(only.Addr, "serve_stale off"), "cache {\nsuccess 1000 1 1\nserve_stale 1h verify\n}"))
	server.Expect("a.test A", e2e.FirstSays)

	only.Set(upstream.Silent)
	server.Expect("never-cached.test A", "SERVFAIL")
	server.AwaitLog("is down", 1)
	server.Expect("nor-this.test A", "SERVFAIL")
	server.AwaitLog("nor-this.test. A: no reply from "+only.Addr+" (down)", 1)
	server.Expect("a.test A", e2e.FirstSays)
	for _, name := range []string{"coredns_cache_served_stale_total", "coredns_forward_healthcheck_broken_total", "coredns_seqforward_unanswered_total"} {
		server.AwaitMetric(e2e.Positive, name)
	}
}

// The upstream is CoreDNS's own server for each transport.
func TestEncryptedUpstreams(t *testing.T) {
	t.Parallel()
	cert, key := e2e.NewCertificate(t, "dns.test")
	resolver := upstream.Start(t, upstream.Answering("127.0.0.1"))

	for _, scheme := range []string{"tls", "https", "quic"} {
		t.Run(scheme, func(t *testing.T) {
			far := e2e.Start(t, fmt.Sprintf("%s://.:{dns} {\nbind 127.0.0.1\ntls %s %s\nhosts {\n%s a.test\n}\n}", scheme, cert, key, e2e.FirstSays))
			_, port, _ := net.SplitHostPort(far.Addr)
			for _, stanza := range []string{
				e2e.SeqForward(scheme+"://"+far.Addr, "tls "+cert, "tls_servername dns.test"),
				e2e.SeqForward(scheme+"://127.0.0.1%dns.test:"+port, "tls "+cert),
				e2e.SeqForward(scheme+"://dns.test:"+port, "tls "+cert, "resolver "+resolver.Addr),
			} {
				e2e.Start(t, e2e.ServerBlock(stanza)).Expect("a.test A", e2e.FirstSays)
			}

			_, second := e2e.StartPair(t)
			untrusting := e2e.Start(t, e2e.ServerBlock(e2e.SeqForward(scheme+"://"+far.Addr+" "+second.Addr, "tls "+cert, "tls_servername other.test")))
			untrusting.Expect("a.test A", e2e.SecondSays)
			untrusting.AwaitLog("certificate is valid for dns.test, not other.test", 1)
		})
	}
}

func TestLoopIsStillCaught(t *testing.T) {
	t.Parallel()
	_, second := e2e.StartPair(t)
	for name, list := range map[string]func(self, relay string) string{
		"to itself":                 func(self, _ string) string { return self },
		"to itself before another":  func(self, _ string) string { return self + " " + second.Addr },
		"by a relay before another": func(_, relay string) string { return relay + " " + second.Addr },
	} {
		t.Run(name, func(t *testing.T) {
			server := coredns.New(t)
			relay := upstream.Start(t, func(query *dns.Msg) *dns.Msg {
				reply, _, _ := (&dns.Client{Timeout: time.Second}).Exchange(query, server.Addr)
				return reply
			})
			server.Launch(e2e.Binary, e2e.ServerBlock("loop", e2e.SeqForward(list(server.Addr, relay.Addr))))
			if status := server.AwaitExit(); status != 1 || !strings.Contains(server.Log(), "plugin/loop: Loop") {
				t.Errorf("exit status %d", status)
			}
		})
	}
}

func TestChaosAndExtendedErrors(t *testing.T) {
	t.Parallel()
	first, second := e2e.StartPair(t)
	first.Set(func(query *dns.Msg) *dns.Msg {
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Qclass == dns.ClassCHAOS {
			reply.Answer = []dns.RR{test.TXT(q.Name + ` 0 CH TXT "first"`)}
		} else if reply.Rcode = dns.RcodeServerFailure; query.IsEdns0() != nil {
			reply.SetEdns0(1232, false).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeDNSBogus}}
		}
		return reply
	})
	server := e2e.Start(t, e2e.ServerBlock(e2e.SeqForward(first.Addr+" "+second.Addr)))

	chaos := coredns.Query("version.bind TXT")
	chaos.Question[0].Qclass = dns.ClassCHAOS
	if got := coredns.Short(server.Exchange(chaos)); !slices.Equal(got, []string{`"first"`}) {
		t.Errorf("class CH: got %s", got)
	}

	if reply := server.Ask("bogus.test A"); reply.Rcode != dns.RcodeServerFailure || reply.IsEdns0() != nil {
		t.Errorf("a client without EDNS got\n%s", reply)
	}
	if reply := server.Exchange(coredns.Query("bogus.test A").SetEdns0(1232, false)); !strings.Contains(reply.String(), "DNSSEC Bogus") {
		t.Errorf("a client with EDNS got\n%s", reply)
	}
}

func TestDnstap(t *testing.T) {
	t.Parallel()
	first, second := e2e.StartPair(t)
	first.Set(upstream.Failing(dns.RcodeRefused))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	frames := make(chan []byte, 100)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			if input, err := tap.NewFrameStreamInput(conn, true); err == nil {
				input.ReadInto(frames)
			}
		}
	}()

	server := e2e.Start(t, e2e.ServerBlock("dnstap tcp://"+listener.Addr().String()+" full", e2e.SeqForward(first.Addr+" "+second.Addr)))
	server.Expect("a.test A", e2e.SecondSays)

	var got []string
	for len(got) < 4 {
		var payload tap.Dnstap
		select {
		case frame := <-frames:
			if err := proto.Unmarshal(frame, &payload); err != nil {
				t.Fatal(err)
			}
		case <-time.After(time.Minute):
			t.Fatalf("got only %q", got)
		}
		m, content := payload.GetMessage(), new(dns.Msg)
		if strings.HasPrefix(m.GetType().String(), "FORWARDER") && content.Unpack(append(m.GetQueryMessage(), m.GetResponseMessage()...)) == nil && m.GetQueryPort() != 0 {
			got = append(got, fmt.Sprintf("%s %s %s:%d %s %s", m.GetType(), m.GetSocketProtocol(), net.IP(m.GetResponseAddress()), m.GetResponsePort(),
				content.Question[0].Name, dns.RcodeToString[content.Rcode]))
		}
	}
	want := []string{
		"FORWARDER_QUERY UDP " + first.Addr + " a.test. NOERROR", "FORWARDER_RESPONSE UDP " + first.Addr + " a.test. REFUSED",
		"FORWARDER_QUERY UDP " + second.Addr + " a.test. NOERROR", "FORWARDER_RESPONSE UDP " + second.Addr + " a.test. NOERROR",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBesideStockForward(t *testing.T) {
	t.Parallel()
	first, second := e2e.StartPair(t)
	server := e2e.Start(t, e2e.ServerBlock(e2e.SeqForward(second.Addr), "forward corp.test "+first.Addr))
	server.AwaitLog("forward (Corefile:10) shares this server block and is asked first", 1)
	server.Expect("a.corp.test A", e2e.FirstSays)
	server.Expect("a.test A", e2e.SecondSays)
}

// A resolv.conf can name no port, so its servers are loopback addresses where nothing listens.
func TestResolvConfIsFollowed(t *testing.T) {
	t.Parallel()
	_, last := e2e.StartPair(t)
	server := coredns.New(t)
	server.WriteFile("resolv.conf", "\ufeffnameserver 127.77.0.1 # primary\r\nnameserver junk\r\n")
	server.Start(e2e.Binary, e2e.ServerBlock(e2e.SeqForward(filepath.Join(server.Dir, "resolv.conf")+" "+last.Addr)))
	server.AwaitLog(`resolv.conf:2: skipping "nameserver junk"`, 1)
	server.Expect("a.test A", e2e.SecondSays)
	server.AwaitLog("Upstream 127.77.0.1:53 for . is down", 1)

	server.WriteFile("resolv.conf", "nameserver 127.77.0.2\nnameserver 127.77.0.1\n")
	server.AwaitLog("The upstreams for . are now 127.77.0.2:53, 127.77.0.1:53, "+last.Addr, 1)
	if down, _ := server.Metric(e2e.StateMetric, `to="127.77.0.1:53"`, `state="down"`); down != 1 {
		t.Error("an upstream that stayed lost its health")
	}

	server.WriteFile("resolv.conf", "nameserver 127.77.0.2\n")
	server.AwaitLog("The upstreams for . are now 127.77.0.2:53, "+last.Addr, 1)
	server.WriteFile("resolv.conf", "")
	server.AwaitLog("Keeping the last good servers", 1)
	server.Expect("b.test A", e2e.SecondSays)
	if _, found := server.Metric(e2e.StateMetric, `to="127.77.0.1:53"`); found {
		t.Error("an upstream that has gone still has a state")
	}
	server.AwaitMetric(e2e.Positive, e2e.StateMetric, `to="127.77.0.2:53"`, `state="down"`)
}

func TestReloadsLeakNoGoroutines(t *testing.T) {
	t.Parallel()
	first, second := e2e.StartPair(t)
	corefile := e2e.ServerBlock(e2e.SeqForward(first.Addr+" "+second.Addr, endlessSilence), "seqforward tcp.test "+first.Addr+" {\nforce_tcp\n}")
	server := e2e.Start(t, corefile)
	server.AwaitExpress()
	before, _ := server.Metric("go_goroutines")
	defer server.KeepAsking("a.test A", e2e.FirstSays)()

	// This one fails only when it comes to listen, after the plugins have started.
	taken := upstream.Start(t, upstream.Silent)
	for range 10 {
		server.Reload(corefile)
		server.FailToReload(strings.Replace(".:{dns} {\nbind 127.0.0.1\n"+e2e.SeqForward(first.Addr+" "+second.Addr)+"\n}", "{dns}", strings.Split(taken.Addr, ":")[1], 1))
	}
	// The sockets in use have a reader each, and a leak would be at least two goroutines a reload.
	server.AwaitMetric(func(count float64) bool { return count < before+18 }, "go_goroutines")
}

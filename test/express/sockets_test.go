//go:build linux

package express

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestEachWayToBind(t *testing.T) {
	t.Parallel()
	for bind, hosts := range map[string][]string{
		"":                             {"127.0.0.1", "127.0.0.2", "::1"},
		"bind 127.0.0.1 127.0.0.2 ::1": {"127.0.0.1", "127.0.0.2", "::1"},
		"multisocket 3":                {"127.0.0.2", "::1"},
	} {
		server := e2e.Start(t, strings.Replace(e2e.ServerBlock("express", sampleCluster()), "bind 127.0.0.1", bind, 1))
		_, port, _ := net.SplitHostPort(server.Addr)
		for _, host := range hosts {
			client := coredns.Client{T: t, Addr: net.JoinHostPort(host, port)}
			awaitLanes(t, server, client)
			// A name of each address's own takes the chain first, and is then reused.
			name := strings.NewReplacer(".", "-", ":", "-").Replace(host) + "x.shop.svc.cluster.local A"
			awaitReuse(t, server, client, name, "NXDOMAIN")
		}
	}
}

func TestReloadsTakeEffectAtOnceAndLoseNothing(t *testing.T) {
	t.Parallel()
	corefile := func(ttl int, lines ...string) string {
		return e2e.ServerBlock(append(lines, sampleCluster(fmt.Sprint("ttl ", ttl)))...)
	}
	server := start(t, corefile(1, "express"))
	before := server.RestingFootprint()
	stop := server.KeepAsking(web, webAddr)

	for i, lines := range [][]string{
		{"express"}, {"express", "multisocket 4"}, {"express"}, {"multisocket 2"}, {"express", "multisocket 2"}, {}, {"express"},
	} {
		ttl := 10 + i
		server.Reload(corefile(ttl, lines...))
		server.FailToReload(corefile(99, "express", "typo"))
		if got := server.Ask(web).Answer[0].Header().Ttl; int(got) != ttl {
			t.Errorf("after a reload to %q the TTL is %d, want %d", lines, got, ttl)
		}
		if len(lines) > 0 && lines[0] == "express" {
			awaitReuse(t, server, server.Client, web, webAddr)
		}
	}
	stop()
	awaitLanes(t, server, server.Client)
	server.AwaitFootprint(before)
}

func TestReloadsKeepTheSockets(t *testing.T) {
	t.Parallel()
	corefile := e2e.ServerBlock("express", sampleCluster())
	server := start(t, corefile)
	flood := dial(t, coredns.Client{Addr: server.Addr, From: flooder})
	resume := server.Pause()
	for range 3000 {
		send(t, flood, web)
	}
	resume()

	// The count is the kernel's own, of each socket.
	const drops = "coredns_express_kernel_drops_total"
	server.AwaitMetric(e2e.Positive, drops)
	for range 40 {
		server.Reload(corefile)
	}
	if metric(server, drops) == 0 {
		t.Error("a reload has opened new sockets")
	}
}

func TestAQuestionUnderWayOutlivesAReloadAndTheEnd(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}, 100), make(chan struct{})
	defer close(release)
	resolver := upstream.Start(t, func(query *dns.Msg) *dns.Msg {
		if strings.HasPrefix(query.Question[0].Name, "slow") {
			arrived <- struct{}{}
			<-release
		}
		return upstream.Answering(e2e.FirstSays)(query)
	})
	// With so long a silence, no question is sent twice.
	corefile := e2e.ServerBlock("express", e2e.SeqForward(resolver.Addr, "force_tcp", "silence 1m"))
	server := start(t, corefile)
	// This shows that CoreDNS listens for signals, so none below is lost.
	server.Reload(corefile)

	for i, step := range []struct {
		signal syscall.Signal
		logged string
		times  int
	}{{syscall.SIGUSR1, "SIGUSR1: Reloading", 2}, {syscall.SIGTERM, "SIGTERM", 1}} {
		conn := dial(t, server.Client)
		if err := conn.WriteMsg(coredns.Query(fmt.Sprintf("slow%d.test A", i))); err != nil {
			t.Fatal(err)
		}
		<-arrived
		server.Signal(step.signal)
		server.AwaitLog(step.logged, step.times)
		release <- struct{}{}
		// On a very slow machine the answer is SERVFAIL. What matters is that one comes.
		receive(t, conn)
		server.AwaitLog("Reloading complete", 2)
	}
	if status := server.AwaitExit(); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestASecondProcessOnThePortCostsNoAnswer(t *testing.T) {
	t.Parallel()
	first := start(t, e2e.ServerBlock("express", sampleCluster()))
	_, port, _ := net.SplitHostPort(first.Addr)
	second := e2e.Start(t, strings.Replace(e2e.ServerBlock("express", sampleCluster()), "{dns}", port, 1))
	askFromMany := func() {
		for n := range 100 {
			coredns.Client{T: t, Addr: first.Addr, From: fmt.Sprint("127.0.3.", n+1)}.Expect(web, webAddr)
		}
	}
	askFromMany()
	second.Kill()
	askFromMany()
	awaitLanes(t, first, first.Client)
}

func TestBesideOtherUsersOfTheSocket(t *testing.T) {
	t.Parallel()
	shedBlock := "stub.test:{dns} {\nbind 127.0.0.1\nshed\nwhoami\n}\n"
	for _, corefile := range []string{e2e.ServerBlock("express", "shed", sampleCluster()), e2e.ServerBlock("express", sampleCluster()) + shedBlock} {
		server := start(t, corefile)
		server.AwaitLog("has no effect on the packets that express reads", 1)
		awaitReuse(t, server, server.Client, web, webAddr)
	}

	server := e2e.Start(t, e2e.ServerBlock("express", "proxyproto", sampleCluster()))
	server.AwaitLog("as usual, without batches or fair sockets: proxyproto (Corefile:7) needs CoreDNS's own socket", 1)
	server.Expect(web, webAddr)
}

//go:build linux

package express

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestReusedAddressesAreShuffledOnlyBehindLoadbalance(t *testing.T) {
	t.Parallel()
	const db = "db.shop.svc.cluster.local A"
	for line, wantOrders := range map[string]int{"loadbalance": 2, "": 1} {
		server := start(t, e2e.ServerBlock("express", line, sampleCluster()))
		awaitReuse(t, server, server.Client, db, "10.244.1.10", "10.244.2.11")
		firsts := map[string]bool{}
		for range 64 {
			firsts[server.Ask(db).Answer[0].String()] = true
		}
		if server.AwaitMetric(func(count float64) bool { return count > 64 }, reusedMetric); len(firsts) != wantOrders {
			t.Errorf("with %q the first addresses are %v", line, firsts)
		}
	}
}

func TestAReusedDenialHasThePresentSerial(t *testing.T) {
	t.Parallel()
	ns := e2e.NewNamespace(t, nil)
	server := start(t, e2e.ServerBlock("express", e2e.ClusterRecords("cluster.local", "kubeconfig "+e2e.StockUser(t).Kubeconfig)))
	const denied = "nonsense.cluster.local A"
	awaitReuse(t, server, server.Client, denied, "NXDOMAIN")
	serial := func() uint32 { return server.Ask(denied).Ns[0].(*dns.SOA).Serial }

	first, changes := serial(), 0
	coredns.Eventually(t, func() error {
		changes++
		if ns.Service(fmt.Sprint("s", changes), e2e.Headless); serial() == first {
			return errors.New("the serial does not move")
		}
		return nil
	})
	server.AwaitMetric(func(count float64) bool { return count >= float64(2+changes) }, reusedMetric)
}

func TestCachedRepliesAgeAndEndWithTheCachesCopy(t *testing.T) {
	t.Parallel()
	answering := func(ttl int, addr string) upstream.Behaviour {
		return func(query *dns.Msg) *dns.Msg {
			reply := new(dns.Msg).SetReply(query)
			reply.Answer = []dns.RR{test.A(fmt.Sprint(query.Question[0].Name, " ", ttl, " A ", addr))}
			return reply
		}
	}
	resolver := upstream.Start(t, answering(1000, e2e.FirstSays))
	server := start(t, e2e.ServerBlock("express", e2e.SeqForward(resolver.Addr, "cache")))
	awaitReuse(t, server, server.Client, "long.test A", e2e.FirstSays)
	ttl := func() uint32 { return server.Ask("long.test A").Answer[0].Header().Ttl }
	first := ttl()
	coredns.Eventually(t, func() error {
		if now := ttl(); now >= first {
			return fmt.Errorf("the TTL is still %d", now)
		}
		return nil
	})

	resolver.Set(answering(5, e2e.FirstSays))
	awaitReuse(t, server, server.Client, "short.test A", e2e.FirstSays)
	resolver.Set(answering(5, e2e.SecondSays))
	coredns.Eventually(t, func() error {
		record := server.Ask("short.test A").Answer[0].(*dns.A)
		if record.Hdr.Ttl == 0 || record.Hdr.Ttl > 5 {
			t.Fatalf("got %s", record)
		}
		if record.A.String() != e2e.SecondSays {
			return errors.New("the old address stays")
		}
		return nil
	})
}

func TestWhatOnlyAnUpstreamGaveIsNotReused(t *testing.T) {
	t.Parallel()
	for _, cache := range []string{"", "cache {\ndisable success test\n}"} {
		resolver := upstream.Start(t, upstream.Answering(e2e.FirstSays))
		server := start(t, e2e.ServerBlock("express", cache, "forward . "+resolver.Addr))
		for range 5 {
			server.Expect("a.test A", e2e.FirstSays)
		}
		resolver.Set(upstream.Answering(e2e.SecondSays))
		server.Expect("a.test A", e2e.SecondSays)
	}
}

func TestPluginsThatMustSeeEachQuestionDo(t *testing.T) {
	t.Parallel()
	inside, outside := coredns.Client{T: t, From: "127.0.0.8"}, coredns.Client{T: t, From: "127.0.0.9"}
	askBoth := func(server *coredns.Process, wantOutside string) {
		inside.Addr, outside.Addr = server.Addr, server.Addr
		for range 5 {
			inside.Expect(web, webAddr)
			outside.Expect(web, wantOutside)
		}
		if reused := metric(server, reusedMetric); reused > 0 {
			t.Errorf("%v replies were reused", reused)
		}
	}

	server := start(t, e2e.ServerBlock("express", `log . "asked by {remote}"`, sampleCluster()))
	server.AwaitLog("plugin/express: Corefile:6 - Replies are not reused, because log (Corefile:7) must see each question.", 1)
	askBoth(server, webAddr)
	server.AwaitLog("asked by 127.0.0.8", 5)

	server = start(t, e2e.ServerBlock("express", "acl {\nblock net 127.0.0.9\n}", sampleCluster()))
	askBoth(server, "REFUSED")

	otherView := ".:{dns} {\nbind 127.0.0.1\nview outside {\nexpr client_ip() == '127.0.0.9'\n}\nerratic {\ndrop 0\n}\n}\n"
	server = start(t, otherView+e2e.ServerBlock("express", sampleCluster()))
	server.AwaitLog("because view (Corefile:3)", 1)
	askBoth(server, "192.0.2.53")
}

func TestABlockWithoutExpressIsNotReused(t *testing.T) {
	t.Parallel()
	resolver := upstream.Start(t, upstream.Answering(e2e.FirstSays))
	server := start(t, e2e.ServerBlock("express", sampleCluster())+"stub.test:{dns} {\nbind 127.0.0.1\nlog\ncache\nforward . "+resolver.Addr+"\n}\n")
	for range 5 {
		server.Expect("a.stub.test A", e2e.FirstSays)
	}
	server.AwaitLog("a.stub.test.", 5)
	awaitReuse(t, server, server.Client, web, webAddr)
	if strings.Contains(server.Log(), "not reused") {
		t.Error("another block's log plugin rules reuse out")
	}
}

//go:build linux

package express

import (
	"errors"
	"fmt"
	"os/exec"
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
	if strings.Contains(server.Log(), "because log") {
		t.Error("another block's log plugin rules reuse out")
	}
}

// aliases is a cluster in which one Service leads to another, and one to an outside name.
const aliases = `{kind: Service, metadata: {namespace: shop, name: front}, spec: {type: ExternalName, externalName: web.shop.svc.cluster.local}}
---
{kind: Service, metadata: {namespace: shop, name: partner}, spec: {type: ExternalName, externalName: www.example.org}}`

func TestWhatAPluginCannotTouchIsReused(t *testing.T) {
	t.Parallel()
	server := coredns.New(t)
	server.WriteFile("aliases.yaml", aliases)
	server.Start(e2e.Binary, e2e.ServerBlock("express", strings.ReplaceAll(strings.Join(neighbours[1:3], "\n"), ".NS", ".shop.svc.cluster.local."),
		e2e.ClusterRecords(e2e.UsualZones, "manifests aliases.yaml "+e2e.Root+"/docs/sample-cluster", "search_shortcut example.org", "fallthrough in-addr.arpa"),
		e2e.SeqForward(e2e.StartUpstream(t), "cache")))
	awaitLanes(t, server, server.Client)
	for _, client := range []coredns.Client{server.Client, {T: t, Addr: server.Addr, TCP: true}} {
		for question, want := range map[string][]string{
			web:                              {webAddr},
			"web.legacy.test A":              {webAddr},
			"db.shop.svc.cluster.local AAAA": {"NODATA"},
			"front.shop.svc.cluster.local A": {"web.shop.svc.cluster.local.", webAddr},
			"old.test A":                     {e2e.OutsideAddr},
			e2e.OutsideAddr + " PTR":         {"example.org."},

			"partner.shop.svc.cluster.local A":                    {"www.example.org.", e2e.OutsideAddr},
			"www.example.org.shop.svc.cluster.local A":            {"www.example.org.", e2e.OutsideAddr},
			"web.shop.svc.cluster.local.shop.svc.cluster.local A": {"web.shop.svc.cluster.local.", webAddr},
		} {
			awaitReuse(t, server, client, question, want...)
		}
	}
}

// Bytes that express wrote for the lookup would reach the client as its reply.
func TestALookupFromABlockWithoutExpressGetsAMessage(t *testing.T) {
	t.Parallel()
	const alias = "alias.test:{dns} {\nbind 127.0.0.1\ntemplate IN A {\nanswer \"{{ .Name }} 5 IN CNAME web.shop.svc.cluster.local.\"\n}\n}\n"
	server := start(t, e2e.ServerBlock("express", "bufsize 1232", sampleCluster())+alias)
	client := coredns.Client{T: t, Addr: server.Addr, TCP: true}
	awaitReuse(t, server, client, web, webAddr)
	for range 3 {
		client.Expect("alias.test A", "web.shop.svc.cluster.local.", webAddr)
	}
}

func TestValidateSaysWhatIsNotReused(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(e2e.Binary, "-validate", "-conf", "stdin")
	cmd.Stdin = strings.NewReader(".:53 {\nexpress\nlog . {\nclass error\n}\nseqforward . 127.0.0.1:54 {\ncache\n}\n}\nstub.test:53 {\nseqforward . 127.0.0.1:54\n}\n")
	const want = `stdin:3: speed: in .:53, replies of the class error are not reused, because log (stdin:3) must see each question
stdin:11: speed: in stub.test:53, replies are not reused, because the block lacks express, which -convert adds
stdin: ok
`
	if got, err := cmd.CombinedOutput(); err != nil || string(got) != want {
		t.Errorf("got %v:\n%s", err, got)
	}
}

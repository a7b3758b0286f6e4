//go:build linux

package admin

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func expectRow(t *testing.T, rows []api.Row, want string) {
	t.Helper()
	var got []string
	for _, row := range rows {
		got = append(got, fmt.Sprint(row.Tally, row.Names, row.Clients))
	}
	if !slices.ContainsFunc(got, func(row string) bool { return strings.HasPrefix(row, want) }) {
		t.Errorf("no row starts with %s:\n%s", want, strings.Join(got, "\n"))
	}
}

func TestTopCountsEachQuestionOnce(t *testing.T) {
	t.Parallel()
	slow, failing := upstream.Start(t, upstream.Slow(150*time.Millisecond, upstream.Answering("192.0.2.1"))), upstream.Start(t, upstream.Failing(dns.RcodeServerFailure))
	stub := func(zone, to string) string {
		return zone + ":{dns} {\nbind 127.0.0.1\n" + e2e.SeqForward(to) + "\n}\n"
	}
	server := e2e.Start(t, block("express", sampleCluster())+stub("slow.test", slow.Addr)+stub("broken.test", failing.Addr))

	overUDP, overTCP := coredns.Client{T: t, Addr: server.Addr, From: "127.0.0.2"}, coredns.Client{T: t, Addr: server.Addr, TCP: true}
	junk := coredns.Client{T: t, Addr: server.Addr, From: "127.0.0.3"}
	for i := range 30 {
		overUDP.Expect("WEB.shop.svc.cluster.local A", webAddr)
		overUDP.Expect("gone.default.svc.cluster.local A", "NXDOMAIN")
		overTCP.Expect(web, webAddr)
		junk.Expect(fmt.Sprintf("n%02d.junk.svc.cluster.local A", i), "NXDOMAIN")
	}
	// The lookup of its target is no client's question, and neither is an explanation.
	server.Expect("storefront.default.svc.cluster.local A", "web.shop.svc.cluster.local.", webAddr)
	server.Explain(api.Question{Name: "web.shop.svc.cluster.local"})
	server.Expect("a.slow.test A", "192.0.2.1")
	server.Expect("a.broken.test A", "SERVFAIL")

	var top api.Top
	coredns.Eventually(t, func() error {
		reused, _ := server.Metric("coredns_express_reused_total")
		if top = server.Top(); top.Questions != 123 || top.Denied != 60 || top.Failed != 1 || top.Reused != int(reused) || reused < 60 {
			return fmt.Errorf("the counts are %+v, and %v replies were reused", top.Counts, reused)
		}
		return nil
	})
	expectRow(t, top.Clients[:1], "{127.0.0.2 60} [{gone.default.svc.cluster.local. 30} {web.shop.svc.cluster.local. 30}]")
	expectRow(t, top.Clients, "{127.0.0.3 30} [{*.junk.svc.cluster.local. 30}]")
	expectRow(t, top.Names[:1], "{*.shop.svc.cluster.local. 60} [{web.shop.svc.cluster.local. 60}] [{127.0.0.1 30} {127.0.0.2 30}]")
	expectRow(t, top.Denials, "{*.junk.svc.cluster.local. 30} [{n00.junk.svc.cluster.local. 1} ")
	expectRow(t, top.Denials, "{*.default.svc.cluster.local. 30} [{gone.default.svc.cluster.local. 30}]")
	expectRow(t, top.Failures, "{*.broken.test. 1} [{a.broken.test. 1}] [{127.0.0.1 1}]")
	expectRow(t, top.Slow, "{*.slow.test. 1}")
}

func TestTopCountsADropAndNoLookup(t *testing.T) {
	t.Parallel()
	for name, express := range map[string]string{"by admin": "", "by express": "express"} {
		t.Run(name, func(t *testing.T) {
			server := e2e.Start(t, block(express, "dns64", "acl dropped.test {\ndrop\n}", sampleCluster()))
			server.Ask("kubernetes.default.svc.cluster.local AAAA")
			conn, err := server.Dial()
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			_ = (&dns.Conn{Conn: conn}).WriteMsg(coredns.Query("dropped.test A"))
			coredns.Eventually(t, func() error {
				if counts := server.Top().Counts; counts.Questions != 2 || counts.Failed != 1 {
					return fmt.Errorf("the counts are %+v", counts)
				}
				return nil
			})
		})
	}
}

func TestFlushOutlastsAnExchangeUnderWay(t *testing.T) {
	t.Parallel()
	arrived, flushed := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	outside := upstream.Start(t, func(query *dns.Msg) *dns.Msg {
		if !upstream.IsProbe(query) {
			arrive()
			<-flushed
		}
		return upstream.Answering("192.0.2.1")(query)
	})
	server := e2e.Start(t, block(e2e.SeqForward(outside.Addr, "cache")))
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = server.Try(coredns.Query("a.test A")) })
	<-arrived
	server.Flush(api.Flush{Name: "a.test"})
	close(flushed)
	asking.Wait()
	outside.Set(upstream.Answering("192.0.2.2"))
	server.Expect("a.test A", "192.0.2.2")
}

func TestSheddingShows(t *testing.T) {
	t.Parallel()
	void := upstream.Start(t, upstream.Silent)
	server := e2e.Start(t, block("express", e2e.SeqForward(void.Addr, "max_concurrent 0")))
	conn, err := server.Dial()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	sent := 0
	coredns.Eventually(t, func() error {
		for range 500 {
			sent++
			_ = (&dns.Conn{Conn: conn}).WriteMsg(coredns.Query(fmt.Sprintf("n%d.void.test A", sent)))
		}
		if top := server.Top(); top.Shed == 0 || len(top.Failures) == 0 {
			return errors.New("nothing is shed")
		}
		return nil
	})
	server.AwaitProblem("were shed")
	expectRow(t, server.Top().Failures, "{*.void.test. ")
}

func TestFlushDropsJustWhatIsNamed(t *testing.T) {
	t.Parallel()
	answering := func(addr string) upstream.Behaviour {
		return func(query *dns.Msg) *dns.Msg {
			reply := upstream.Answering(addr)(query)
			if name := query.Question[0].Name; name == "alias.test." {
				reply.Answer[0].Header().Name = "hot.zone.test."
				reply.Answer = slices.Insert(reply.Answer, 0, dns.RR(&dns.CNAME{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeCNAME, Class: dns.ClassINET}, Target: "hot.zone.test."}))
			}
			for _, rr := range reply.Answer {
				rr.Header().Ttl = 3600
			}
			return reply
		}
	}
	const before, after = "192.0.2.1", "192.0.2.2"
	outside := upstream.Start(t, answering(before))
	server := e2e.Start(t, block("express", e2e.SeqForward(outside.Addr, "cache")))
	for _, name := range []string{"once.zone.test", "sub.hot.zone.test", "otherzone.test", "alias.test"} {
		server.Ask(name + " A")
	}
	coredns.Eventually(t, func() error {
		server.Expect("hot.zone.test A", before)
		if reused, _ := server.Metric("coredns_express_reused_total"); reused == 0 {
			return errors.New("the reply is not reused")
		}
		return nil
	})
	outside.Set(answering(after))

	if got := server.Flush(api.Flush{Name: "HOT.zone.test"}); got.Replies != 2 || got.Notes != nil {
		t.Errorf("the flush gave %+v, want the name and its alias", got)
	}
	server.Expect("hot.zone.test A", after)
	server.Expect("alias.test A", "hot.zone.test.", after)
	server.Expect("sub.hot.zone.test A", before)

	server.Flush(api.Flush{Name: "zone.test.", Zone: true})
	server.Expect("once.zone.test A", after)
	server.Expect("sub.hot.zone.test A", after)
	server.Expect("otherzone.test A", before)

	server.Reload(block("cache", e2e.SeqForward(outside.Addr)))
	if got := server.Flush(api.Flush{Name: ".", Zone: true}); got.Replies == 0 || len(got.Notes) != 1 {
		t.Errorf("the flush gave %+v, want a note on the stock cache", got)
	}
}

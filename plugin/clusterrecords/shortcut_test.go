package clusterrecords

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
)

// stranger has an address for every name, so that any lookup that should not be made shows as an answer.
func stranger(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	m := new(dns.Msg).SetReply(r)
	m.RecursionAvailable = true
	switch q := r.Question[0]; {
	case strings.HasPrefix(q.Name, "absent."):
		m.Rcode = dns.RcodeNameError
	case strings.HasPrefix(q.Name, "no-"+strings.ToLower(dns.TypeToString[q.Qtype])+"."):
		return dns.RcodeServerFailure, nil
	case q.Qtype == dns.TypeA:
		m.Answer = []dns.RR{test.A(q.Name + " 300 IN A 192.0.2.1")}
	}
	return dns.RcodeSuccess, w.WriteMsg(m)
}

func newShortcutServer(t *testing.T, zones string, options ...string) testServer {
	t.Helper()
	s := newTestServer(t, zones, append(options, fixture)...)
	s.next = test.HandlerFunc(stranger)
	return s
}

func outsideAnswer(target, namespace string) []string {
	return []string{target + namespace + "@ 5 CNAME " + target, target + " 300 A 192.0.2.1"}
}

func TestShortcutIsOptIn(t *testing.T) {
	newShortcutServer(t, allZones).check(t, table{"web.shop@other@ A": nxdomain})
	newShortcutServer(t, allZones, "search_shortcut").check(t, table{"example.org.other@ A": nxdomain})
}

func TestShortcutToAFullServiceName(t *testing.T) {
	s := newShortcutServer(t, allZones, "search_shortcut", "ttl 7", "pods insecure", "multicluster clusterset.local")
	const toWeb = "web.shop@other@ 7 CNAME web.shop@"
	s.check(t, table{
		"web.shop@other@ A":     {toWeb, "web.shop@ 7 A 10.96.0.20"},
		"web.shop@other@ AAAA":  {toWeb, "web.shop@ 7 AAAA fd00::20"},
		"web.shop@other@ SRV":   {toWeb, "web.shop@ 7 SRV 0 50 80 web.shop@"},
		"WEB.shop@Other@ A":     {"WEB.shop@Other@ 7 CNAME web.shop@", "web.shop@ 7 A 10.96.0.20"},
		"db-0.db.shop@empty@ A": {"db-0.db.shop@empty@ 7 CNAME db-0.db.shop@", "db-0.db.shop@ 7 A 10.244.1.1"},
		"outside.shop@shop@ A": {
			"outside.shop@shop@ 7 CNAME outside.shop@", "outside.shop@ 7 CNAME example.org.", "example.org. 300 A 192.0.2.1",
		},

		"gone.shop@other@ A":      nxdomain,
		"db-9.db.shop@other@ A":   nxdomain, // not ready
		"web.shop@nowhere@ A":     nxdomain,
		"web.shop@other@other@ A": nxdomain,
		// Short forms, later steps, and other trees and zones.
		"web.shop.other@ A":                                          nxdomain,
		"web.shop.svc.other@ A":                                      nxdomain,
		"web.shop@svc.cluster.local. A":                              nxdomain,
		"web.shop@cluster.local. A":                                  nxdomain,
		"web.shop@other.pod.cluster.local. A":                        nxdomain,
		"svc.cluster.local.other@ A":                                 nxdomain,
		"1-2-3-4.shop.pod.cluster.local.other@ A":                    nxdomain,
		"web.shop.svc.clusterset.local.other@ A":                     nxdomain,
		"web.shop.svc.clusterset.local.shop.svc.clusterset.local. A": nxdomain,
		`web.shop.svc.cluster.local\.other@ A`:                       nxdomain,
	})

	m := s.ask("1st.shop.svc.cluster.local.other.svc.cluster.local. AAAA")
	if m.Rcode != dns.RcodeSuccess || len(m.Answer) != 1 || len(m.Ns) != 1 || m.Ns[0].Header().Rrtype != dns.TypeSOA {
		t.Errorf("a family that the Service lacks: got %v, want the CNAME and an SOA", m)
	}

	newShortcutServer(t, allZones, "search_shortcut", "namespaces other").check(t, table{
		"web.shop@other@ A": nxdomain,
		"dns.other@shop@ A": nxdomain,
	})
}

func TestShortcutToAnOutsideName(t *testing.T) {
	s := newShortcutServer(t, allZones, "search_shortcut Example.ORG.", "search_shortcut corp.test corp.test.empty")
	s.check(t, table{
		"example.org.shop@ A":     outsideAnswer("example.org.", "shop"),
		"a.b.example.org.shop@ A": outsideAnswer("a.b.example.org.", "shop"),
		"a.corp.test.shop@ A":     outsideAnswer("a.corp.test.", "shop"),
		"example.org.shop@ AAAA":  {"example.org.shop@ 5 CNAME example.org."},

		"example.org.shop@ TXT":       nxdomain,
		"example.org.shop@ CNAME":     nxdomain,
		"example.org.nowhere@ A":      nxdomain,
		"example.org@ A":              nxdomain,
		"example.com.shop@ A":         nxdomain,
		"badexample.org.shop@ A":      nxdomain,
		`a\.example.org.shop@ A`:      nxdomain,
		"absent.example.org.shop@ A":  nxdomain,
		"a.corp.test.empty@ A":        nxdomain, // also the second step for a.corp.test.empty
		"no-a.example.org.shop@ A":    nxdomain,
		"no-a.example.org.shop@ AAAA": nxdomain, // the families agree
		"no-aaaa.example.org.shop@ A": nxdomain,
	})
}

// CoreDNS lets other classes through to a block that forwards.
func TestShortcutIsForTheInternetClass(t *testing.T) {
	s := newShortcutServer(t, allZones, "search_shortcut example.org")
	query := newQuery("example.org.shop.svc.cluster.local. A")
	query.Question[0].Qclass = dns.ClassCHAOS
	var name answer.Name
	s.cfg.answers.Parse(query.Question[0].Name, &name)
	view, _ := s.view()
	if to, found := view.FindShortcut(&name, &query.Question[0]); found {
		t.Errorf("got %v", to)
	}
}

// The suffixes are the worst that could be listed: each is also a name in the cluster.
func TestMissingClusterNameNeverResolvesToAStranger(t *testing.T) {
	const suffixes = "search_shortcut db-0.db db-9.db x.drained x.1st x.outside web.shop gone.shop example.org"
	for _, option := range []string{"", "ignore empty_service", "namespaces other shop"} {
		newShortcutServer(t, "cluster.local k8s.example.org", suffixes, option).check(t, table{
			"db-0.db.shop@ A":   {"db-0.db.shop@ 5 A 10.244.1.1"},
			"db-9.db.shop@ A":   nxdomain,
			"a.db-9.db.shop@ A": nxdomain,
			"x.drained.shop@ A": nxdomain,
			"x.1st.shop@ A":     nxdomain,
			"x.outside.shop@ A": nxdomain,
			// The next search step has these, or would.
			"web.shop.other@ A":  nxdomain,
			"gone.shop.other@ A": nxdomain,
			// A zone of ours below a listed suffix.
			"gone.shop.svc.k8s.example.org.other@ A": nxdomain,
			"db-9.db.other@ A":                       outsideAnswer("db-9.db.", "other"),
		})
	}
	newShortcutServer(t, allZones, suffixes, "namespaces other").check(t, table{"web.shop.other@ A": nxdomain})
	newShortcutServer(t, allZones, suffixes, "fallthrough").check(t, table{
		"example.org.other@ A": passedOn,
		"web.shop@other@ A":    {"web.shop@other@ 5 CNAME web.shop@", "web.shop@ 5 A 10.96.0.20"},
	})
	newTestServer(t, allZones, suffixes, "endpoint http://127.0.0.1:1").check(t, table{
		"example.org.other@ A": servfail,
		"web.shop@other@ A":    servfail,
	})
}

func TestAliasToASearchStepIsNotExpanded(t *testing.T) {
	const step = "loop.shop.svc.cluster.local.shop.svc.cluster.local"
	loop := writeFile(t, "loop.yaml", "{kind: Service, metadata: {name: loop, namespace: shop}, spec: {type: ExternalName, externalName: "+step+"}}")
	newShortcutServer(t, allZones, "search_shortcut", "manifests "+loop).check(t, table{
		"loop.shop@shop@ A": {"loop.shop@shop@ 5 CNAME loop.shop@", "loop.shop@ 5 CNAME loop.shop@shop@", "SOA of cluster.local."},
	})
}

func TestShortcutThatDoesNotFitIsTruncated(t *testing.T) {
	// 28 addresses fit in 512 bytes under their own name, but not behind the CNAME.
	for count, truncated := range map[int]bool{20: false, 28: true, 200: true} {
		s := newShortcutServer(t, allZones, "search_shortcut", "manifests "+writeFile(t, "big.json", headlessManifest("h", count, "IPv4")))
		query := newQuery("h.big.svc.cluster.local.shop.svc.cluster.local. A")
		m := s.exchange(&test.ResponseWriter{}, query)
		if m.Truncated != truncated || m.Len() > dns.MinMsgSize || m.Answer[0].Header().Rrtype != dns.TypeCNAME {
			t.Errorf("%d addresses over UDP: got %v", count, m)
		}
		if m := s.exchange(&test.ResponseWriter{TCP: true}, query); m.Truncated || len(m.Answer) != 1+count {
			t.Errorf("%d addresses over TCP: got %d records", count, len(m.Answer))
		}
	}
}

func TestSilentUpstreamDelaysLittleAndHoldsFewLookups(t *testing.T) {
	s := newShortcutServer(t, allZones, "search_shortcut example.org")
	synctest.Test(t, func(t *testing.T) {
		var waiting atomic.Int32
		back := make(chan struct{})
		s.next = test.HandlerFunc(func(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
			waiting.Add(1)
			<-back
			return stranger(ctx, w, r)
		})

		start := time.Now()
		var clients sync.WaitGroup
		for i := range maxOutsideLookups {
			clients.Go(func() { s.check(t, table{fmt.Sprintf("n%d.example.org.shop@ A", i): nxdomain}) })
		}
		clients.Wait()
		if took, held := time.Since(start), waiting.Load(); took != outsideDeadline || held > maxOutsideLookups {
			t.Errorf("the denials took %s of virtual time, and left %d lookups", took, held)
		}

		close(back)
		synctest.Wait()
		s.check(t, table{"example.org.shop@ A": outsideAnswer("example.org.", "shop")})
	})
}

package clusterrecords

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// withBothPlugins runs a test on a Corefile and on its stock twin, which shows that its expectations are stock's.
func withBothPlugins(t *testing.T, corefile string, files map[string]string, test func(*testing.T, *coredns.Process)) {
	for name, corefile := range map[string]string{"clusterrecords": corefile, "kubernetes": asStock(corefile)} {
		t.Run(name, func(t *testing.T) {
			server := coredns.New(t)
			for name, text := range files {
				server.WriteFile(name, text)
			}
			test(t, server.Start(e2e.Binary, corefile))
		})
	}
}

func TestPluginsInFrontStillActOnClusterNames(t *testing.T) {
	t.Parallel()
	ns := e2e.NewNamespace(t, nil)
	ns.Service("pinned")
	ns.Service("templated")
	web := ns.Service("web")
	corefile := e2e.ServerBlock(
		e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig), "cache 30",
		"hosts {\n192.0.2.10 "+ns.FQDN("pinned")+"\nfallthrough\n}",
		"template IN A "+ns.FQDN("templated")+" {\nanswer \"{{ .Name }} 60 IN A 192.0.2.20\"\n}",
		"rewrite name exact shop.example.org "+ns.FQDN("web"),
		"header {\nresponse set ra\n}")

	withBothPlugins(t, corefile, nil, func(t *testing.T, server *coredns.Process) {
		server.Await(ns.FQDN("web")+" A", web.Spec.ClusterIP)
		server.Expect(ns.FQDN("pinned")+" A", "192.0.2.10")
		server.Expect(ns.FQDN("templated")+" A", "192.0.2.20")
		server.Expect("shop.example.org A", web.Spec.ClusterIP)
		if !server.Ask(ns.FQDN("web") + " SRV").RecursionAvailable {
			t.Error("header did not set RA")
		}
	})
}

func TestDNSSECSignsEachSetOnce(t *testing.T) {
	t.Parallel()
	ns := e2e.NewNamespace(t, nil)
	web := ns.Service("web")
	ns.Service("alias", e2e.AliasOf(ns.FQDN("web")))

	key := &dns.DNSKEY{
		Hdr:   dns.RR_Header{Name: "cluster.local.", Rrtype: dns.TypeDNSKEY, Class: dns.ClassINET},
		Flags: dns.ZONE, Protocol: 3, Algorithm: dns.ECDSAP256SHA256,
	}
	private, err := key.Generate(256)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{"K.key": key.String(), "K.private": key.PrivateKeyString(private)}
	corefile := e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig), "dnssec cluster.local {\nkey file K\n}")

	withBothPlugins(t, corefile, files, func(t *testing.T, server *coredns.Process) {
		server.Await(ns.FQDN("alias")+" A", ns.FQDN("web"), web.Spec.ClusterIP)
		reply := server.Exchange(coredns.Query(ns.FQDN("alias")+" A").SetEdns0(1232, true))
		sets := map[uint16][]dns.RR{}
		for _, rr := range reply.Answer {
			sets[rr.Header().Rrtype] = append(sets[rr.Header().Rrtype], rr)
		}
		if len(sets[dns.TypeRRSIG]) != 2 {
			t.Errorf("want a signature each for the CNAME and the address:\n%s", reply)
		}
		for _, rr := range sets[dns.TypeRRSIG] {
			if err := rr.(*dns.RRSIG).Verify(key, sets[rr.(*dns.RRSIG).TypeCovered]); err != nil {
				t.Errorf("%s: %v", rr, err)
			}
		}
	})
}

func TestAutopathAndMetadata(t *testing.T) {
	t.Parallel()
	const podAddr = "127.0.0.7"
	home, away := e2e.NewNamespace(t, nil), e2e.NewNamespace(t, nil)
	web := away.Service("web")
	home.Pod("client", core.PodRunning, map[string]string{"app": "cart"}, podAddr)

	var labels []string
	for _, label := range []string{"client-namespace", "client-pod-name", "client-label/app", "kind", "namespace", "service", "endpoint", "port-name", "protocol", "parse-error"} {
		labels = append(labels, "{/kubernetes/"+label+"}")
	}
	corefile := e2e.ServerBlock(
		e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig, "pods verified"),
		"autopath @kubernetes", "metadata", `log . "`+strings.Join(labels, "|")+`"`, "forward . "+e2e.StartUpstream(t))

	withBothPlugins(t, corefile, nil, func(_ *testing.T, server *coredns.Process) {
		pod := server.Client
		pod.From = podAddr
		pod.Await(home.FQDN("web."+away.Name)+" A", away.FQDN("web"), web.Spec.ClusterIP)
		pod.Expect(home.FQDN("www.example.org")+" A", "www.example.org.", e2e.OutsideAddr)
		server.Expect(home.FQDN("web."+away.Name)+" A", "NXDOMAIN")

		pod.Ask(away.FQDN("_http._tcp.web") + " SRV")
		server.AwaitLog(home.Name+"|client|cart|svc|"+away.Name+"|web||http|tcp|-\n", 1)
		server.Ask("dns-version.cluster.local TXT")
		server.AwaitLog("-|-|-|-|-|-|-|-|-|invalid query name\n", 1)
	})
}

func TestSecondariesOfK8sExternalMissNothing(t *testing.T) {
	t.Parallel()
	ns, api := e2e.NewNamespace(t, nil), e2e.StockUser(t).NewProxy(t)
	release := api.Hold()
	corefile := e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+api.URL, "startup_timeout 0", "namespaces "+ns.Name),
		"k8s_external ext.test", "transfer {\nto *\n}")
	server := e2e.Start(t, corefile)
	transfer := func(serial uint32) *dns.Msg {
		return exchange(server.Client, new(dns.Msg).SetIxfr("ext.test.", serial, "ns.", "admin."), true)
	}
	if reply := transfer(0); reply.Rcode != dns.RcodeServerFailure {
		t.Fatalf("before the first sync a secondary gets\n%s", reply)
	}

	release()
	var serial uint32
	for i := range 5 {
		name, addr := fmt.Sprint("lb", i), fmt.Sprint("198.51.100.", i)
		ns.Service(name, func(s *core.Service) { s.Spec.ExternalIPs = []string{addr} })
		server.Await(name+"."+ns.Name+".ext.test A", addr)
		if i == 4 {
			server.Reload(corefile)
		}
		reply := transfer(serial)
		if !strings.Contains(reply.String(), addr) || reply.Answer[0].(*dns.SOA).Serial <= serial {
			t.Fatalf("a secondary with the serial %d gets\n%s", serial, reply)
		}
		serial = reply.Answer[0].(*dns.SOA).Serial
	}
	if reply := transfer(serial + 1000); len(reply.Answer) < 2 {
		t.Errorf("a secondary with another replica's serial gets\n%s", reply)
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	only := map[string]string{"test": "metrics"}
	ns := e2e.NewNamespace(t, only)
	ns.Service("db", e2e.Headless, func(s *core.Service) { s.Labels = only })
	corefile := e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig, "labels test=metrics", "namespace_labels test=metrics"))

	withBothPlugins(t, corefile, nil, func(t *testing.T, server *coredns.Process) {
		slice := ns.Slice("db", e2e.Endpoint("10.4.0.1"))
		defer e2e.API.MustDelete(t, slice)
		slice.Labels["test"] = "metrics"
		slice.Annotations = map[string]string{core.EndpointsLastChangeTriggerTime: time.Now().Add(-time.Hour).Format(time.RFC3339Nano)}
		e2e.API.MustUpdate(t, slice)
		server.Await(ns.FQDN("db")+" A", "10.4.0.1")

		server.AwaitMetric(func(seconds float64) bool { return seconds >= 3600 },
			"coredns_kubernetes_dns_programming_duration_seconds_sum", `service_kind="headless_with_selector"`)
		server.AwaitMetric(e2e.Positive, "coredns_kubernetes_rest_client_requests_total", `code="200"`, `method="GET"`)
		if !strings.HasSuffix(t.Name(), "clusterrecords") {
			return
		}
		server.AwaitMetric(e2e.Positive, "coredns_kubernetes_rest_client_request_duration_seconds_count", `verb="GET"`)
		server.AwaitMetric(e2e.Positive, "coredns_kubernetes_rest_client_rate_limiter_duration_seconds_count", `verb="GET"`)
		for _, kind := range []string{"namespace", "service", "endpointslice"} {
			server.AwaitMetric(func(count float64) bool { return count == 1 },
				"coredns_clusterrecords_objects", fmt.Sprintf("kind=%q", kind), `zone="cluster.local."`, `server="dns://`+server.Addr+`"`)
		}
	})
}

// The misses of a reverse zone that falls through are cached, so that they do not all go upstream.
func TestReverseMissesStayCached(t *testing.T) {
	t.Parallel()
	server := e2e.Start(t, e2e.ServerBlock(
		e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig, "fallthrough in-addr.arpa ip6.arpa"), e2e.SeqForward(e2e.StartUpstream(t), "cache 300")))
	for range 2 {
		server.Expect(e2e.OutsideAddr+" PTR", "example.org.")
		server.Expect("absent.cluster.local A", "NXDOMAIN")
	}
	if hits, _ := server.Metric("coredns_cache_hits_total"); hits != 1 {
		t.Errorf("%v cache hits, want only the second PTR", hits)
	}
}

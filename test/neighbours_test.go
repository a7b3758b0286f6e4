package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// withBothPlugins runs a test on a Corefile and on its stock twin, which shows that its expectations are stock's.
func withBothPlugins(t *testing.T, corefile string, files map[string]string, test func(*testing.T, *coredns.Process)) {
	for name, corefile := range map[string]string{"clusterrecords": corefile, "kubernetes": asStock(corefile)} {
		t.Run(name, func(t *testing.T) {
			server := coredns.New(t)
			for name, text := range files {
				server.WriteFile(name, text)
			}
			test(t, server.Start(binary, corefile))
		})
	}
}

func TestPluginsInFrontStillActOnClusterNames(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t, nil)
	ns.service("pinned")
	ns.service("templated")
	web := ns.service("web")
	corefile := serverBlock(
		stanza(usualZones, "kubeconfig "+stockUser(t).Kubeconfig), "cache 30",
		"hosts {\n192.0.2.10 "+ns.fqdn("pinned")+"\nfallthrough\n}",
		"template IN A "+ns.fqdn("templated")+" {\nanswer \"{{ .Name }} 60 IN A 192.0.2.20\"\n}",
		"rewrite name exact shop.example.org "+ns.fqdn("web"),
		"header {\nresponse set ra\n}")

	withBothPlugins(t, corefile, nil, func(t *testing.T, server *coredns.Process) {
		server.Await(ns.fqdn("web")+" A", web.Spec.ClusterIP)
		server.Expect(ns.fqdn("pinned")+" A", "192.0.2.10")
		server.Expect(ns.fqdn("templated")+" A", "192.0.2.20")
		server.Expect("shop.example.org A", web.Spec.ClusterIP)
		if !server.Ask(ns.fqdn("web") + " SRV").RecursionAvailable {
			t.Error("header did not set RA")
		}
	})
}

func TestDNSSECSignsEachSetOnce(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t, nil)
	web := ns.service("web")
	ns.service("alias", aliasOf(ns.fqdn("web")))

	key := &dns.DNSKEY{
		Hdr:   dns.RR_Header{Name: "cluster.local.", Rrtype: dns.TypeDNSKEY, Class: dns.ClassINET},
		Flags: dns.ZONE, Protocol: 3, Algorithm: dns.ECDSAP256SHA256,
	}
	private, err := key.Generate(256)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{"K.key": key.String(), "K.private": key.PrivateKeyString(private)}
	corefile := serverBlock(stanza(usualZones, "kubeconfig "+stockUser(t).Kubeconfig), "dnssec cluster.local {\nkey file K\n}")

	withBothPlugins(t, corefile, files, func(t *testing.T, server *coredns.Process) {
		server.Await(ns.fqdn("alias")+" A", ns.fqdn("web"), web.Spec.ClusterIP)
		reply := server.Exchange(coredns.Query(ns.fqdn("alias")+" A").SetEdns0(1232, true))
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
	home, away := newNamespace(t, nil), newNamespace(t, nil)
	web := away.service("web")
	home.pod("client", core.PodRunning, map[string]string{"app": "cart"}, podAddr)

	var labels []string
	for _, label := range []string{"client-namespace", "client-pod-name", "client-label/app", "kind", "namespace", "service", "endpoint", "port-name", "protocol", "parse-error"} {
		labels = append(labels, "{/kubernetes/"+label+"}")
	}
	corefile := serverBlock(
		stanza(usualZones, "kubeconfig "+stockUser(t).Kubeconfig, "pods verified"),
		"autopath @kubernetes", "metadata", `log . "`+strings.Join(labels, "|")+`"`, "forward . "+startUpstream(t))

	withBothPlugins(t, corefile, nil, func(_ *testing.T, server *coredns.Process) {
		pod := server.Client
		pod.From = podAddr
		pod.Await(home.fqdn("web."+away.name)+" A", away.fqdn("web"), web.Spec.ClusterIP)
		pod.Expect(home.fqdn("www.example.org")+" A", "www.example.org.", outsideAddr)
		server.Expect(home.fqdn("web."+away.name)+" A", "NXDOMAIN")

		pod.Ask(away.fqdn("_http._tcp.web") + " SRV")
		server.AwaitLog(home.name+"|client|cart|svc|"+away.name+"|web||http|tcp|-\n", 1)
		server.Ask("dns-version.cluster.local TXT")
		server.AwaitLog("-|-|-|-|-|-|-|-|-|invalid query name\n", 1)
	})
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	only := map[string]string{"test": "metrics"}
	ns := newNamespace(t, only)
	ns.service("db", headless, func(s *core.Service) { s.Labels = only })
	corefile := serverBlock(stanza(usualZones, "kubeconfig "+stockUser(t).Kubeconfig, "labels test=metrics", "namespace_labels test=metrics"))

	withBothPlugins(t, corefile, nil, func(t *testing.T, server *coredns.Process) {
		slice := ns.slice("db", endpoint("10.4.0.1"))
		defer cluster.MustDelete(t, slice)
		slice.Labels["test"] = "metrics"
		slice.Annotations = map[string]string{core.EndpointsLastChangeTriggerTime: time.Now().Add(-time.Hour).Format(time.RFC3339Nano)}
		cluster.MustUpdate(t, slice)
		server.Await(ns.fqdn("db")+" A", "10.4.0.1")

		server.AwaitMetric(func(seconds float64) bool { return seconds >= 3600 },
			"coredns_kubernetes_dns_programming_duration_seconds_sum", `service_kind="headless_with_selector"`)
		server.AwaitMetric(positive, "coredns_kubernetes_rest_client_requests_total", `code="200"`, `method="GET"`)
		if !strings.HasSuffix(t.Name(), "clusterrecords") {
			return
		}
		server.AwaitMetric(positive, "coredns_kubernetes_rest_client_request_duration_seconds_count", `verb="GET"`)
		server.AwaitMetric(positive, "coredns_kubernetes_rest_client_rate_limiter_duration_seconds_count", `verb="GET"`)
		for _, kind := range []string{"namespace", "service", "endpointslice"} {
			server.AwaitMetric(func(count float64) bool { return count == 1 },
				"coredns_clusterrecords_objects", fmt.Sprintf("kind=%q", kind), `zone="cluster.local."`, `server="dns://`+server.Addr+`"`)
		}
	})
}

// Reverse zones that fall through stay cached, so that their misses do not all go upstream.
func TestReverseMissesStayCached(t *testing.T) {
	t.Parallel()
	server := start(t, serverBlock(
		stanza(usualZones, "kubeconfig "+stockUser(t).Kubeconfig, "fallthrough in-addr.arpa ip6.arpa"), "forward . "+startUpstream(t), "cache 300"))
	for range 2 {
		server.Expect(outsideAddr+" PTR", "example.org.")
		server.Expect("absent.cluster.local A", "NXDOMAIN")
	}
	if hits, _ := server.Metric("coredns_cache_hits_total"); hits != 1 {
		t.Errorf("%v cache hits, want only the second PTR", hits)
	}
}

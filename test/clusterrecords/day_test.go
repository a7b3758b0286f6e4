package clusterrecords

import (
	"fmt"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestAUsersDay(t *testing.T) {
	t.Parallel()
	// The cache would keep any answer for ten minutes, so each change that shows has bypassed it.
	corefile := e2e.ServerBlock(
		e2e.ClusterRecords("cluster.local 10.96.0.0/16 fd00:10:96::/108 10.1.0.0/16", "kubeconfig "+e2e.StockUser(t).Kubeconfig, "ttl 900"),
		"forward . "+e2e.StartUpstream(t),
		"cache 600 {\nsuccess 1000 600 600\ndenial 1000 600 600\n}",
		"loadbalance",
		"reload 2s 1s")
	dns := e2e.Start(t, corefile)
	if !dns.Ready() {
		t.Error("not ready after the start")
	}
	shop, billing := e2e.NewNamespace(t, nil), e2e.NewNamespace(t, nil)

	t.Log("Create a Service and resolve it")
	dns.Expect(shop.FQDN("web")+" A", "NXDOMAIN")
	web := shop.Service("web", e2e.DualStack)
	dns.Await(shop.FQDN("web")+" A", web.Spec.ClusterIPs[0])
	overTCP := dns.Client
	overTCP.TCP = true
	overTCP.Expect(shop.FQDN("web")+" AAAA", web.Spec.ClusterIPs[1])
	dns.Expect(shop.FQDN("_http._tcp.web")+" SRV", "0 50 80 "+shop.FQDN("web"))
	if ttl := dns.Ask(shop.FQDN("web") + " A").Answer[0].Header().Ttl; ttl != 900 {
		t.Errorf("the TTL is %d, want 900 whatever the cache's limit", ttl)
	}

	t.Log("Resolve across namespaces, along the search path of a pod in another")
	dns.Expect(billing.FQDN("web."+shop.Name)+" A", "NXDOMAIN")
	dns.Expect("web."+shop.Name+".svc.cluster.local A", web.Spec.ClusterIP)
	dns.Expect(billing.FQDN("web")+" A", "NXDOMAIN")

	t.Log("Look its addresses up in reverse")
	for _, addr := range web.Spec.ClusterIPs {
		dns.Expect(addr+" PTR", shop.FQDN("web"))
	}

	t.Log("Scale a headless Service, and see an unready pod drop out")
	shop.Service("db", e2e.Headless)
	slice := shop.Slice("db", e2e.Endpoint("10.1.0.1 db-0"))
	dns.Await(shop.FQDN("db")+" A", "10.1.0.1")
	slice.Endpoints = []discovery.Endpoint{e2e.Endpoint("10.1.0.1 db-0"), e2e.Endpoint("10.1.0.2 db-1"), e2e.Endpoint("10.1.0.3 db-2")}
	e2e.API.MustUpdate(t, slice)
	dns.Await(shop.FQDN("db")+" A", "10.1.0.1", "10.1.0.2", "10.1.0.3")
	dns.Expect("10.1.0.2 PTR", shop.FQDN("db-1.db"))
	slice.Endpoints[1].Conditions.Ready = new(false)
	e2e.API.MustUpdate(t, slice)
	dns.Await(shop.FQDN("db")+" A", "10.1.0.1", "10.1.0.3")
	dns.Expect(shop.FQDN("db-1.db")+" A", "NXDOMAIN")
	dns.Expect("10.1.0.2 PTR", "NXDOMAIN")

	t.Log("Move an endpoint to another slice")
	shop.Slice("db", e2e.Endpoint("10.1.0.1 db-0"), e2e.Endpoint("10.1.0.4 db-3"))
	dns.Await(shop.FQDN("db")+" A", "10.1.0.1", "10.1.0.3", "10.1.0.4")
	e2e.API.MustDelete(t, slice)
	dns.Await(shop.FQDN("db")+" A", "10.1.0.1", "10.1.0.4")
	dns.Expect("10.1.0.1 PTR", shop.FQDN("db-0.db"))

	t.Log("Change an ExternalName, and then its type")
	pay := billing.Service("pay", e2e.AliasOf("old.example.org"))
	dns.Await(billing.FQDN("pay")+" A", "old.example.org.", e2e.OutsideAddr)
	pay.Spec.ExternalName = shop.FQDN("web")
	e2e.API.MustUpdate(t, pay)
	dns.Await(billing.FQDN("pay")+" A", shop.FQDN("web"), web.Spec.ClusterIP)
	pay.Spec = core.ServiceSpec{Type: core.ServiceTypeClusterIP, Ports: web.Spec.Ports}
	e2e.API.MustUpdate(t, pay)
	dns.Await(billing.FQDN("pay")+" A", pay.Spec.ClusterIP)

	t.Log("Resolve an outside name, twice")
	dns.Expect("example.org A", e2e.OutsideAddr)
	dns.Expect("example.org A", e2e.OutsideAddr)
	if hits, _ := dns.Metric("coredns_cache_hits_total"); hits == 0 {
		t.Error("outside names are not cached")
	}

	t.Log("Edit the Corefile, and see it reload")
	stop := dns.KeepAsking(shop.FQDN("web")+" A", web.Spec.ClusterIP)
	dns.WriteFile("Corefile", strings.Replace(corefile, "ttl 900", "ttl 7", 1))
	coredns.Eventually(t, func() error {
		if reply := dns.Ask(shop.FQDN("web") + " A"); len(reply.Answer) != 1 || reply.Answer[0].Header().Ttl != 7 {
			return fmt.Errorf("want the new TTL, got %v", reply.Answer)
		}
		return nil
	})
	stop()

	t.Log("Delete the Service")
	e2e.API.MustDelete(t, web)
	dns.Await(shop.FQDN("web")+" A", "NXDOMAIN")
}

func TestServiceOf5000Endpoints(t *testing.T) {
	t.Parallel()
	ns := e2e.NewNamespace(t, nil)
	ns.Service("big", e2e.Headless)
	for i := range 5 {
		endpoints := make([]discovery.Endpoint, 1000)
		for j := range endpoints {
			endpoints[j] = e2e.Endpoint(fmt.Sprintf("10.2.%d.%d pod-%d", 4*i+j/250, j%250, 1000*i+j))
		}
		slice := ns.Slice("big", endpoints...)
		defer e2e.API.MustDelete(t, slice)
	}
	dns := e2e.Start(t, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig), "cache", "loadbalance"))
	dns.Await(ns.FQDN("pod-4999.big")+" A", "10.2.19.249")

	const header, question, opt, record = 12, 5, 11, 16
	for _, size := range []int{512, 1232, 65507, 65535} {
		client := dns.Client
		client.TCP = size == 65535
		query := coredns.Query(ns.FQDN("big")+" A").SetEdns0(uint16(size), false)
		if size == 65507 {
			query.IsEdns0().SetUDPSize(65535) // more than a datagram holds
		}
		reply := client.Exchange(query)
		if fit := (size - header - len(ns.FQDN("big")) - question - opt) / record; !reply.Truncated || len(reply.Answer) != fit {
			t.Errorf("within %d bytes: %d records, TC %v; want %d and TC", size, len(reply.Answer), reply.Truncated, fit)
		}
	}
}

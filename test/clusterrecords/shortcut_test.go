package clusterrecords

import (
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestShortcutGoesThroughTheWholeServer(t *testing.T) {
	t.Parallel()
	const shortcuts = "coredns_clusterrecords_search_shortcuts_total"
	ns := e2e.NewNamespace(t, nil)
	web, _ := ns.Service("web"), ns.Service("secret")
	stub, silent := upstream.Start(t, upstream.Answering(e2e.FirstSays)), upstream.Start(t, upstream.Silent)
	stubBlock := func(zone, to string) string { return zone + ":{dns} {\nbind 127.0.0.1\nforward . " + to + "\n}\n" }
	corefile := e2e.ServerBlock("metadata", "cache 30",
		"acl "+ns.FQDN("secret")+" blocked.example.org {\nblock\n}",
		e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig, "search_shortcut example.org"),
		e2e.SeqForward(e2e.StartUpstream(t))) + stubBlock("stub.example.org", stub.Addr) + stubBlock("silent.example.org", silent.Addr)
	e2e.MustRun(t, "-validate", strings.NewReplacer("{dns}", "1001", "{ready}", "1002", "{metrics}", "1003").Replace(corefile))

	dns := e2e.Start(t, corefile)
	firstStep := func(name string) string { return ns.FQDN(strings.TrimSuffix(name, ".")) + " A" }
	dns.Await(ns.FQDN("secret")+" A", "REFUSED")
	dns.Await(firstStep(ns.FQDN("web")), ns.FQDN("web"), web.Spec.ClusterIP)
	dns.Await(firstStep("www.example.org"), "www.example.org.", e2e.OutsideAddr)
	dns.Await(firstStep("a.stub.example.org"), "a.stub.example.org.", e2e.FirstSays)
	dns.Expect(firstStep(ns.FQDN("secret")), "NXDOMAIN")
	dns.Expect(firstStep("blocked.example.org"), "NXDOMAIN")
	dns.Expect(firstStep("a.silent.example.org"), "NXDOMAIN")
	for _, outcome := range []string{"answered", "failed", "timeout"} {
		dns.AwaitMetric(e2e.Positive, shortcuts, `outcome="`+outcome+`"`, `zone="cluster.local."`)
	}

	// Nothing of a shortcut stays in the cache.
	e2e.API.MustDelete(t, web)
	dns.Await(ns.FQDN("web")+" A", "NXDOMAIN")
	dns.Expect(firstStep(ns.FQDN("web")), "NXDOMAIN")
	ns.Service("org", e2e.Headless)
	dns.Await(firstStep("www.example.org"), "NXDOMAIN")
}

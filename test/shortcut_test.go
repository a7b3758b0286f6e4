package test

import (
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestShortcutGoesThroughTheWholeServer(t *testing.T) {
	t.Parallel()
	const shortcuts = "coredns_clusterrecords_search_shortcuts_total"
	ns := newNamespace(t, nil)
	web, _ := ns.service("web"), ns.service("secret")
	stub, silent := upstream.Start(t, upstream.Answering(firstSays)), upstream.Start(t, upstream.Silent)
	stubBlock := func(zone, to string) string { return zone + ":{dns} {\nbind 127.0.0.1\nforward . " + to + "\n}\n" }
	corefile := serverBlock("metadata", "cache 30",
		"acl "+ns.fqdn("secret")+" blocked.example.org {\nblock\n}",
		stanza(usualZones, "kubeconfig "+stockUser(t).Kubeconfig, "search_shortcut example.org"),
		seqforward(startUpstream(t))) + stubBlock("stub.example.org", stub.Addr) + stubBlock("silent.example.org", silent.Addr)
	mustRun(t, "-validate", strings.NewReplacer("{dns}", "1001", "{ready}", "1002", "{metrics}", "1003").Replace(corefile))

	dns := start(t, corefile)
	firstStep := func(name string) string { return ns.fqdn(strings.TrimSuffix(name, ".")) + " A" }
	dns.Await(ns.fqdn("secret")+" A", "REFUSED")
	dns.Await(firstStep(ns.fqdn("web")), ns.fqdn("web"), web.Spec.ClusterIP)
	dns.Await(firstStep("www.example.org"), "www.example.org.", outsideAddr)
	dns.Await(firstStep("a.stub.example.org"), "a.stub.example.org.", firstSays)
	dns.Expect(firstStep(ns.fqdn("secret")), "NXDOMAIN")
	dns.Expect(firstStep("blocked.example.org"), "NXDOMAIN")
	dns.Expect(firstStep("a.silent.example.org"), "NXDOMAIN")
	for _, outcome := range []string{"answered", "failed", "timeout"} {
		dns.AwaitMetric(positive, shortcuts, `outcome="`+outcome+`"`, `zone="cluster.local."`)
	}

	// Nothing of a shortcut stays in the cache.
	cluster.MustDelete(t, web)
	dns.Await(ns.fqdn("web")+" A", "NXDOMAIN")
	dns.Expect(firstStep(ns.fqdn("web")), "NXDOMAIN")
	ns.service("org", headless)
	dns.Await(firstStep("www.example.org"), "NXDOMAIN")
}

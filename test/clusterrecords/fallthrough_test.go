package clusterrecords

import (
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestPassedOnNamesAreCachedAndClusterNamesAreNot(t *testing.T) {
	t.Parallel()
	ns, outside := e2e.NewNamespace(t, nil), upstream.Start(t, upstream.Answering(e2e.OutsideAddr))
	corefile := e2e.ServerBlock("multisocket 2",
		e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+e2e.StockUser(t).Kubeconfig, "fallthrough"),
		e2e.SeqForward(outside.Addr, "cache"))
	server := e2e.Start(t, corefile)
	question := ns.FQDN("web") + " A"
	expectQueries := func(want int) {
		t.Helper()
		if got := outside.Questions(); got != want {
			t.Errorf("%d questions went upstream, want %d", got, want)
		}
	}

	for range 100 {
		server.Expect(question, e2e.OutsideAddr)
		server.Expect("legacy.cluster.local A", e2e.OutsideAddr)
	}
	expectQueries(2)
	if hits, _ := server.Metric("coredns_cache_hits_total"); hits != 198 {
		t.Errorf("%v cache hits, want 198", hits)
	}

	// The cache holds the upstream's answer, and must hide neither the Service's arrival nor its end.
	web := ns.Service("web")
	server.Await(question, web.Spec.ClusterIP)
	server.Expect(web.Spec.ClusterIP+" PTR", ns.FQDN("web"))
	e2e.API.MustDelete(t, web)
	server.Await(question, e2e.OutsideAddr)
	expectQueries(2)

	ns.Service("heir", func(heir *core.Service) { heir.Spec.ClusterIP = web.Spec.ClusterIP })
	server.Await(ns.FQDN("heir")+" A", web.Spec.ClusterIP)
	server.Expect(web.Spec.ClusterIP+" PTR", ns.FQDN("heir"))
}

package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

const (
	unreachableMetric = "coredns_clusterrecords_apiserver_unreachable_seconds"
	syncedMetric      = "coredns_clusterrecords_synced"
)

func TestEndpointWithTLS(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t, nil), stockUser(t)
	web := ns.service("web")

	dns := coredns.New(t)
	dns.WriteFile("cert.pem", string(user.Config.CertData))
	dns.WriteFile("key.pem", string(user.Config.KeyData))
	dns.WriteFile("ca.pem", string(user.Config.CAData))
	dns.Start(binary, serverBlock(stanza(usualZones, "endpoint "+user.Config.Host, "tls cert.pem key.pem ca.pem")))
	dns.Await(ns.fqdn("web")+" A", web.Spec.ClusterIP)

	untrusting := start(t, serverBlock(stanza(usualZones, "endpoint "+user.Config.Host, "startup_timeout 0")))
	untrusting.AwaitLog("certificate", 1)
	untrusting.Expect(ns.fqdn("web")+" A", "SERVFAIL")
}

func TestBeforeTheFirstSync(t *testing.T) {
	t.Parallel()
	ns, api := newNamespace(t, nil), stockUser(t).NewProxy(t)
	web := ns.service("web")
	release := api.Hold()
	dns := start(t, serverBlock(
		stanza(usualZones, "endpoint "+api.URL, "startup_timeout 50ms", "fallthrough in-addr.arpa ip6.arpa"),
		"forward . "+startUpstream(t), "cache {\nservfail 5m\n}"))

	dns.AwaitLog("Not synced within startup_timeout (50ms)", 1)
	dns.Expect(ns.fqdn("web")+" A", "SERVFAIL")
	dns.Expect(ns.fqdn("absent")+" A", "SERVFAIL")
	dns.Expect(web.Spec.ClusterIP+" PTR", "SERVFAIL")
	dns.Expect("example.org A", outsideAddr)
	dns.Expect(outsideAddr+" PTR", "example.org.")
	dns.AwaitMetric(zero, syncedMetric)
	dns.AwaitMetric(positive, unreachableMetric)
	if dns.Ready() {
		t.Error("ready before the first sync")
	}

	release()
	dns.Await(ns.fqdn("web")+" A", web.Spec.ClusterIP)
	dns.Expect(web.Spec.ClusterIP+" PTR", ns.fqdn("web"))
	dns.AwaitMetric(positive, syncedMetric)
	if !dns.Ready() {
		t.Error("not ready after the first sync")
	}
}

func TestStartWaitsForTheFirstSync(t *testing.T) {
	t.Parallel()
	api := stockUser(t).NewProxy(t)
	release := api.Hold()
	dns := coredns.New(t)
	dns.Launch(binary, serverBlock(stanza(usualZones, "endpoint "+api.URL)))
	awaitRequests(t, api, 3)
	release()
	dns.AwaitStart()
	if before, _, _ := strings.Cut(dns.Log(), "CoreDNS-"); !strings.Contains(before, "Synced cluster.local.") {
		t.Error("it listened before it had synced")
	}

	dns.Signal(syscall.SIGTERM)
	if status := dns.AwaitExit(); status != 0 {
		t.Errorf("exit status %d after SIGTERM", status)
	}
}

func awaitRequests(t *testing.T, api *kubeapi.Proxy, count int) {
	t.Helper()
	coredns.Eventually(t, func() error {
		if got := len(api.Requests()); got < count {
			return fmt.Errorf("%d requests, want %d", got, count)
		}
		return nil
	})
}

func TestMissingRBAC(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t, nil)
	web := ns.service("web")
	user := cluster.NewUser(t, kubeapi.Permit("", kubeapi.ListWatch, "namespaces"), kubeapi.Permit("", []string{"list"}, "services"))
	dns := start(t, serverBlock(stanza(usualZones, "kubeconfig "+user.Kubeconfig, "startup_timeout 0")))

	dns.AwaitLog("[ERROR] plugin/clusterrecords: Not allowed to watch services", 1)
	dns.AwaitLog("[ERROR] plugin/clusterrecords: Not allowed to list endpointslices.discovery.k8s.io", 1)
	dns.Expect(ns.fqdn("web")+" A", "SERVFAIL")

	user.Grant(t, kubeapi.StockRole...)
	dns.Await(ns.fqdn("web")+" A", web.Spec.ClusterIP)
	dns.AwaitLog("Watching services again", 1)
}

func TestAPIServerOutOfReach(t *testing.T) {
	t.Parallel()
	ns, api := newNamespace(t, nil), stockUser(t).NewProxy(t)
	kept, deleted := ns.service("kept"), ns.service("deleted")
	dns := start(t, serverBlock(stanza(usualZones, "endpoint "+api.URL)))
	dns.Await(ns.fqdn("deleted")+" A", deleted.Spec.ClusterIP)
	dns.AwaitMetric(zero, unreachableMetric)
	defer dns.KeepAsking(ns.fqdn("kept")+" A", kept.Spec.ClusterIP)()

	restore := api.Cut()
	dns.AwaitLog("services, will keep trying", 1)
	cluster.MustDelete(t, deleted)
	added := ns.service("added")
	// The age keeps growing through the attempts that fail.
	dns.AwaitMetric(func(seconds float64) bool { return seconds > 3 }, unreachableMetric)
	dns.Expect(ns.fqdn("deleted")+" A", deleted.Spec.ClusterIP)
	if !dns.Ready() {
		t.Error("not ready while the API server is away")
	}

	restore()
	dns.Await(ns.fqdn("added")+" A", added.Spec.ClusterIP)
	dns.Expect(ns.fqdn("deleted")+" A", "NXDOMAIN")
	dns.AwaitMetric(zero, unreachableMetric)
	if count := strings.Count(dns.Log(), "services, will keep trying"); count != 1 {
		t.Errorf("one outage was logged %d times", count)
	}
}

func TestRequestLimits(t *testing.T) {
	t.Parallel()
	// sync returns the requests of a first sync of four kinds, and a time before the first.
	sync := func(options ...string) ([]kubeapi.Request, time.Time) {
		api, before := stockUser(t).NewProxy(t), time.Now()
		dns := start(t, serverBlock(stanza(usualZones, append(options, "endpoint "+api.URL, "pods verified")...)))
		dns.AwaitMetric(zero, unreachableMetric)
		return api.Requests(), before
	}

	// A slow machine only makes requests later, so this lower bound cannot fail by chance.
	requests, before := sync("apiserver_qps 1.5", "apiserver_burst 2")
	for i, request := range requests {
		if allowed := 2 + 1.5*request.At.Sub(before).Seconds(); float64(i+1) > allowed {
			t.Errorf("request %d came when the limits allowed %.1f", i+1, allowed)
		}
	}

	// At this rate nothing but the burst gets through.
	sync("apiserver_qps 0.0001", "apiserver_burst 100")

	requests, _ = sync("apiserver_max_inflight 1")
	for _, request := range requests {
		if request.Waiting > 1 {
			t.Errorf("%d requests were in flight", request.Waiting)
		}
	}
}

func TestOnlyWhatIsNeededIsWatched(t *testing.T) {
	t.Parallel()
	api := stockUser(t).NewProxy(t)
	start(t, serverBlock(stanza(usualZones, "endpoint "+api.URL, "noendpoints", "pods insecure", "labels tier=web")))
	for _, request := range api.Requests() {
		selector, needed := map[string]string{"services": "tier=web", "namespaces": ""}[request.Resource]
		if !needed || request.Query.Get("labelSelector") != selector {
			t.Errorf("a request for %s with %v", request.Resource, request.Query)
		}
	}
}

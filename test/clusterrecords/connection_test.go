package clusterrecords

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// withCertificates returns a server, not yet started, whose folder has cert.pem, key.pem and ca.pem.
func withCertificates(t *testing.T, user *kubeapi.User, ca []byte) *coredns.Process {
	dns := coredns.New(t)
	dns.WriteFile("cert.pem", string(user.Config.CertData))
	dns.WriteFile("key.pem", string(user.Config.KeyData))
	dns.WriteFile("ca.pem", string(ca))
	return dns
}

func TestEndpointWithTLS(t *testing.T) {
	t.Parallel()
	ns, user := e2e.NewNamespace(t, nil), e2e.StockUser(t)
	web := ns.Service("web")

	dns := withCertificates(t, user, user.Config.CAData)
	dns.Start(e2e.Binary, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+user.Config.Host, "tls cert.pem key.pem ca.pem")))
	dns.Await(ns.FQDN("web")+" A", web.Spec.ClusterIP)

	untrusting := e2e.Start(t, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+user.Config.Host, "startup_timeout 0")))
	untrusting.AwaitLog("certificate", 1)
	untrusting.Expect(ns.FQDN("web")+" A", "SERVFAIL")
}

func TestReloadTakesUpTheCAFileOfAKubeconfig(t *testing.T) {
	t.Parallel()
	ns, user := e2e.NewNamespace(t, nil), e2e.StockUser(t)
	web := ns.Service("web")

	dns := withCertificates(t, user, user.Config.CertData) // that has not signed the API server's
	dns.WriteFile("kubeconfig", `{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
users: [{name: a, user: {client-certificate: cert.pem, client-key: key.pem}}],
clusters: [{name: a, cluster: {certificate-authority: ca.pem, server: "`+user.Config.Host+`"}}]}`)
	corefile := e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "kubeconfig kubeconfig", "startup_timeout 0"))
	dns.Start(e2e.Binary, corefile)
	dns.AwaitLog("unknown authority", 1)

	dns.WriteFile("ca.pem", string(user.Config.CAData))
	dns.Reload(corefile)
	dns.Await(ns.FQDN("web")+" A", web.Spec.ClusterIP)
}

func TestBeforeTheFirstSync(t *testing.T) {
	t.Parallel()
	ns, api := e2e.NewNamespace(t, nil), e2e.StockUser(t).NewProxy(t)
	web := ns.Service("web")
	release := api.Hold()
	dns := e2e.Start(t, e2e.ServerBlock(
		e2e.ClusterRecords(e2e.UsualZones, "endpoint "+api.URL, "startup_timeout 50ms", "fallthrough in-addr.arpa ip6.arpa"),
		"forward . "+e2e.StartUpstream(t), "cache {\nservfail 5m\n}"))

	dns.AwaitLog("Not synced within startup_timeout (50ms)", 1)
	dns.Expect(ns.FQDN("web")+" A", "SERVFAIL")
	dns.Expect(ns.FQDN("absent")+" A", "SERVFAIL")
	dns.Expect(web.Spec.ClusterIP+" PTR", "SERVFAIL")
	dns.Expect("example.org A", e2e.OutsideAddr)
	dns.Expect(e2e.OutsideAddr+" PTR", "example.org.")
	dns.AwaitMetric(e2e.Zero, e2e.SyncedMetric)
	dns.AwaitMetric(e2e.Positive, e2e.UnreachableMetric)
	if dns.Ready() {
		t.Error("ready before the first sync")
	}

	release()
	dns.Await(ns.FQDN("web")+" A", web.Spec.ClusterIP)
	dns.Expect(web.Spec.ClusterIP+" PTR", ns.FQDN("web"))
	dns.AwaitMetric(e2e.Positive, e2e.SyncedMetric)
	if !dns.Ready() {
		t.Error("not ready after the first sync")
	}
}

func TestStartWaitsForTheFirstSync(t *testing.T) {
	t.Parallel()
	api := e2e.StockUser(t).NewProxy(t)
	release := api.Hold()
	dns := coredns.New(t)
	dns.Launch(e2e.Binary, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+api.URL)))
	e2e.AwaitRequests(t, api, 3)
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

func TestMissingRBAC(t *testing.T) {
	t.Parallel()
	ns := e2e.NewNamespace(t, nil)
	web := ns.Service("web")
	user := e2e.API.NewUser(t, kubeapi.Permit("", kubeapi.ListWatch, "namespaces"), kubeapi.Permit("", []string{"list"}, "services"))
	dns := e2e.Start(t, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+user.Kubeconfig, "startup_timeout 0")))

	dns.AwaitLog("[ERROR] plugin/clusterrecords: Not allowed to watch services", 1)
	dns.AwaitLog("[ERROR] plugin/clusterrecords: Not allowed to list endpointslices.discovery.k8s.io", 1)
	dns.Expect(ns.FQDN("web")+" A", "SERVFAIL")

	user.Grant(t, kubeapi.StockRole...)
	dns.Await(ns.FQDN("web")+" A", web.Spec.ClusterIP)
	dns.AwaitLog("Watching services again", 1)
}

func TestAPIServerOutOfReach(t *testing.T) {
	t.Parallel()
	ns, api := e2e.NewNamespace(t, nil), e2e.StockUser(t).NewProxy(t)
	kept, deleted := ns.Service("kept"), ns.Service("deleted")
	dns := e2e.Start(t, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+api.URL)))
	dns.Await(ns.FQDN("deleted")+" A", deleted.Spec.ClusterIP)
	dns.AwaitMetric(e2e.Zero, e2e.UnreachableMetric)
	defer dns.KeepAsking(ns.FQDN("kept")+" A", kept.Spec.ClusterIP)()

	restore := api.Cut()
	dns.AwaitLog("services, will keep trying", 1)
	e2e.API.MustDelete(t, deleted)
	added := ns.Service("added")
	// The age keeps growing through the attempts that fail.
	dns.AwaitMetric(func(seconds float64) bool { return seconds > 3 }, e2e.UnreachableMetric)
	dns.Expect(ns.FQDN("deleted")+" A", deleted.Spec.ClusterIP)
	if !dns.Ready() {
		t.Error("not ready while the API server is away")
	}

	restore()
	dns.Await(ns.FQDN("added")+" A", added.Spec.ClusterIP)
	dns.Expect(ns.FQDN("deleted")+" A", "NXDOMAIN")
	dns.AwaitMetric(e2e.Zero, e2e.UnreachableMetric)
	if count := strings.Count(dns.Log(), "services, will keep trying"); count != 1 {
		t.Errorf("one outage was logged %d times", count)
	}
}

func TestRequestLimits(t *testing.T) {
	t.Parallel()
	// sync returns the requests of a first sync of four kinds, and a time before the first.
	sync := func(options ...string) ([]kubeapi.Request, time.Time) {
		api, before := e2e.StockUser(t).NewProxy(t), time.Now()
		dns := e2e.Start(t, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, append(options, "endpoint "+api.URL, "pods verified")...)))
		dns.AwaitMetric(e2e.Zero, e2e.UnreachableMetric)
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
	api := e2e.StockUser(t).NewProxy(t)
	e2e.Start(t, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "endpoint "+api.URL, "noendpoints", "pods insecure", "labels tier=web")))
	for _, request := range api.Requests() {
		selector, needed := map[string]string{"services": "tier=web", "namespaces": ""}[request.Resource]
		if !needed || request.Query.Get("labelSelector") != selector {
			t.Errorf("a request for %s with %v", request.Resource, request.Query)
		}
	}
}

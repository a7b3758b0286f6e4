package azuresync

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	coordination "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func readLease(s *site.Site) *coordination.Lease {
	s.T.Helper()
	lease := s.LeaseID()
	if err := client.IgnoreNotFound(s.API.Get(s.T.Context(), client.ObjectKeyFromObject(lease), lease)); err != nil {
		s.T.Fatal(err)
	}
	return lease
}

func leaseHolder(s *site.Site) string {
	s.T.Helper()
	return ptr.Deref(readLease(s).Spec.HolderIdentity, "")
}

func TestAzuresyncHasOneWriter(t *testing.T) {
	s := site.New(t, azure.Options{})
	first := s.Start()
	s.AwaitReady(s.Management)
	holder := leaseHolder(s)
	second := s.Start()
	second.AwaitMetric(e2e.Zero, e2e.LeaderMetric)

	// The Lease outlives reloads: with the same options, with others, and one that fails after its plugins have started.
	first.Reload(s.Corefile())
	first.Reload(s.Corefile("ttl 60"))
	s.Await("the new TTL", func() bool { r, _ := s.Azure.Record(s.Management.Zone, "*", "CNAME"); return r.TTL == 60 })
	since := s.Now()
	first.FailToReload(s.Corefile("ttl 70") + "other.test:{dns2} {\nbind 192.0.2.1\n}\n")
	s.DNS = first
	s.AwaitReady(s.AKS("aks"))
	s.ExpectNoWrites(since, "mc.k8s")
	s.Expect("one term", leaseHolder(s) == holder && strings.Count(first.Log(), "Holding the Lease") == 1)
	s.Await("the follower's readiness", second.Ready)
	requests, _ := second.Metric("dns_operator_azure_api_request_total")
	s.Expect("no request from the follower, but the one that made it ready", requests == 1)

	first.Signal(syscall.SIGTERM)
	first.AwaitExit()
	s.Expect("the Lease to be released", leaseHolder(s) != holder)
	s.DNS = second
	s.AwaitReady(s.AKS("later"))
}

func TestAzuresyncStopsWritingWhenItLosesTheLease(t *testing.T) {
	s := site.New(t, azure.Options{})
	arrived, release := s.Hold(http.MethodPut, "/NS/mc")
	dns := s.Start()
	s.AwaitClosed("the delegation", arrived)
	patchLease := func(spec string) {
		t.Helper()
		if err := s.API.Patch(t.Context(), s.LeaseID(), client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))); err != nil {
			t.Fatal(err)
		}
	}
	patchLease(`{"holderIdentity": "someone", "leaseDurationSeconds": 3600}`)
	dns.AwaitLog("Lost the Lease", 1)
	dns.AwaitMetric(e2e.Zero, e2e.LeaderMetric)
	release()
	c := s.PrivateCAPZ("s-unled", "10.0.0.1")
	dns.Reload(s.Corefile("serve"))
	dns.Await("api.s-unled.k8s.example.com A", "10.0.0.1")
	s.ExpectZone(s.Management.Zone)
	s.Expect("nothing for the new Cluster", !s.Exists(c.Zone) && len(site.Finalizers(c)) == 0)

	patchLease(`{"holderIdentity": ""}`)
	s.AwaitReady(s.Management, c)
}

func TestAzuresyncStopsWritingWhenItCannotRenewTheLease(t *testing.T) {
	s := site.New(t, azure.Options{})
	proxy := s.User.NewProxy(t)
	dns := s.StartOn(e2e.ServerBlock(s.Stanza(tempFile(t, kubeconfigFor(proxy.URL, "")), site.QuickResync)))
	s.AwaitReady(s.Management)
	restore := proxy.Cut()
	dns.AwaitLog("could not be renewed", 1)
	dns.AwaitMetric(e2e.Zero, e2e.LeaderMetric)
	s.Azure.DeleteRecord(s.Management.Zone, "api", "A")
	s.Await("the controller to stop", func() bool { _, working := dns.Metric("coredns_azuresync_base_zone_up"); return !working })
	s.ExpectZone(s.Management.Zone, "apiserver A "+fleet.ManagementAddr, site.Star)
	restore()
	s.AwaitZone(s.Management.Zone, site.APIRecords("A "+fleet.ManagementAddr)...)
}

func TestAzuresyncServes(t *testing.T) {
	s := site.New(t, azure.Options{})
	// Clusters of one name in other tests would make these ambiguous.
	public := s.PublicCAPZ("s-public", "192.0.2.10")
	linked := s.PublicCAPZ("s-linked", "192.0.2.11", wantsAPIZone)
	s.PrivateCAPZ("s-private", "10.0.0.1")
	edge := s.PlainVSphere("s-edge", "2001:db8::1")
	s.PlainVSphere("s-alias", "example.org")
	s.PlainVSphere("s-loop", "api.s-loop.k8s.example.com")
	s.PlainVSphere("s-unselected", "192.0.2.30", fleet.OnCluster("metadata: {labels: {fleet: other}}"))
	s.AKS("s-aks")
	forward := e2e.SeqForward(e2e.StartUpstream(t))
	const passedOn = "NXDOMAIN"
	check := func(dns *coredns.Process, publicAddr string) {
		t.Helper()
		dns.Await("api.s-private.k8s.example.com A", "10.0.0.1")
		dns.Await("APIserver.s-public.k8s.example.com A", publicAddr)
		dns.Expect("api.s-linked.k8s.example.com A", "10.0.0.9")
		dns.Expect("apiserver.s-edge.k8s.example.com AAAA", "2001:db8::1")
		dns.Expect("api.s-edge.k8s.example.com A", "NODATA")
		dns.Expect("api.s-alias.k8s.example.com A", "example.org.", e2e.OutsideAddr)
		for _, question := range []string{"api.s-aks", "api.s-loop", "api.s-unselected", "api.s-none", "ingress.s-private", "s-private", "x.api.s-private"} {
			dns.Expect(question+".k8s.example.com A", passedOn)
		}
		dns.Expect("api.s-private.k8s.example.com TXT", passedOn)
		dns.Expect("example.org A", e2e.OutsideAddr)
		s.Expect("CoreDNS to be ready", dns.Ready())
	}

	// This one has no credential, and may only list and watch two kinds.
	reader := coredns.New(t).Start(e2e.Binary, e2e.ServerBlock(s.Stanza(e2e.API.NewUser(t, fleet.ServeOnlyRole...).Kubeconfig, "serve only"), forward))
	check(reader, passedOn)
	s.Expect("no Lease, no request and no warning", leaseHolder(s) == "" && s.Now() == 0 && !strings.Contains(reader.Log(), "WARNING"))

	corefile := e2e.ServerBlock(s.Stanza(s.User.Kubeconfig, "serve"), forward)
	leader := s.StartOn(corefile)
	s.AwaitReady(public, linked)
	s.Azure.SetDown(true)
	for _, dns := range []*coredns.Process{leader, reader, s.StartOn(corefile)} {
		check(dns, "192.0.2.10")
	}

	stop := leader.KeepAsking("api.s-private.k8s.example.com A", "10.0.0.1")
	leader.Reload(strings.Replace(corefile, "serve\n", "serve\nttl 30\n", 1))
	stop()
	s.Expect("the new TTL", leader.Ask("api.s-private.k8s.example.com A").Answer[0].Header().Ttl == 30)
	edge.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	reader.Await("api.s-edge.k8s.example.com A", "192.0.2.31")

	// A second Cluster of the same name cannot take the answer.
	s.Azure.SetDown(false)
	s.Azure.PutRecord(fleet.BaseZone, address("s-theirs", "192.0.2.66"))
	for _, name := range []string{"s-private", "s-theirs"} {
		s.AwaitCondition(s.InNewNamespace().VSphere(name, "10.6.6.6", nil), "NameTaken")
	}
	reader.Await("api.s-theirs.k8s.example.com A", passedOn)
	reader.Await("api.s-private.k8s.example.com A", "10.0.0.1")
}

func TestAzuresyncNeverStopsCoreDNS(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Azure.SetDown(true)
	forward := "seqforward . " + e2e.StartUpstream(t)
	dns := s.StartOn(e2e.ServerBlock(s.Stanza(s.User.Kubeconfig), forward))
	s.AwaitCondition(s.Management, "AzureError", "signing in")
	dns.AwaitMetric(e2e.Zero, "coredns_azuresync_base_zone_up")

	unreachable := tempFile(t, kubeconfigFor("https://127.0.0.1:"+coredns.FreePort(t), ""))
	powerless := coredns.New(t).Start(e2e.Binary, e2e.ServerBlock(s.Stanza(e2e.StockUser(t).Kubeconfig, "serve"), forward))
	powerless.AwaitLog("Cannot use the Lease", 1)
	powerless.AwaitLog("Cannot follow Cluster.cluster.x-k8s.io", 1)
	for _, dns := range []*coredns.Process{dns, powerless, coredns.New(t).Start(e2e.Binary, e2e.ServerBlock(s.Stanza(unreachable, "serve"), forward))} {
		s.Expect("CoreDNS to be ready", dns.Ready())
		dns.Expect("example.org A", e2e.OutsideAddr)
	}
	s.Azure.SetDown(false)
	s.AwaitCondition(s.Management, "GSDNSZonesCreated")
}

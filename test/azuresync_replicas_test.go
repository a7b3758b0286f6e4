package test

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

const leaderMetric = "coredns_azuresync_leader"

func (s *site) leaseHolder() string {
	s.t.Helper()
	lease := s.leaseID()
	if err := client.IgnoreNotFound(s.API.Get(s.t.Context(), client.ObjectKeyFromObject(lease), lease)); err != nil {
		s.t.Fatal(err)
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

func TestAzuresyncHasOneWriter(t *testing.T) {
	s := newSite(t, azure.Options{})
	first := s.start()
	s.awaitReady(s.Management)
	holder := s.leaseHolder()
	second := s.start()
	second.AwaitMetric(zero, leaderMetric)

	// The Lease outlives reloads: with the same options, with others, and one that fails after its plugins have started.
	first.Reload(s.corefile())
	first.Reload(s.corefile("ttl 60"))
	s.await("the new TTL", func() bool { r, _ := s.Azure.Record(s.Management.Zone, "*", "CNAME"); return r.TTL == 60 })
	since := s.now()
	first.FailToReload(s.corefile("ttl 70") + "other.test:{dns2} {\nbind 192.0.2.1\n}\n")
	s.dns = first
	s.awaitReady(s.AKS("aks"))
	s.expectNoWrites(since, "mc.k8s")
	s.expect("one term", s.leaseHolder() == holder && strings.Count(first.Log(), "Holding the Lease") == 1)
	_, requested := second.Metric("dns_operator_azure_api_request_total")
	s.expect("no request from the follower", !requested)

	first.Signal(syscall.SIGTERM)
	first.AwaitExit()
	s.expect("the Lease to be released", s.leaseHolder() != holder)
	s.dns = second
	s.awaitReady(s.AKS("later"))
}

func TestAzuresyncStopsWritingWhenItLosesTheLease(t *testing.T) {
	s := newSite(t, azure.Options{})
	arrived, release := s.hold(http.MethodPut, "/NS/mc")
	dns := s.start()
	s.awaitClosed("the delegation", arrived)
	patchLease := func(spec string) {
		t.Helper()
		if err := s.API.Patch(t.Context(), s.leaseID(), client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))); err != nil {
			t.Fatal(err)
		}
	}
	patchLease(`{"holderIdentity": "someone", "leaseDurationSeconds": 3600}`)
	dns.AwaitLog("Lost the Lease", 1)
	dns.AwaitMetric(zero, leaderMetric)
	release()
	c := s.PrivateCAPZ("s-unled", "10.0.0.1")
	dns.Reload(s.corefile("serve"))
	dns.Await("api.s-unled.k8s.example.com A", "10.0.0.1")
	s.expectZone(s.Management.Zone)
	s.expect("nothing for the new Cluster", !s.exists(c.Zone) && len(finalizers(c)) == 0)

	patchLease(`{"holderIdentity": ""}`)
	s.awaitReady(s.Management, c)
}

func TestAzuresyncServes(t *testing.T) {
	s := newSite(t, azure.Options{})
	// Clusters of one name in other tests would make these ambiguous.
	public := s.PublicCAPZ("s-public", "192.0.2.10")
	linked := s.PublicCAPZ("s-linked", "192.0.2.11", wantsAPIZone)
	s.PrivateCAPZ("s-private", "10.0.0.1")
	edge := s.vsphere("s-edge", "2001:db8::1")
	s.vsphere("s-alias", "example.org")
	s.vsphere("s-loop", "api.s-loop.k8s.example.com")
	s.vsphere("s-unselected", "192.0.2.30", fleet.OnCluster("metadata: {labels: {fleet: other}}"))
	s.AKS("s-aks")
	forward := "seqforward . " + startUpstream(t)
	const passedOn = "NXDOMAIN"
	check := func(dns *coredns.Process, publicAddr string) {
		t.Helper()
		dns.Await("api.s-private.k8s.example.com A", "10.0.0.1")
		dns.Await("APIserver.s-public.k8s.example.com A", publicAddr)
		dns.Expect("api.s-linked.k8s.example.com A", "10.0.0.9")
		dns.Expect("apiserver.s-edge.k8s.example.com AAAA", "2001:db8::1")
		dns.Expect("api.s-edge.k8s.example.com A", "NODATA")
		dns.Expect("api.s-alias.k8s.example.com A", "example.org.", outsideAddr)
		for _, question := range []string{"api.s-aks", "api.s-loop", "api.s-unselected", "api.s-none", "ingress.s-private", "s-private", "x.api.s-private"} {
			dns.Expect(question+".k8s.example.com A", passedOn)
		}
		dns.Expect("api.s-private.k8s.example.com TXT", passedOn)
		dns.Expect("example.org A", outsideAddr)
		s.expect("CoreDNS to be ready", dns.Ready())
	}

	// This one has no credential, and may only list and watch two kinds.
	reader := coredns.New(t).Start(binary, serverBlock(s.Stanza(cluster.NewUser(t, fleet.ServeOnlyRole...).Kubeconfig, "serve only"), forward))
	check(reader, passedOn)
	s.expect("no Lease, no request and no warning", s.leaseHolder() == "" && s.now() == 0 && !strings.Contains(reader.Log(), "WARNING"))

	corefile := serverBlock(s.Stanza(s.user.Kubeconfig, "serve"), forward)
	leader := s.startOn(corefile)
	s.awaitReady(public, linked)
	s.Azure.SetDown(true)
	for _, dns := range []*coredns.Process{leader, reader, s.startOn(corefile)} {
		check(dns, "192.0.2.10")
	}

	stop := leader.KeepAsking("api.s-private.k8s.example.com A", "10.0.0.1")
	leader.Reload(strings.Replace(corefile, "serve\n", "serve\nttl 30\n", 1))
	stop()
	s.expect("the new TTL", leader.Ask("api.s-private.k8s.example.com A").Answer[0].Header().Ttl == 30)
	edge.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	reader.Await("api.s-edge.k8s.example.com A", "192.0.2.31")

	// A second Cluster of the same name cannot take the answer.
	s.Azure.SetDown(false)
	rival := s.InNewNamespace().PrivateCAPZ("s-private", "10.6.6.6")
	s.awaitCondition(rival, "NameTaken")
	reader.Await("api.s-private.k8s.example.com A", "10.0.0.1")
}

func TestAzuresyncNeverStopsCoreDNS(t *testing.T) {
	s := newSite(t, azure.Options{})
	s.Azure.SetDown(true)
	forward := "seqforward . " + startUpstream(t)
	dns := s.startOn(serverBlock(s.Stanza(s.user.Kubeconfig), forward))
	s.awaitCondition(s.Management, "AzureError", "signing in")
	dns.AwaitMetric(zero, "coredns_azuresync_base_zone_up")

	unreachable := tempFile(t, kubeconfigFor("https://127.0.0.1:"+coredns.FreePort(t), ""))
	powerless := coredns.New(t).Start(binary, serverBlock(s.Stanza(stockUser(t).Kubeconfig, "serve"), forward))
	powerless.AwaitLog("Cannot use the Lease", 1)
	powerless.AwaitLog("Cannot follow Cluster.cluster.x-k8s.io", 1)
	for _, dns := range []*coredns.Process{dns, powerless, coredns.New(t).Start(binary, serverBlock(s.Stanza(unreachable, "serve"), forward))} {
		s.expect("CoreDNS to be ready", dns.Ready())
		dns.Expect("example.org A", outsideAddr)
	}
	s.Azure.SetDown(false)
	s.awaitCondition(s.Management, "GSDNSZonesCreated")
}

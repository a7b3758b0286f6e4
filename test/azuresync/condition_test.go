package azuresync

import (
	"net/http"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func TestAzuresyncHoldsNoClusterBackForAHarmlessProblem(t *testing.T) {
	s := site.New(t, azure.Options{})
	starred, unreachable := s.PublicCAPZ("starred", "192.0.2.10"), s.VSphere("unreachable", "192.0.2.30", nil)
	noIngress := s.PrivateCAPZ("no-ingress", "10.0.0.1", wantsAPIZone, wantsIngressZone)
	s.Azure.PutZone(starred.Zone, nil)
	s.Azure.PutRecord(starred.Zone, address("*", "192.0.2.66"))
	s.Fail(http.MethodPut, "/privateDnsZones/mc.", site.Denied)
	s.StartOn(e2e.ServerBlock(s.Stanza(s.User.Kubeconfig), coredns.AdminStanza))

	check := func() {
		for reason, c := range map[string]fleet.Cluster{"Conflict": starred, "WorkloadUnreachable": unreachable, "AzureDenied": noIngress} {
			s.AwaitWarning(c, reason)
			s.AwaitEvent(c.Name + " Warning " + reason)
			s.DNS.AwaitMetric(e2e.Zero, "coredns_azuresync_cluster_ready", append(site.LabelsOf(c), `reason="`+reason+`"`)...)
		}
		s.DNS.AwaitMetric(e2e.Positive, "coredns_azuresync_conflicts", site.LabelsOf(starred)...)
	}
	check()
	if failing := s.DNS.AwaitProblem("/starred lacks records").FailingClusters; len(failing) != 3 || failing[0].Name != "no-ingress" || failing[0].Reason != "AzureDenied" {
		t.Errorf("admin lists the failing Clusters %v", failing)
	}

	versions := func() [2]string {
		return [...]string{starred.Infra.Get().GetResourceVersion(), unreachable.Infra.Get().GetResourceVersion()}
	}
	before := versions()
	s.Crash()
	s.Start()
	check()
	s.Expect("no status to be written after a restart", versions() == before)
}

func TestAzuresyncConditionWaitsOnlyForTheAPI(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1", wantsAPIZone, wantsIngressZone)
	_, releaseIngress := s.Hold(http.MethodPut, "/privateDnsZones/mc.")
	restoreLink := s.Fail(http.MethodPut, "/virtualNetworkLinks/mc-rg", site.Denied)
	s.Start()
	s.AwaitCondition(c, "AzureDenied", "link")
	restoreLink()
	s.Await("True before the ingress zone exists", func() bool { return c.Infra.Condition(site.ZoneReady)["status"] == "True" })
	releaseIngress()
	s.AwaitCondition(c, "GSDNSZonesCreated")
}

func TestAzuresyncConditionGoesByWhatAzureHas(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.Start(site.QuickResync)
	s.AwaitCondition(c, "GSDNSZonesCreated")

	// A zone that cannot be read is still there.
	s.Fail(http.MethodGet, "/dnsZones/prod.", site.Denied)
	s.AwaitWarning(c, "AzureDenied")
	c.Infra.Patch("spec: {networkSpec: {apiServerLB: {frontendIPs: [{name: api, privateIP: 10.0.0.2}]}}}")
	s.AwaitCondition(c, "AzureDenied")
	c.Infra.Patch("spec: {networkSpec: {apiServerLB: {frontendIPs: [{name: api, privateIP: 10.0.0.1}]}}}")
	s.AwaitWarning(c, "AzureDenied")

	s.Crash()
	s.Start(site.QuickResync)
	s.DNS.AwaitMetric(e2e.Zero, "coredns_azuresync_cluster_ready", site.LabelsOf(c)...)
	s.AwaitResyncs(1)
	s.AwaitWarning(c, "AzureDenied")
	s.Azure.DeleteRecord(fleet.BaseZone, "prod", "NS")
	s.AwaitCondition(c, "AzureDenied")
}

func TestAzuresyncTakesAnEndpointThatIsAURL(t *testing.T) {
	s := site.New(t, azure.Options{})
	byName, byAddr := s.PlainVSphere("by-name", "https://LB.example.net:6443/"), s.PlainVSphere("by-addr", "https://[2001:db8::1]")
	s.Start()
	s.AwaitZone(byName.Zone, site.APIRecords("CNAME lb.example.net")...)
	s.AwaitZone(byAddr.Zone, site.APIRecords("AAAA 2001:db8::1")...)
}

func TestAzuresyncServesTheClusterThatHasTheName(t *testing.T) {
	s := site.New(t, azure.Options{})
	holder := s.PrivateCAPZ("namesake", "10.0.0.1")
	dns := s.Start("serve")
	s.AwaitReady(holder)

	// None of these is told that the name is taken.
	const pause = "spec: {paused: true}"
	for _, patch := range []string{
		pause, "status: {phase: Pending}", "metadata: {labels: {fleet: other}}", pause + "\nmetadata: {finalizers: [" + site.OurFinalizer + "]}",
	} {
		other := s.InNewNamespace().VSphere("namesake", "10.6.6.6", nil, fleet.OnCluster(patch))
		// One watch brings both Clusters, in order.
		marker := s.VSphere("after-"+other.Namespace, "192.0.2.30", nil)
		dns.Await("api."+marker.Zone.Name+" A", "192.0.2.30")
		if err := dns.Check("api."+holder.Zone.Name+" A", "10.0.0.1"); err != nil {
			t.Errorf("beside a Cluster with %s: %v", strings.ReplaceAll(patch, "\n", ", "), err)
		}
	}
}

package azuresync

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	extensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// These tests are of the rule that nothing is deleted, or taken over, without proof.

var unselected = fleet.OnCluster("metadata: {labels: {fleet: other}}")

func TestAzuresyncKeepsTheDNSWithoutTheInfrastructureObject(t *testing.T) {
	s := site.Alone(t)
	alone, capz, aks := s.AKS("alone"), s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone), s.AKS("aks")
	dns := s.Start(site.QuickResync)
	s.AwaitReady(alone, capz, aks, s.Management)
	since := s.Now()

	alone.Infra.Delete()
	capz.Infra.Delete()
	s.AwaitEvent("alone Warning Kept", "its Cluster is not, so the DNS stays")
	crd := new(unstructured.Unstructured)
	crd.SetGroupVersionKind(extensions.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	crd.SetName("azureasomanagedclusters.infrastructure.cluster.x-k8s.io")
	if err := s.API.Delete(t.Context(), crd); err != nil {
		t.Fatal(err)
	}
	for _, c := range []fleet.Cluster{alone, capz, aks} {
		dns.AwaitMetric(e2e.Zero, "coredns_azuresync_cluster_ready", append(site.LabelsOf(c), `reason="InfrastructureMissing"`)...)
		s.Expect("the finalizer to stay on the Cluster", len(c.Get().GetFinalizers()) == 1)
	}
	s.AwaitResyncs(2)
	s.ExpectNoWrites(since, "")

	// The Clusters' own deletion still cleans up all.
	for _, c := range []fleet.Cluster{alone, capz, aks} {
		c.Delete()
		s.Await(c.Name+" to go", func() bool { return c.Get() == nil })
	}
	s.Expect("only the management cluster's zone and delegation", len(s.Azure.Zones()) == 2 && len(s.Contents(fleet.BaseZone)) == 1)
}

func TestAzuresyncKeepsAZoneForSomeonesRecords(t *testing.T) {
	s := site.New(t, azure.Options{})
	c, late := s.PlainVSphere("prod", "192.0.2.30"), s.AKS("late")
	s.Start()
	s.AwaitReady(c, late)
	for _, record := range []azure.Record{address("app", "192.0.2.67"), externalDNSClaim("a-app"), {Name: "mail", Type: "MX", Values: []string{"10 mx.example.net"}}} {
		s.Azure.PutRecord(c.Zone, record)
	}
	// This one comes just after a listing.
	s.Azure.Observe(func(r azure.Request) {
		if site.IsListing(r, late.Zone) {
			s.Azure.PutRecord(late.Zone, address("www", "192.0.2.66"))
		}
	})
	s.Remove(c, late)
	s.ExpectZone(c.Zone, "app A 192.0.2.67", "a-app TXT heritage=external-dns,external-dns/owner=prod", "mail MX 10 mx.example.net")
	s.ExpectZone(late.Zone, "www A 192.0.2.66")
	_, dangling := s.Delegation(c)
	s.Expect("no delegation, and a group that is in use", !dangling && !isRetired(s, c))
	s.AwaitEvent("prod Warning Kept", "someone else's records: mail.prod.k8s.example.com 300 MX 10 mx.example.net")
}

func TestAzuresyncFollowsAZoneThatIsMoved(t *testing.T) {
	s := site.New(t, azure.Options{})
	c, unseen := s.PlainVSphere("prod", "192.0.2.30"), s.AKS("unseen")
	s.Start(site.QuickResync)
	s.AwaitReady(c, unseen)
	s.Azure.PutRecord(c.Zone, address("www", "192.0.2.66"))
	central := azure.GroupID{Subscription: fleet.ManagementSubscription, Name: "central"}
	s.Azure.PutGroup(central, "westeurope", nil)
	original := c.Zone
	c.Zone = s.Azure.MoveZone(c.Zone, central)

	s.AwaitCondition(c, "GSDNSZonesCreated", "(in "+central.String()+")")
	s.AwaitEvent("prod Warning Kept", "the zone stays at "+central.String())
	c.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	s.AwaitZone(c.Zone, site.APIRecords("A 192.0.2.31", "www A 192.0.2.66")...)
	s.Expect("the delegation to stay, and no new zone", s.IsDelegated(c) && !s.Exists(original))
	s.Expect("the annotation", strings.EqualFold(c.Get().GetAnnotations()["fleetdns.io/zone"], c.Zone.String()))

	// A clean-up finds one too.
	s.Crash()
	moved := s.Azure.MoveZone(unseen.Zone, central)
	unseen.Delete()
	s.Start()
	s.Remove(unseen)
	s.Expect("the zone to go", !s.Exists(moved))
}

func TestAzuresyncAdoptsNothingOfALivingNamesake(t *testing.T) {
	s := site.New(t, azure.Options{})
	elsewhere, held := s.InNewNamespace(), fleet.OnCluster("metadata: {finalizers: ["+capiFinalizer+"]}")
	// Clusters of these names in other tests would be namesakes too.
	var mistakes []fleet.Cluster
	for name, mistake := range map[string][2]string{
		"n-paused": {fleet.OnCluster("spec: {paused: true}"), "192.0.2.99"}, "n-unselected": {unselected, "192.0.2.99"},
		"n-copied": {unselected, "192.0.2.30"}, "n-later": {unselected, "192.0.2.99"},
	} {
		asOperator(s, s.PlainVSphere(name, "192.0.2.30", mistake[0]), "192.0.2.30")
		c := elsewhere.VSphere(name, mistake[1], nil, held)
		if mistakes = append(mistakes, c); name != "n-later" {
			c.Delete()
		}
	}
	// This one lives under another management cluster.
	absent := s.PlainVSphere("n-absent", "192.0.2.99", held)
	asOperator(s, absent, "192.0.2.30")
	absent.Delete()

	dns := s.Start("adopt")
	for _, c := range append(mistakes, absent) {
		if c.Name == "n-later" {
			s.AwaitCondition(c, "NameTaken", "is not adopted")
			c.Delete()
		}
		dns.AwaitLog(c.Namespace+"/"+c.Name+": cleaned up", 1)
	}
	s.ExpectNoWrites(0, "/n-")
}

func TestAzuresyncAdoptsWhatTheOperatorLeftBehindTheTimes(t *testing.T) {
	s := site.New(t, azure.Options{})
	stale, failed := s.PlainVSphere("o-stale", "192.0.2.31"), s.PlainVSphere("o-failed", "192.0.2.30", fleet.OnCluster("status: {phase: Failed}"))
	waiting := s.PlainVSphere("o-waiting", "192.0.2.30", fleet.OnCluster("metadata: {finalizers: ["+capiFinalizer+"]}"))
	for _, c := range []fleet.Cluster{stale, failed, waiting} {
		asOperator(s, c, "192.0.2.30")
	}
	waiting.Delete()
	dns := s.Start()
	dns.AwaitLog("o-waiting: the deletion waits for dns-operator-azure's finalizer", 1)
	s.AwaitCondition(stale, "Conflict", "api.o-stale")

	dns.Reload(s.Corefile("adopt"))
	s.AwaitReady(stale, failed)
	s.ExpectZone(stale.Zone, site.APIRecords("A 192.0.2.31")...)
	s.Await("only our finalizers", func() bool {
		return slices.Equal(site.Finalizers(failed), []string{site.OurFinalizer, site.OurFinalizer})
	})
	s.Await("the waiting deletion", func() bool { return len(site.Finalizers(waiting)) == 1 })

	dns.Reload(s.Corefile())
	s.Remove(failed)
	s.Expect("nothing of either to be left", len(s.Contents(fleet.BaseZone)) == 2 && !s.Exists(failed.Zone) && !s.Exists(waiting.Zone))
}

// TestAzuresyncAfterARebuild follows the manual's steps for a management cluster that was lost.
func TestAzuresyncAfterARebuild(t *testing.T) {
	s := site.New(t, azure.Options{})
	tag := fleet.Annotation("azure-resourcegroup-tag.team", "blue")
	lost := []fleet.Cluster{
		s.PrivateCAPZ("r-same", "10.0.0.1"), s.PrivateCAPZ("r-capz", "10.0.0.2", wantsAPIZone, wantsIngressZone), s.AKS("r-aks", tag),
		s.PlainVSphere("r-forgotten", "192.0.2.30"), s.PlainVSphere("r-other", "192.0.2.31"),
	}
	s.Start("owner old")
	s.AwaitReady(append(lost, s.Management)...)
	s.Crash()
	for _, c := range lost {
		c.Vanish()
		c.Infra.Vanish()
	}
	since := s.Now()

	// A backup has no status.
	elsewhere, restored := s.InNewNamespace(), fleet.OnCluster("status: null")
	clusters := []fleet.Cluster{
		s.PrivateCAPZ("r-same", "10.0.0.1", restored), elsewhere.PrivateCAPZ("r-capz", "10.0.0.2", wantsAPIZone, wantsIngressZone, restored),
		elsewhere.AKS("r-aks", tag), s.Management,
	}
	impostor := elsewhere.VSphere("r-other", "192.0.2.99", nil)
	plan := s.Plan(s.Corefile("adopt old")).Expect(t, 2).Stdout
	s.Expect("a plan of marks alone", !regexp.MustCompile(`(?m)^  ([-+]|~ [^mt])`).MatchString(ownLines(s, plan)))
	s.Expect("the orphan in the plan", strings.Contains(plan, "r-forgotten: no longer exists\n  # Orphan"))

	dns := s.Start("adopt old")
	s.AwaitReady(clusters...)
	s.AwaitCondition(impostor, "NameTaken", "is not adopted")
	dns.AwaitMetric(e2e.Positive, "coredns_azuresync_orphans", site.LabelsOf(lost[3])...)
	dns.AwaitMetric(func(n float64) bool { return n == 2 }, "coredns_azuresync_orphans")
	s.Expect("no deletion", !slices.ContainsFunc(s.Writes(since), func(r azure.Request) bool { return r.Method == http.MethodDelete }))
	s.ExpectNoWrites(since, "r-other")

	dns.Reload(s.Corefile())
	s.AwaitReady(clusters...)
	s.Expect("nothing left to do", !changeLine.MatchString(ownLines(s, s.Plan(s.Corefile()).Stdout)))
	s.Remove(clusters[:3]...)
	s.Expect("only the zones of the management cluster and of the orphans", len(s.Azure.Zones()) == 4)
}

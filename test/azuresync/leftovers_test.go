package azuresync

import (
	"net/http"
	"slices"
	"testing"

	rbac "k8s.io/api/rbac/v1"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// These tests are of the ways in which a delegation could be left dangling, or a zone behind.

func TestAzuresyncDoesNotTakeAMissingBaseZoneForAMissingDelegation(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	dns := s.Start()
	s.AwaitReady(c)
	dns.Reload(s.Corefile("resource_group mistyped"))
	c.Delete()
	s.AwaitCondition(c, "BaseZoneUnavailable", "reading the delegation")
	s.Expect("the zone to stay", s.IsDelegated(c))
	dns.Reload(s.Corefile())
	s.Await("the clean-up", func() bool { return c.Get() == nil && !s.Exists(c.Zone) })
}

func TestAzuresyncKeepsTheOperatorsFinalizerUntilItHasItsOwn(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	asOperator(s, c, "10.0.0.1")
	restore := s.Fail(http.MethodGet, "dnsZones/prod.", site.Denied)
	s.Start("adopt")
	s.AwaitCondition(c, "AzureDenied")
	s.Expect("the operator's finalizer", slices.Equal(site.Finalizers(c), []string{site.OperatorFinalizer}))
	restore()
	s.Await("only ours", func() bool { return slices.Equal(site.Finalizers(c), []string{site.OurFinalizer, site.OurFinalizer}) })
}

func TestAzuresyncFinishesTheOperatorsDeletions(t *testing.T) {
	s := site.New(t, azure.Options{})
	unguarded, groupless := s.PrivateCAPZ("unguarded", "10.0.0.1", wantsIngressZone), s.PrivateCAPZ("groupless", "10.0.0.1")
	asOperator(s, unguarded, "10.0.0.1")
	asOperator(s, groupless, "10.0.0.1")
	unguarded.Infra.Patch("metadata: {finalizers: [example.com/capz]}")
	unguarded.Patch("metadata: {finalizers: [" + capiFinalizer + "]}")
	unguarded.Delete()
	s.Azure.DeleteGroup(groupless.Zone.Group)
	groupless.Patch("metadata: {finalizers: [" + capiFinalizer + "]}")
	groupless.Delete()
	s.Start("adopt")
	s.AwaitEvent("unguarded Normal CleanedUp")
	_, dangling := s.Delegation(unguarded)
	s.Expect("nothing of it to be left", !dangling && !s.Exists(unguarded.Zone) && !s.Exists(s.IngressZone(unguarded)))
	s.AwaitEvent("groupless Warning Kept", "takeover")
}

func TestAzuresyncMovesAZoneThatItsNewIdentityCannotSee(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.AKS("aks")
	dns := s.Start()
	s.AwaitReady(c)
	c.Infra.Patch(fleet.Annotation("azure.giantswarm.io/azure-cluster-identity", fleet.WorkloadSubscription))
	c.Patch(fleet.Annotation("giantswarm.io/azure-subscription-id", fleet.WorkloadSubscription))
	dns.AwaitMetric(e2e.Zero, "coredns_azuresync_cluster_ready", `reason="AzureDenied"`)
	s.Azure.DeleteZone(c.Zone)
	c.Zone.Group.Subscription = fleet.WorkloadSubscription
	s.Await("a delegation to the new zone", func() bool { return s.IsDelegated(c) })
}

func TestAzuresyncFindsItsZonesWhenTheObjectsNoLongerSayWhere(t *testing.T) {
	s := site.New(t, azure.Options{})
	moved, headless := s.PrivateCAPZ("moved", "10.0.0.1"), s.PrivateCAPZ("headless", "10.0.0.1", wantsAPIZone)
	providerless, unlinked := s.PlainVSphere("providerless", "192.0.2.30"), s.PrivateCAPZ("unlinked", "10.0.0.1", wantsAPIZone)
	s.Start()
	s.AwaitReady(moved, headless, providerless, unlinked)

	// The process dies between the delegation and the zone, of which only the delegation knew.
	moved.Infra.Patch("spec: {resourceGroup: elsewhere}")
	s.AwaitEvent("moved Warning Kept", "the zone stays")
	restore := s.Fail(http.MethodDelete, "dnsZones/moved.", site.Denied)
	moved.Delete()
	s.AwaitCondition(moved, "AzureDenied")
	s.Crash()
	restore()

	headless.Infra.Vanish()
	headless.Delete()
	providerless.Patch("spec: {infrastructureRef: {kind: UninstalledCluster}}")
	providerless.Delete()
	unlinked.Infra.Patch(fleet.Annotation(fleet.APILink, ""))
	failTimes(s, 1, http.MethodGet, "privateDnsZones/"+unlinked.Zone.Name, site.Denied)
	s.Start(site.QuickResync)
	for _, zone := range []azure.ZoneID{moved.Zone, s.APIZone(headless), providerless.Zone, s.APIZone(unlinked)} {
		s.Await(zone.String()+" to go", func() bool { return !s.Exists(zone) })
	}
}

func TestAzuresyncGivesUpAPrivateZoneThatComesToHideAName(t *testing.T) {
	s := site.New(t, azure.Options{})
	early := s.PrivateCAPZ("early", "10.0.0.1", "metadata: {name: later}", wantsAPIZone)
	s.Start(site.QuickResync)
	s.AwaitReady(early)
	later := s.InNewNamespace().AKS("later")
	s.AwaitCondition(early, "Conflict", "would hide a name")
	s.Expect("the private zone to be gone", !s.Exists(s.APIZone(later)))
}

func TestAzuresyncDeletesNothingThatItCannotSeeIsUnpaused(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PlainVSphere("edge", "192.0.2.30")
	s.Start()
	s.AwaitReady(c, s.Management)
	s.Crash()
	c.Delete()
	since := s.Now()

	// One replica cannot list the infrastructure kind, and one cannot list Clusters.
	for _, blind := range []string{"vsphereclusters", "clusters"} {
		var rules []rbac.PolicyRule
		for _, rule := range fleet.WriterRole {
			if others := slices.DeleteFunc(slices.Clone(rule.Resources), func(r string) bool { return r == blind }); len(others) > 0 {
				rules = append(rules, kubeapi.Permit(rule.APIGroups[0], rule.Verbs, others...))
			}
		}
		s.User = e2e.API.NewUser(t, rules...)
		dns := s.Start(site.QuickResync)
		dns.AwaitLog(`cannot list resource "`+blind+`"`, 1)
		s.AwaitResyncs(2)
		_, orphaned := dns.Metric("coredns_azuresync_orphans")
		s.Expect("no orphan", !orphaned)
		s.Crash()
	}
	s.ExpectNoWrites(since, "")
}

func TestAzuresyncReleasesNoClusterWithItsDelegation(t *testing.T) {
	s := site.New(t, azure.Options{})
	deleted, orphan, paused := s.PrivateCAPZ("deleted", "10.0.0.1", wantsAPIZone), s.AKS("orphan"), s.AKS("paused")
	hooked := hookable(s, "v1beta2", "hooked")
	s.Start()
	s.AwaitReady(deleted, orphan, paused, hooked, s.Management)
	s.Crash()
	deleted.Delete()
	hooked.Delete()
	orphan.Vanish()
	paused.Patch("spec: {paused: true}")
	since := s.Now()

	restore := s.Fail(http.MethodDelete, "/NS/deleted", site.Denied)
	dns := s.Start("release")
	dns.AwaitLog("/paused is paused, and keeps its finalizer", 1)
	s.AwaitCondition(deleted, "BaseZoneUnavailable")
	s.Await("the others' release", func() bool { return len(site.Finalizers(s.Management))+len(orphan.Infra.Get().GetFinalizers()) == 0 })
	s.Expect("the finalizers to stay", len(site.Finalizers(paused)) == 2 && len(site.Finalizers(deleted)) == 2 && len(site.Finalizers(hooked)) == 3)
	restore()
	hooked.Patch(okToDelete)
	awaitCleanUp(s, hooked)
	s.Await("the clean-up", func() bool { return deleted.Get() == nil })
	s.Expect("only the others' delegations", len(s.Contents(fleet.BaseZone)) == 3 && !s.Exists(deleted.Zone) && !s.Exists(s.APIZone(deleted)))
	for _, untouched := range []string{"orphan", "paused", "/mc."} {
		s.ExpectNoWrites(since, untouched)
	}
	s.Expect("no annotation to stay", len(s.Management.Get().GetAnnotations()) == 0)
}

func TestAzuresyncDoesNotTakeAMissingBaseZoneForADeletion(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.Start()
	s.AwaitReady(c)
	attempts := failTimes(s, 1000, http.MethodDelete, "/NS/prod", azure.Fault{Status: http.StatusNotFound, Code: "ParentResourceNotFound"})
	c.Delete()
	s.AwaitCondition(c, "BaseZoneUnavailable", "ParentResourceNotFound")
	s.Await("another attempt", func() bool { return attempts.Load() > 1 })
	s.Expect("the zone and the finalizers to stay", s.IsDelegated(c) && len(site.Finalizers(c)) == 2)
}

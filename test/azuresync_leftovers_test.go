package test

import (
	"net/http"
	"slices"
	"testing"

	rbac "k8s.io/api/rbac/v1"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// These tests are of the ways in which a delegation could be left dangling, or a zone behind.

func TestAzuresyncDoesNotTakeAMissingBaseZoneForAMissingDelegation(t *testing.T) {
	s := newSite(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	dns := s.start()
	s.awaitReady(c)
	dns.Reload(s.corefile("resource_group mistyped"))
	c.Delete()
	s.awaitCondition(c, "BaseZoneUnavailable", "reading the delegation")
	s.expect("the zone to stay", s.isDelegated(c))
	dns.Reload(s.corefile())
	s.await("the clean-up", func() bool { return c.Get() == nil && !s.exists(c.Zone) })
}

func TestAzuresyncKeepsTheOperatorsFinalizerUntilItHasItsOwn(t *testing.T) {
	s := newSite(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.asOperator(c, "10.0.0.1")
	restore := s.fail(http.MethodGet, "dnsZones/prod.", denied)
	s.start("adopt")
	s.awaitCondition(c, "AzureDenied")
	s.expect("the operator's finalizer", slices.Equal(finalizers(c), []string{operatorFinalizer}))
	restore()
	s.await("only ours", func() bool { return slices.Equal(finalizers(c), []string{ourFinalizer, ourFinalizer}) })
}

func TestAzuresyncFinishesTheOperatorsDeletions(t *testing.T) {
	s := newSite(t, azure.Options{})
	unguarded, groupless := s.PrivateCAPZ("unguarded", "10.0.0.1", wantsIngressZone), s.PrivateCAPZ("groupless", "10.0.0.1")
	s.asOperator(unguarded, "10.0.0.1")
	s.asOperator(groupless, "10.0.0.1")
	unguarded.Infra.Patch("metadata: {finalizers: [example.com/capz]}")
	unguarded.Infra.Delete()
	s.Azure.DeleteGroup(groupless.Zone.Group)
	groupless.Infra.Delete()
	s.start("adopt")
	s.awaitEvent("unguarded Normal CleanedUp")
	_, dangling := s.delegation(unguarded)
	s.expect("nothing of it to be left", !dangling && !s.exists(unguarded.Zone) && !s.exists(s.IngressZone(unguarded)))
	s.awaitEvent("groupless Warning Kept", "takeover")
}

func TestAzuresyncMovesAZoneThatItsNewIdentityCannotSee(t *testing.T) {
	s := newSite(t, azure.Options{})
	c := s.AKS("aks")
	dns := s.start()
	s.awaitReady(c)
	c.Infra.Patch(fleet.Annotation("azure.giantswarm.io/azure-cluster-identity", fleet.WorkloadSubscription))
	c.Patch(fleet.Annotation("giantswarm.io/azure-subscription-id", fleet.WorkloadSubscription))
	dns.AwaitMetric(zero, "coredns_azuresync_cluster_ready", `reason="AzureDenied"`)
	s.Azure.DeleteZone(c.Zone)
	c.Zone.Group.Subscription = fleet.WorkloadSubscription
	s.await("a delegation to the new zone", func() bool { return s.isDelegated(c) })
}

func TestAzuresyncFindsItsZonesWhenTheObjectsNoLongerSayWhere(t *testing.T) {
	s := newSite(t, azure.Options{})
	moved, headless := s.PrivateCAPZ("moved", "10.0.0.1"), s.PrivateCAPZ("headless", "10.0.0.1", wantsAPIZone)
	providerless, unlinked := s.vsphere("providerless", "192.0.2.30"), s.PrivateCAPZ("unlinked", "10.0.0.1", wantsAPIZone)
	s.start()
	s.awaitReady(moved, headless, providerless, unlinked)

	// The process dies between the delegation and the zone, of which only the delegation knew.
	moved.Infra.Patch("spec: {resourceGroup: elsewhere}")
	restore := s.fail(http.MethodDelete, "dnsZones/moved.", denied)
	moved.Delete()
	s.awaitCondition(moved, "AzureDenied")
	s.crash()
	restore()

	headless.Infra.Vanish()
	headless.Delete()
	providerless.Patch("spec: {infrastructureRef: {kind: UninstalledCluster}}")
	providerless.Delete()
	unlinked.Infra.Patch(fleet.Annotation(fleet.APILink, ""))
	s.failTimes(1, http.MethodGet, "privateDnsZones/"+unlinked.Zone.Name, denied)
	s.start(quickResync)
	for _, zone := range []azure.ZoneID{moved.Zone, s.APIZone(headless), providerless.Zone, s.APIZone(unlinked)} {
		s.await(zone.String()+" to go", func() bool { return !s.exists(zone) })
	}
}

func TestAzuresyncGivesUpAPrivateZoneThatComesToHideAName(t *testing.T) {
	s := newSite(t, azure.Options{})
	early := s.PrivateCAPZ("early", "10.0.0.1", "metadata: {name: later}", wantsAPIZone)
	s.start(quickResync)
	s.awaitReady(early)
	later := s.InNewNamespace().AKS("later")
	s.awaitCondition(early, "Conflict", "would hide a name")
	s.expect("the private zone to be gone", !s.exists(s.APIZone(later)))
}

func TestAzuresyncDeletesNothingThatItCannotSeeIsUnpaused(t *testing.T) {
	s := newSite(t, azure.Options{})
	c := s.vsphere("edge", "192.0.2.30")
	s.start()
	s.awaitReady(c, s.Management)
	s.crash()
	c.Delete()
	since := s.now()

	// One replica cannot list the infrastructure kind, and one cannot list Clusters.
	for _, blind := range []string{"vsphereclusters", "clusters"} {
		var rules []rbac.PolicyRule
		for _, rule := range fleet.WriterRole {
			if others := slices.DeleteFunc(slices.Clone(rule.Resources), func(r string) bool { return r == blind }); len(others) > 0 {
				rules = append(rules, kubeapi.Permit(rule.APIGroups[0], rule.Verbs, others...))
			}
		}
		s.user = cluster.NewUser(t, rules...)
		dns := s.start(quickResync)
		dns.AwaitLog(`cannot list resource "`+blind+`"`, 1)
		s.awaitResyncs(2)
		_, orphaned := dns.Metric("coredns_azuresync_orphans")
		s.expect("no orphan", !orphaned)
		s.crash()
	}
	s.expectNoWrites(since, "")
}

func TestAzuresyncOnlyShowsADeletionInADryRun(t *testing.T) {
	s := newSite(t, azure.Options{})
	deleted, orphan, paused := s.PrivateCAPZ("deleted", "10.0.0.1", wantsAPIZone), s.AKS("orphan"), s.AKS("paused")
	s.start()
	s.awaitReady(deleted, orphan, paused, s.Management)
	s.crash()
	s.Azure.PutRecord(deleted.Zone, address("www", "192.0.2.66"))
	deleted.Delete()
	orphan.Vanish()
	s.Azure.DeleteGroup(orphan.Zone.Group)
	paused.Patch("spec: {paused: true}")
	since := s.now()

	dns := s.start("dry_run")
	for _, line := range []string{
		"  - deleted.k8s.example.com 3600 NS", "  - www.deleted.k8s.example.com 300 A 192.0.2.66 (someone else's", "  - zone deleted.k8s.example.com",
		"  - private zone deleted.k8s.example.com", "- finalizer fleetdns.io/azuresync on Cluster", "  - orphan.k8s.example.com 3600 NS",
	} {
		dns.AwaitLog(line, 1)
	}
	s.expect("the finalizers to stay", len(finalizers(deleted)) == 2)

	dns.Reload(s.corefile("release"))
	dns.AwaitLog("/paused is paused, and keeps its finalizer", 1)
	s.await("the release", func() bool { return deleted.Get() == nil && len(orphan.Infra.Get().GetFinalizers()) == 0 })
	s.expect("a paused Cluster to be untouched", len(finalizers(paused)) == 2)
	s.expectNoWrites(since, "")
}

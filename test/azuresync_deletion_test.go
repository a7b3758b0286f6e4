package test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

func TestAzuresyncCleansUpWhenEitherObjectIsDeleted(t *testing.T) {
	s := newSite(t, azure.Options{})
	byCluster, byInfra := s.PrivateCAPZ("by-cluster", "10.0.0.1", wantsAPIZone), s.vsphere("by-infra", "192.0.2.30")
	occupied, gone, headless := s.AKS("occupied"), s.PrivateCAPZ("gone", "10.0.0.1", wantsIngressZone), s.vsphere("headless", "192.0.2.30")
	dns := s.start()
	s.awaitReady(byCluster, byInfra, occupied, gone, headless)
	s.Azure.PutRecord(byCluster.Zone, address("ingress", "192.0.2.67"))
	s.Azure.PutRecord(byCluster.Zone, azure.Record{Name: "mail", Type: "MX", Values: []string{"10 mx.example.net"}})
	s.Azure.PutResource(occupied.Zone.Group, "Microsoft.Compute/disks", "data")

	since := s.now()
	byCluster.Delete()
	s.await("the Cluster to go", func() bool { return byCluster.Get() == nil })
	s.expect("the delegation to go first", strings.HasSuffix(s.writes(since)[0].Path, "/NS/by-cluster"))
	s.expect("both zones and the other finalizer to go", !s.exists(byCluster.Zone) && !s.exists(s.APIZone(byCluster)) && len(byCluster.Infra.Get().GetFinalizers()) == 0)
	dns.AwaitLog("goes with the zone: ingress.by-cluster.k8s.example.com 300 A 192.0.2.67", 1)
	dns.AwaitLog("goes with the zone: mail.by-cluster.k8s.example.com 300 MX 10 mx.example.net", 1)
	s.expect("no other record in the log", strings.Count(dns.Log(), "goes with the zone") == 2)

	byInfra.Infra.Delete()
	s.await("both finalizers to go", func() bool { return byInfra.Infra.Get() == nil && len(byInfra.Get().GetFinalizers()) == 0 })
	_, groupExists := s.Azure.Group(byInfra.Zone.Group)
	s.expect("its group to go", !groupExists)

	s.remove(occupied)
	group, _ := s.Azure.Group(occupied.Zone.Group)
	s.expect("a group with something else in it to stay", len(group.Resources) == 1 && !s.exists(occupied.Zone))
	s.awaitEvent("occupied Warning Kept", "resource group")

	s.Azure.DeleteGroup(gone.Zone.Group)
	s.Azure.DeleteRecord(fleet.BaseZone, "gone", "NS")
	s.remove(gone)
	s.awaitEvent("gone Normal CleanedUp")

	// Its infrastructure object has gone without a clean-up.
	s.crash()
	headless.Infra.Vanish()
	headless.Delete()
	s.start()
	s.await("the Cluster to go", func() bool { return headless.Get() == nil })
	s.expect("only the management cluster's zone and delegation", len(s.Azure.Zones()) == 2 && len(s.contents(fleet.BaseZone)) == 1)
}

func TestAzuresyncRemovesTheDelegationWithoutTheClustersCredential(t *testing.T) {
	s := newSite(t, azure.Options{})
	s.Azure.SetPrincipal(azure.Principal{Tenant: fleet.Tenant, ClientID: "own", Secret: fleet.SecretOf("own"), Subscriptions: []string{s.CAPZSubscription}})
	s.Secret("own", "clientSecret", fleet.SecretOf("own"))
	identity := s.Identity("own")
	c := s.PublicCAPZ("prod", "192.0.2.10", "spec: {identityRef: {name: own}}", wantsAPIZone)
	dns := s.start("delete_timeout 1s", quickResync)
	s.awaitReady(c)
	identity.Delete()

	// No timeout lets go while the delegation stands.
	restore := s.fail(http.MethodDelete, "/NS/prod", denied)
	c.Delete()
	s.awaitCondition(c, "BaseZoneUnavailable", "AuthorizationFailed")
	s.awaitResyncs(3)
	s.expect("the finalizers and all zones to stay", len(finalizers(c)) == 2 && s.isDelegated(c) && s.exists(s.APIZone(c)))

	restore()
	s.await("the Cluster to go", func() bool { return c.Get() == nil })
	_, dangling := s.delegation(c)
	s.expect("only the public zone to be left", !dangling && s.exists(c.Zone) && !s.exists(s.APIZone(c)))
	s.awaitEvent("prod Warning Leaked", "AzureClusterIdentity "+s.Namespace+"/own does not exist")
	dns.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_leaks_total")
}

func TestAzuresyncKeepsAZoneToWhichSomeoneElsesDelegationLeads(t *testing.T) {
	s := newSite(t, azure.Options{})
	c := s.PublicCAPZ("prod", "192.0.2.10")
	s.start()
	s.awaitReady(c)
	rewritten, _ := s.delegation(c)
	rewritten.Metadata = nil
	s.Azure.PutRecord(fleet.BaseZone, rewritten)
	s.remove(c)
	s.expect("the delegation not to dangle", s.isDelegated(c))
	s.expectZone(c.Zone)
	s.awaitEvent("prod Warning Kept", "takeover")
}

func TestAzuresyncLeavesPausedClustersAlone(t *testing.T) {
	s := newSite(t, azure.Options{})
	const pausedKey, movingKey = "cluster.x-k8s.io/paused", "clusterctl.cluster.x-k8s.io/delete-for-move"
	annotate := func(key string) string { return "metadata: {annotations: {" + key + `: ""}}` }
	var clusters []fleet.Cluster
	for _, name := range []string{"spec", "cluster-paused", "infra-paused", "cluster-moving", "infra-moving"} {
		clusters = append(clusters, s.PrivateCAPZ(name, "10.0.0.1", wantsAPIZone))
	}
	s.start(quickResync)
	s.awaitReady(append(clusters, s.Management)...)
	clusters[0].Patch("spec: {paused: true}")
	clusters[1].Patch(annotate(pausedKey))
	clusters[2].Infra.Patch(annotate(pausedKey))
	clusters[3].Patch(annotate(movingKey))
	clusters[4].Infra.Patch(annotate(movingKey))
	since := s.now()
	for _, c := range clusters {
		c.Delete()
		c.Infra.Delete()
	}
	s.awaitResyncs(2)
	s.expectNoWrites(since, "")
	for _, c := range clusters {
		s.expect(c.Name+" to keep its finalizers", len(finalizers(c)) == 2)
	}

	clusters[0].Patch("spec: {paused: false}")
	s.await("the clean-up to go ahead", func() bool { return clusters[0].Get() == nil && !s.exists(clusters[0].Zone) })
}

func TestAzuresyncStopsMidwayWhenPaused(t *testing.T) {
	s := newSite(t, azure.Options{})
	arrived, release := s.hold(http.MethodPut, "/NS/prod")
	s.start(quickResync)
	s.awaitReady(s.Management)
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.awaitClosed("the delegation", arrived)
	c.Patch("spec: {paused: true}")
	s.awaitResyncs(1)
	release()
	s.awaitResyncs(2)
	s.expectZone(c.Zone)
}

func TestAzuresyncReportsAnOrphanUntilItsZoneIsGone(t *testing.T) {
	s := newSite(t, azure.Options{})
	moved, forced := s.PublicCAPZ("moved", "192.0.2.10"), s.vsphere("forced", "192.0.2.30")
	s.PublicCAPZ("neighbour", "192.0.2.11")
	s.start(quickResync)
	s.awaitReady(moved, forced)
	since := s.now()
	for _, object := range []fleet.Object{moved.Infra, moved.Object} {
		object.Patch(`metadata: {annotations: {clusterctl.cluster.x-k8s.io/delete-for-move: ""}}`)
	}
	moved.Infra.Vanish()
	moved.Vanish()
	s.dns.AwaitMetric(positive, "coredns_azuresync_orphans", labelsOf(moved)...)
	s.awaitEvent("mc Warning Orphan", "moved.k8s.example.com")

	// An infrastructure object that has lost its Cluster can still be deleted.
	s.crash()
	forced.Vanish()
	forced.Infra.Delete()
	dns := s.start(quickResync)
	s.await("the infrastructure object to go", func() bool { return forced.Infra.Get() == nil })
	dns.AwaitMetric(func(n float64) bool { return n == 2 }, "coredns_azuresync_orphans")

	// Only a 404 will do, and only one that speaks of the zone.
	for _, fault := range []azure.Fault{denied, {Status: http.StatusNotFound, Code: "SubscriptionNotFound", Message: "no"}} {
		restore := s.fail(http.MethodGet, "dnsZones/moved.", fault)
		s.awaitResyncs(2)
		restore()
	}
	s.expectNoWrites(since, "moved")
	s.expectNoWrites(since, "forced")

	s.Azure.DeleteGroup(moved.Zone.Group)
	s.await("the delegation to go", func() bool { _, found := s.delegation(moved); return !found })
	dns.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_orphans")
	s.expect("the other orphan to stay", s.isDelegated(forced))
}

// TestAzuresyncConvergesAfterACrashAtEveryWrite lets each process make one write, and kills it before it hears the reply.
func TestAzuresyncConvergesAfterACrashAtEveryWrite(t *testing.T) {
	s := newSite(t, azure.Options{OperationTime: 200 * time.Millisecond})
	s.Azure.PutRecord(fleet.BaseZone, address("www", "192.0.2.66"))
	group := azure.GroupID{Subscription: s.CAPZSubscription, Name: "capz-rg"}
	s.Azure.PutGroup(group, "westeurope", map[string]string{"team": "blue"})
	bystander := azure.ZoneID{Group: group, Name: "capz.capz.io", Private: true}
	s.Azure.PutZone(bystander, nil)
	s.Azure.PutRecord(bystander, address("apiserver", "10.0.0.1"))
	s.start()
	s.awaitReady(s.Management)
	before := s.snapshot()
	s.crash()

	var mu sync.Mutex // guards the three below
	var writing, written bool
	var killed chan struct{}
	s.Azure.Intercept(func(r azure.Request) *azure.Fault {
		mu.Lock()
		defer mu.Unlock()
		if r.IsWrite() && writing {
			return &azure.Fault{Drop: true}
		}
		writing = writing || r.IsWrite()
		return nil
	})
	s.Azure.Observe(func(r azure.Request) {
		if !r.IsWrite() {
			return
		}
		mu.Lock()
		written = r.Status < http.StatusMultipleChoices
		writing = written
		wait, done := killed, written
		mu.Unlock()
		if done {
			<-wait
		}
	})
	crashUntil := func(converged func() bool) (crashes int) {
		for ; crashes < 100; crashes++ {
			mu.Lock()
			writing, written, killed = false, false, make(chan struct{})
			mu.Unlock()
			s.start()
			var wrote bool
			s.await("a write, or the end", func() bool {
				mu.Lock()
				wrote = written
				mu.Unlock()
				return wrote || converged()
			})
			s.crash()
			close(killed)
			if !wrote {
				return crashes
			}
		}
		t.Fatal("it does not converge")
		return crashes
	}

	capz := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone)
	vsphere := s.vsphere("vsphere", "192.0.2.30", fleet.Annotation("azure-resourcegroup-tag.team", "blue"))
	crashes := crashUntil(func() bool {
		return capz.Infra.Condition(zoneReady)["status"] == "True" && vsphere.Infra.Condition(zoneReady)["status"] == "True"
	})
	s.expect("a crash for each of the 19 creations", crashes >= 19)
	s.expectZone(capz.Zone, apiRecords("A 10.0.0.1")...)
	s.expectZone(vsphere.Zone, apiRecords("A 192.0.2.30")...)
	s.expectZone(s.APIZone(capz), apiZoneContents...)
	s.expectZone(s.IngressZone(capz), "ingress A 10.1.0.9", star, "link capz-rg-vnet-link")
	s.expect("both delegations", s.isDelegated(capz) && s.isDelegated(vsphere))

	objects := []fleet.Object{capz.Object, capz.Infra, vsphere.Object, vsphere.Infra}
	for _, object := range objects {
		object.Delete()
	}
	crashes = crashUntil(func() bool {
		return !slices.ContainsFunc(objects, func(o fleet.Object) bool { return o.Get() != nil })
	})
	s.expect("a crash for each of the 13 deletions", crashes >= 13)
	if after := s.snapshot(); after != before {
		t.Errorf("Azure was\n%s\nand is now\n%s", before, after)
	}
	s.expectNoWrites(0, "www")
	s.expectNoWrites(0, bystander.Name)
}

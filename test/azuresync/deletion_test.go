package azuresync

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func TestAzuresyncCleansUpWhenTheClusterIsDeleted(t *testing.T) {
	s := site.New(t, azure.Options{})
	byCluster, byInfra := s.PrivateCAPZ("by-cluster", "10.0.0.1", wantsAPIZone), s.PlainVSphere("by-infra", "192.0.2.30")
	occupied, gone, headless := s.AKS("occupied"), s.PrivateCAPZ("gone", "10.0.0.1", wantsIngressZone), s.PlainVSphere("headless", "192.0.2.30")
	dns := s.Start()
	s.AwaitReady(byCluster, byInfra, occupied, gone, headless, s.Management)
	s.Azure.PutRecord(byCluster.Zone, address("ingress", "192.0.2.67"))
	s.Azure.PutRecord(byCluster.Zone, externalDNSClaim("a-ingress"))
	s.Azure.PutResource(occupied.Zone.Group, "Microsoft.Compute/disks", "data")

	since := s.Now()
	byCluster.Delete()
	s.Await("the Cluster to go", func() bool { return byCluster.Get() == nil })
	s.Expect("the delegation to go first", strings.HasSuffix(s.Writes(since)[0].Path, "/NS/by-cluster"))
	s.Expect("both zones and the other finalizer to go", !s.Exists(byCluster.Zone) && !s.Exists(s.APIZone(byCluster)) && len(byCluster.Infra.Get().GetFinalizers()) == 0)
	dns.AwaitLog("goes with the zone: ingress.by-cluster.k8s.example.com 300 A 192.0.2.67", 1)
	dns.AwaitLog("goes with the zone: a-ingress.by-cluster.k8s.example.com 300 TXT", 1)
	s.Expect("no other record in the log", strings.Count(dns.Log(), "goes with the zone") == 2)

	byInfra.Infra.Delete()
	s.Await("the infrastructure object to go", func() bool { return byInfra.Infra.Get() == nil })
	s.Remove(byInfra)
	dropRetired(s, byInfra)

	s.Remove(occupied)
	group, _ := s.Azure.Group(occupied.Zone.Group)
	s.Expect("a group with something else in it to stay", len(group.Resources) == 1 && !s.Exists(occupied.Zone))
	s.AwaitEvent("occupied Warning Kept", "resource group")

	s.Azure.DeleteGroup(gone.Zone.Group)
	s.Azure.DeleteRecord(fleet.BaseZone, "gone", "NS")
	s.Remove(gone)
	s.AwaitEvent("gone Normal CleanedUp")

	// Its infrastructure object has gone without a clean-up.
	s.Crash()
	headless.Infra.Vanish()
	headless.Delete()
	s.Start()
	s.Await("the Cluster to go", func() bool { return headless.Get() == nil })
	s.Expect("only the management cluster's zone and delegation", len(s.Azure.Zones()) == 2 && len(s.Contents(fleet.BaseZone)) == 1)
}

func TestAzuresyncRemovesTheDelegationWithoutTheClustersCredential(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Azure.SetPrincipal(azure.Principal{Tenant: fleet.Tenant, ClientID: "own", Secret: fleet.SecretOf("own"), Subscriptions: []string{s.CAPZSubscription}})
	s.Secret("own", "clientSecret", fleet.SecretOf("own"))
	identity := s.Identity("own")
	c := s.PublicCAPZ("prod", "192.0.2.10", "spec: {identityRef: {name: own}}", wantsAPIZone)
	dns := s.Start("delete_timeout 1s", site.QuickResync)
	s.AwaitReady(c)
	identity.Delete()

	// No timeout lets go while the delegation stands.
	restore := s.Fail(http.MethodDelete, "/NS/prod", site.Denied)
	c.Delete()
	s.AwaitCondition(c, "BaseZoneUnavailable", "AuthorizationFailed")
	s.AwaitResyncs(3)
	s.Expect("the finalizers and all zones to stay", len(site.Finalizers(c)) == 2 && s.IsDelegated(c) && s.Exists(s.APIZone(c)))

	// What can be cleaned up is given time for that, however slow the machine is.
	dns.Reload(s.Corefile(site.QuickResync))
	restore()
	s.Await("the private zone to go", func() bool { return !s.Exists(s.APIZone(c)) })
	s.AwaitCondition(c, "IdentityUnusable")
	dns.Reload(s.Corefile("delete_timeout 1s", site.QuickResync))
	s.Await("the Cluster to go", func() bool { return c.Get() == nil })
	_, dangling := s.Delegation(c)
	s.Expect("only the public zone to be left", !dangling && s.Exists(c.Zone) && !s.Exists(s.APIZone(c)))
	s.AwaitEvent("prod Warning Leaked", "AzureClusterIdentity "+s.Namespace+"/own does not exist")
	dns.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_leaks_total")
}

func TestAzuresyncKeepsAZoneToWhichSomeoneElsesDelegationLeads(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PublicCAPZ("prod", "192.0.2.10")
	s.Start()
	s.AwaitReady(c)
	rewritten, _ := s.Delegation(c)
	rewritten.Metadata, rewritten.Values = nil, rewritten.Values[:2]
	s.Azure.PutRecord(fleet.BaseZone, rewritten)
	s.Remove(c)
	s.ExpectZone(c.Zone)
	s.AwaitEvent("prod Warning Kept", "someone else's delegation leads to it")
}

func TestAzuresyncLeavesPausedClustersAlone(t *testing.T) {
	s := site.New(t, azure.Options{})
	const pausedKey, movingKey = "cluster.x-k8s.io/paused", "clusterctl.cluster.x-k8s.io/delete-for-move"
	annotate := func(key string) string { return "metadata: {annotations: {" + key + `: ""}}` }
	var clusters []fleet.Cluster
	for _, name := range []string{"spec", "cluster-paused", "infra-paused", "cluster-moving", "infra-moving"} {
		clusters = append(clusters, s.PrivateCAPZ(name, "10.0.0.1", wantsAPIZone))
	}
	s.Start(site.QuickResync)
	s.AwaitReady(append(clusters, s.Management)...)
	clusters[0].Patch("spec: {paused: true}")
	clusters[1].Patch(annotate(pausedKey))
	clusters[2].Infra.Patch(annotate(pausedKey))
	clusters[3].Patch(annotate(movingKey))
	clusters[4].Infra.Patch(annotate(movingKey))
	since := s.Now()
	for _, c := range clusters {
		c.Delete()
		c.Infra.Delete()
	}
	s.AwaitResyncs(2)
	s.ExpectNoWrites(since, "")
	for _, c := range clusters {
		s.Expect(c.Name+" to keep its finalizers", len(site.Finalizers(c)) == 2)
	}

	clusters[0].Patch("spec: {paused: false}")
	s.Await("the clean-up to go ahead", func() bool { return clusters[0].Get() == nil && !s.Exists(clusters[0].Zone) })
}

func TestAzuresyncStopsMidwayWhenPaused(t *testing.T) {
	s := site.New(t, azure.Options{})
	arrived, release := s.Hold(http.MethodPut, "/NS/prod")
	s.Start(site.QuickResync)
	s.AwaitReady(s.Management)
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.AwaitClosed("the delegation", arrived)
	c.Patch("spec: {paused: true}")
	// One watch brings both changes, in order.
	s.Management.Patch(fleet.Annotation(site.WildcardTarget, "gateway"))
	s.AwaitZone(s.Management.Zone, "api A "+fleet.ManagementAddr, "apiserver A "+fleet.ManagementAddr, "* CNAME gateway")
	release()
	s.AwaitResyncs(2)
	s.ExpectZone(c.Zone)
}

func TestAzuresyncReportsAnOrphanUntilItsZoneIsGone(t *testing.T) {
	s := site.New(t, azure.Options{})
	moved, forced := s.PublicCAPZ("moved", "192.0.2.10"), s.PlainVSphere("forced", "192.0.2.30")
	neighbour := s.PublicCAPZ("neighbour", "192.0.2.11")
	s.Start(site.QuickResync)
	s.AwaitReady(moved, forced, neighbour)
	since := s.Now()
	for _, object := range []fleet.Object{moved.Infra, moved.Object} {
		object.Patch(`metadata: {annotations: {clusterctl.cluster.x-k8s.io/delete-for-move: ""}}`)
	}
	moved.Infra.Vanish()
	moved.Vanish()
	s.DNS.AwaitMetric(e2e.Positive, "coredns_azuresync_orphans", site.LabelsOf(moved)...)
	s.AwaitEvent("mc Warning Orphan", "moved.k8s.example.com")

	// An infrastructure object that has lost its Cluster can still be deleted.
	s.Crash()
	forced.Vanish()
	forced.Infra.Delete()
	dns := s.Start(site.QuickResync)
	s.Await("the infrastructure object to go", func() bool { return forced.Infra.Get() == nil })
	dns.AwaitMetric(func(n float64) bool { return n == 2 }, "coredns_azuresync_orphans")

	// Only a 404 will do, and only one that speaks of the zone.
	for _, fault := range []azure.Fault{site.Denied, {Status: http.StatusNotFound, Code: "SubscriptionNotFound", Message: "no"}} {
		restore := s.Fail(http.MethodGet, "dnsZones/moved.", fault)
		s.AwaitResyncs(2)
		restore()
	}
	s.ExpectNoWrites(since, "moved")
	s.ExpectNoWrites(since, "forced")

	s.Azure.DeleteGroup(moved.Zone.Group)
	expectDanglingToGo(s, moved)
	s.Expect("the other orphan to stay", s.IsDelegated(forced) && !strings.Contains(s.Plan(s.Corefile()).Stdout, "- forced."))
}

// TestAzuresyncConvergesAfterACrashAtEveryWrite lets each process make one write, and kills it before it hears the reply.
func TestAzuresyncConvergesAfterACrashAtEveryWrite(t *testing.T) {
	s := site.New(t, azure.Options{OperationTime: 200 * time.Millisecond})
	s.Azure.PutRecord(fleet.BaseZone, address("www", "192.0.2.66"))
	group := azure.GroupID{Subscription: s.CAPZSubscription, Name: "capz-rg"}
	s.Azure.PutGroup(group, "westeurope", map[string]string{"team": "blue"})
	bystander := azure.ZoneID{Group: group, Name: "capz.capz.io", Private: true}
	s.Azure.PutZone(bystander, nil)
	s.Azure.PutRecord(bystander, address("apiserver", "10.0.0.1"))
	s.Start()
	s.AwaitReady(s.Management)
	before := s.Snapshot()
	s.Crash()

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
			s.Start()
			var wrote bool
			s.Await("a write, or the end", func() bool {
				mu.Lock()
				wrote = written
				mu.Unlock()
				return wrote || converged()
			})
			s.Crash()
			close(killed)
			if !wrote {
				return crashes
			}
		}
		t.Fatal("it does not converge")
		return crashes
	}

	capz := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone)
	vsphere := s.PlainVSphere("vsphere", "192.0.2.30", fleet.Annotation("azure-resourcegroup-tag.team", "blue"))
	crashes := crashUntil(func() bool {
		return site.InSync(capz) && site.InSync(vsphere)
	})
	s.Expect("a crash for each of the 19 creations", crashes >= 19)
	s.ExpectZone(capz.Zone, site.APIRecords("A 10.0.0.1")...)
	s.ExpectZone(vsphere.Zone, site.APIRecords("A 192.0.2.30")...)
	s.ExpectZone(s.APIZone(capz), apiZoneContents...)
	s.ExpectZone(s.IngressZone(capz), "ingress A 10.1.0.9", site.Star, "link capz-rg-vnet-link")
	s.Expect("both delegations", s.IsDelegated(capz) && s.IsDelegated(vsphere))

	objects := []fleet.Object{capz.Object, capz.Infra, vsphere.Object, vsphere.Infra}
	for _, object := range objects {
		object.Delete()
	}
	crashes = crashUntil(func() bool {
		return !slices.ContainsFunc(objects, func(o fleet.Object) bool { return o.Get() != nil })
	})
	s.Expect("a crash for each of the 13 deletions", crashes >= 13)
	dropRetired(s, vsphere)
	if after := s.Snapshot(); after != before {
		t.Errorf("Azure was\n%s\nand is now\n%s", before, after)
	}
	s.ExpectNoWrites(0, "www")
	s.ExpectNoWrites(0, bystander.Name)
}

// expectDanglingToGo goes by the plan and the Event, and spares the test the minutes. Package reconcile tests those in virtual time.
func expectDanglingToGo(s *site.Site, c fleet.Cluster) {
	s.T.Helper()
	s.AwaitEvent("Warning Kept", "the zone "+c.Zone.Name+" is missing", "3m0s")
	_, found := s.Delegation(c)
	s.Expect("the delegation to wait", found)
	s.Expect("its removal in the plan", strings.Contains(s.Plan(s.Corefile()).Stdout, "  - "+c.Zone.Name+" 3600 NS"))
}

package test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

func address(name, addr string) azure.Record {
	return azure.Record{Name: name, Type: "A", Values: []string{addr}}
}

func externalDNSClaim(name string) azure.Record {
	return azure.Record{Name: name, Type: "TXT", Values: []string{"heritage=external-dns,external-dns/owner=prod"}}
}

func TestAzuresyncTouchesOnlyItsOwnRecordsInAnExistingZone(t *testing.T) {
	s := newSite(t, azure.Options{PageSize: 2})
	c := s.PublicCAPZ("prod", "192.0.2.10")
	s.Azure.PutZone(c.Zone, map[string]string{"team": "blue"})
	for _, record := range []azure.Record{
		address("apiserver", "192.0.2.66"), address("ingress", "192.0.2.67"), externalDNSClaim("a-ingress"),
		{Name: "api", Type: "TXT", Values: []string{"hello"}},
	} {
		s.Azure.PutRecord(c.Zone, record)
	}
	theirs := s.contents(c.Zone)
	s.start()
	s.awaitCondition(c, "Conflict", "apiserver.prod.k8s.example.com 300 A 192.0.2.66", "no mark")
	s.expectZone(c.Zone, append(theirs, "api A 192.0.2.10", star)...)
	s.expect("the zone to be delegated", s.isDelegated(c))
	s.dns.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_conflicts", labelsOf(c)...)
	s.awaitEvent("prod Warning Conflict")

	s.remove(c)
	s.expectZone(c.Zone, theirs...)
	zone, _ := s.Azure.Zone(c.Zone)
	s.expect("its tags as they were", maps.Equal(zone.Tags, map[string]string{"team": "blue"}))
}

func TestAzuresyncLosesARaceWithoutOverwriting(t *testing.T) {
	s := newSite(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	// Someone else gets there between the read and the write: once for a creation, once for an update.
	race := func(name string) {
		cutIn := sync.OnceFunc(func() { s.Azure.PutRecord(c.Zone, address(name, "192.0.2.66")) })
		s.Azure.Intercept(func(r azure.Request) *azure.Fault {
			if r.IsWrite() && strings.HasSuffix(r.Path, c.Zone.Name+"/A/"+name) {
				cutIn()
			}
			return nil
		})
	}
	race("api")
	s.start()
	s.awaitCondition(c, "Conflict", "api.prod")
	race("apiserver")
	c.Infra.Patch("spec: {networkSpec: {apiServerLB: {frontendIPs: [{privateIP: 10.0.0.2}]}}}")
	s.awaitCondition(c, "Conflict", "apiserver.prod")
	s.expectZone(c.Zone, apiRecords("A 192.0.2.66")...)
}

func TestAzuresyncReportsANameThatIsTaken(t *testing.T) {
	s := newSite(t, azure.Options{})
	first := s.vsphere("prod", "192.0.2.30")
	s.start()
	s.awaitReady(first)

	// These come after the last listing.
	s.Azure.PutRecord(fleet.BaseZone, address("www", "192.0.2.66"))
	s.Azure.PutRecord(fleet.BaseZone, address("deep.down.shop", "192.0.2.66"))
	s.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: "lab", Type: "NS", Values: []string{"ns.example.net"}})
	foreign := mark(first)
	foreign["fleetdns_owner"], foreign["fleetdns_cluster"] = "another", s.Namespace+"/theirs"
	s.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: "theirs", Type: "NS", Values: []string{"ns.example.net"}, Metadata: foreign})
	since := s.now()

	neighbours := s.InNewNamespace()
	second := neighbours.VSphere("prod", "192.0.2.31", cluster.AdminKubeconfig())
	var losers []fleet.Cluster
	for _, name := range []string{"www", "shop", "lab", "theirs", "sub.lab"} {
		losers = append(losers, s.PrivateCAPZ(name, "10.0.0.1", wantsAPIZone))
	}
	s.awaitCondition(second, "NameTaken", "belongs to Cluster "+first.Namespace+"/prod")
	for _, c := range losers {
		s.awaitCondition(c, "NameTaken", "in the base zone")
	}
	s.remove(losers...)
	s.expectNoWrites(since, "")

	// The name passes on once its holder has gone.
	s.remove(first)
	s.awaitZone(second.Zone, apiRecords("A 192.0.2.31")...)
	s.awaitReady(second)
}

func TestAzuresyncGivesANameToOneOfTwoThatComeAtOnce(t *testing.T) {
	s := newSite(t, azure.Options{})
	rivals := []fleet.Cluster{s.AKS("prod"), s.InNewNamespace().AKS("prod")}
	s.start()
	s.dns.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_conflicts", `cluster_name="prod"`)
	s.dns.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_cluster_ready", `cluster_name="prod"`)
	if len(finalizers(rivals[0])) == 0 {
		slices.Reverse(rivals)
	}
	group, _ := s.Azure.Group(rivals[0].Zone.Group)
	s.expect("the group to be the winner's too", maps.Equal(group.Tags, mark(rivals[0])))
	since := s.now()
	s.remove(rivals[1])
	s.expectNoWrites(since, "prod")
}

func TestAzuresyncGoesOnWhenARecordAppearsBelowItsDelegation(t *testing.T) {
	s := newSite(t, azure.Options{})
	c := s.vsphere("prod", "192.0.2.30")
	s.start(quickResync)
	s.awaitReady(c)
	s.Azure.PutRecord(fleet.BaseZone, address("www.prod", "192.0.2.66"))
	s.awaitCondition(c, "Conflict", "www.prod.k8s.example.com")
	c.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	s.awaitZone(c.Zone, apiRecords("A 192.0.2.31")...)
	s.Azure.DeleteRecord(fleet.BaseZone, "www.prod", "A")
	s.awaitCondition(c, "GSDNSZonesCreated")
}

// asOperator leaves in Azure what dns-operator-azure would for a cluster.
func (s *site) asOperator(c fleet.Cluster, addr string) {
	s.t.Helper()
	wildcard := func(zone azure.ZoneID) {
		s.Azure.PutRecord(zone, azure.Record{Name: "*", Type: "CNAME", Values: []string{"ingress." + zone.Name}})
	}
	s.Azure.PutGroup(c.Zone.Group, "westeurope", nil)
	s.Azure.PutZone(c.Zone, nil)
	zone, _ := s.Azure.Zone(c.Zone)
	s.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: c.Name, Type: "NS", TTL: 3600, Values: zone.NameServers})
	s.Azure.PutRecord(c.Zone, address("api", addr))
	s.Azure.PutRecord(c.Zone, address("apiserver", addr))
	wildcard(c.Zone)
	for annotation, private := range map[string]azure.ZoneID{fleet.APILink: s.APIZone(c), fleet.IngressLink: s.IngressZone(c)} {
		if value := c.Infra.Get().GetAnnotations()[annotation]; value != "" {
			s.Azure.PutZone(private, nil)
			s.Azure.PutLink(private, azure.Link{Name: private.Group.Name + "-vnet-link", VNet: fleet.VNet(private.Group)})
			s.Azure.PutRecord(private, address(map[string]string{fleet.APILink: "apiserver", fleet.IngressLink: "ingress"}[annotation], value))
			wildcard(private)
		}
	}
	c.Infra.Patch("metadata: {finalizers: [" + operatorFinalizer + "]}")
}

// TestAzuresyncTakesOverFromTheOperator follows the manual's steps, and its way back.
func TestAzuresyncTakesOverFromTheOperator(t *testing.T) {
	s := newSite(t, azure.Options{})
	capz, vsphere := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone), s.vsphere("vsphere", "192.0.2.30")
	s.asOperator(capz, "10.0.0.1")
	s.asOperator(vsphere, "192.0.2.30")
	versions := func() string { return capz.Get().GetResourceVersion() + capz.Infra.Get().GetResourceVersion() }
	untouched := versions()

	dns := s.start("dry_run")
	dns.AwaitLog("adopt can take it over", 2)
	dns.Reload(s.corefile("dry_run", "adopt"))
	for _, line := range []string{
		"  + finalizer fleetdns.io/azuresync on the Cluster and its AzureCluster\n",
		"  ~ zone capz.k8s.example.com in capz-rg: marked for " + s.Namespace + "/capz of mc\n",
		"  ~ api.capz.k8s.example.com 300 A 10.0.0.1: marked for",
		"  + api.capz.k8s.example.com 300 A 10.0.0.9 (private, in mc-rg)\n",
		"  + zone mc.k8s.example.com in mc-rg\n",
		"dry_run: - finalizer " + operatorFinalizer,
	} {
		dns.AwaitLog(line, 1)
	}
	dns.AwaitMetric(positive, "coredns_azuresync_planned_changes", labelsOf(capz)...)
	s.expectNoWrites(0, "")
	s.expect("no write to the objects, no Event and no Lease", versions() == untouched && s.events() == "" && s.leaseHolder() == "")

	dns.Reload(s.corefile("adopt"))
	for _, c := range []fleet.Cluster{capz, vsphere} {
		s.awaitCondition(c, "GSDNSZonesCreated")
		s.await("only our finalizers", func() bool { return slices.Equal(finalizers(c), []string{ourFinalizer, ourFinalizer}) })
	}
	for _, r := range s.writes(0) {
		s.expect("no deletion, and so no gap", r.Method != http.MethodDelete)
	}
	group, _ := s.Azure.Group(vsphere.Zone.Group)
	s.expect("no mark on the resource group", len(group.Tags) == 0)

	since, adopted := s.now(), s.snapshot()
	dns.Reload(s.corefile())
	s.awaitReady(capz, vsphere, s.Management)
	dns.Reload(s.corefile("release"))
	s.await("the finalizers to go", func() bool { return len(finalizers(capz))+len(finalizers(vsphere))+len(finalizers(s.Management)) == 0 })
	s.expectNoWrites(since, "")
	s.expect("Azure as it was", s.snapshot() == adopted)

	// All that was adopted is cleaned up. The operator's looping wildcard was never wanted, and so never adopted.
	dns.Reload(s.corefile())
	s.awaitReady(capz, vsphere)
	s.remove(capz, vsphere)
	s.expectZone(s.APIZone(capz), star)
	s.expect("the other zones to be gone", !s.exists(capz.Zone) && !s.exists(vsphere.Zone) && !s.exists(s.IngressZone(capz)))
	_, groupStays := s.Azure.Group(vsphere.Zone.Group)
	s.expect("the operator's resource group to stay", groupStays)
}

func TestAzuresyncAdoptsOnlyWhatIsAsWanted(t *testing.T) {
	s := newSite(t, azure.Options{})
	differing, misled := s.vsphere("differing", "192.0.2.30"), s.vsphere("misled", "192.0.2.30")
	tagged, leaving := s.PrivateCAPZ("tagged", "10.0.0.1"), s.vsphere("leaving", "192.0.2.30")
	for _, c := range []fleet.Cluster{differing, misled, leaving} {
		s.asOperator(c, "192.0.2.30")
	}
	s.asOperator(tagged, "10.0.0.1")
	capzTags := map[string]string{"sigs.k8s.io_cluster-api-provider-azure_cluster_tagged": "owned"}
	s.Azure.PutZone(tagged.Zone, capzTags)
	s.Azure.PutRecord(differing.Zone, address("apiserver", "192.0.2.66"))
	s.Azure.PutRecord(differing.Zone, externalDNSClaim("owner-cname-wildcard"))
	s.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: "misled", Type: "NS", Values: []string{"ns.example.net"}})
	leaving.Infra.Delete()

	s.start("adopt")
	s.awaitCondition(differing, "Conflict", "apiserver.differing.k8s.example.com 300 A 192.0.2.66", "external-dns claims it")
	s.awaitCondition(misled, "NameTaken")
	s.awaitReady(tagged)
	s.expectNoWrites(0, "misled")
	s.expectNoWrites(0, "differing.k8s.example.com/CNAME")
	s.expectNoWrites(0, "differing.k8s.example.com/A/apiserver")
	record, _ := s.Azure.Record(differing.Zone, "api", "A")
	zone, _ := s.Azure.Zone(tagged.Zone)
	s.expect("api to be adopted, and CAPZ's zone not", maps.Equal(record.Metadata, mark(differing)) && maps.Equal(zone.Tags, capzTags))

	// A deletion that the operator did not live to see is finished.
	s.await("the deletion to end", func() bool { return leaving.Infra.Get() == nil })
	_, dangling := s.delegation(leaving)
	s.expect("no delegation and no zone", !dangling && !s.exists(leaving.Zone))
}

func TestAzuresyncAdoptsFromAFormerOwner(t *testing.T) {
	s := newSite(t, azure.Options{})
	capz, aks := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone), s.AKS("aks")
	dns := s.start("owner old")
	s.awaitReady(capz, aks, s.Management)
	since, before := s.now(), s.snapshot()

	dns.Reload(s.corefile("adopt someone"))
	s.awaitCondition(capz, "NameTaken", "of owner old")
	s.expectNoWrites(since, "")

	dns.Reload(s.corefile("adopt someone old"))
	s.awaitReady(capz, aks, s.Management)
	var want []string
	for line := range strings.Lines(before) {
		if !strings.HasPrefix(line, "group ") {
			line = strings.ReplaceAll(line, "fleetdns_owner=old", "fleetdns_owner=mc")
		}
		want = append(want, line)
	}
	if got := s.snapshot(); got != strings.Join(want, "") {
		t.Errorf("want the same, with new marks on all but the group; got\n%s\nafter\n%s", got, before)
	}
	for _, r := range s.writes(since) {
		s.expect("no deletion, and so no gap", r.Method != http.MethodDelete)
	}
}

func TestAzuresyncLeavesUnselectedClustersAlone(t *testing.T) {
	s := newSite(t, azure.Options{})
	never := s.AKS("never", fleet.OnCluster("metadata: {labels: {fleet: other}}"))
	former := s.vsphere("former", "192.0.2.30")
	s.start(quickResync)
	s.awaitReady(former)
	former.Patch("{metadata: {labels: {fleet: other}}, spec: {controlPlaneEndpoint: {host: 192.0.2.31}}}")
	former.Delete()
	s.awaitResyncs(2)
	s.expectZone(former.Zone, apiRecords("A 192.0.2.30")...)
	s.expectNoWrites(0, "never")
	_, orphaned := s.dns.Metric("coredns_azuresync_orphans")
	s.expect("no orphan, and no change of finalizers", !orphaned && len(finalizers(never)) == 0 && len(finalizers(former)) == 2)
}

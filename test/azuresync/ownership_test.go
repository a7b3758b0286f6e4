package azuresync

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func address(name, addr string) azure.Record {
	return azure.Record{Name: name, Type: "A", Values: []string{addr}}
}

func externalDNSClaim(name string) azure.Record {
	return azure.Record{Name: name, Type: "TXT", Values: []string{"heritage=external-dns,external-dns/owner=prod"}}
}

func TestAzuresyncTouchesOnlyItsOwnRecordsInAnExistingZone(t *testing.T) {
	s := site.New(t, azure.Options{PageSize: 2})
	c := s.PublicCAPZ("prod", "192.0.2.10")
	s.Azure.PutZone(c.Zone, map[string]string{"team": "blue"})
	for _, record := range []azure.Record{
		address("apiserver", "192.0.2.66"), address("ingress", "192.0.2.67"), externalDNSClaim("a-ingress"),
		{Name: "api", Type: "TXT", Values: []string{"hello"}},
	} {
		s.Azure.PutRecord(c.Zone, record)
	}
	theirs := s.Contents(c.Zone)
	s.Start()
	s.AwaitCondition(c, "Conflict", "apiserver.prod.k8s.example.com 300 A 192.0.2.66", "no mark")
	s.ExpectZone(c.Zone, append(theirs, "api A 192.0.2.10", site.Star)...)
	s.Expect("the zone to be delegated", s.IsDelegated(c))
	s.DNS.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_conflicts", site.LabelsOf(c)...)
	s.AwaitEvent("prod Warning Conflict")

	s.Remove(c)
	s.ExpectZone(c.Zone, theirs...)
	zone, _ := s.Azure.Zone(c.Zone)
	s.Expect("its tags as they were", maps.Equal(zone.Tags, map[string]string{"team": "blue"}))
}

func TestAzuresyncLosesARaceWithoutOverwriting(t *testing.T) {
	s := site.New(t, azure.Options{})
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
	s.Start()
	s.AwaitCondition(c, "Conflict", "api.prod")
	race("apiserver")
	c.Infra.Patch("spec: {networkSpec: {apiServerLB: {frontendIPs: [{privateIP: 10.0.0.2}]}}}")
	s.AwaitCondition(c, "Conflict", "apiserver.prod")
	s.ExpectZone(c.Zone, site.APIRecords("A 192.0.2.66")...)
}

func TestAzuresyncReportsANameThatIsTaken(t *testing.T) {
	s := site.New(t, azure.Options{})
	first := s.PlainVSphere("prod", "192.0.2.30")
	s.Start()
	s.AwaitReady(first, s.Management)

	// These come after the last listing.
	s.Azure.PutRecord(fleet.BaseZone, address("www", "192.0.2.66"))
	s.Azure.PutRecord(fleet.BaseZone, address("deep.down.shop", "192.0.2.66"))
	s.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: "lab", Type: "NS", Values: []string{"ns.example.net"}})
	foreign := site.Mark(first)
	foreign["fleetdns_owner"], foreign["fleetdns_cluster"] = "another", s.Namespace+"/theirs"
	s.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: "theirs", Type: "NS", Values: []string{"ns.example.net"}, Metadata: foreign})
	since := s.Now()

	neighbours := s.InNewNamespace()
	second := neighbours.VSphere("prod", "192.0.2.31", e2e.API.AdminKubeconfig())
	var losers []fleet.Cluster
	for _, name := range []string{"www", "shop", "lab", "theirs", "sub.lab"} {
		losers = append(losers, s.PrivateCAPZ(name, "10.0.0.1", wantsAPIZone))
	}
	s.AwaitCondition(second, "NameTaken", "belongs to Cluster "+first.Namespace+"/prod")
	for _, c := range losers {
		s.AwaitCondition(c, "NameTaken", "in the base zone")
	}
	s.Remove(losers...)
	s.ExpectNoWrites(since, "")

	// The name passes on once its holder has gone.
	s.Remove(first)
	s.AwaitZone(second.Zone, site.APIRecords("A 192.0.2.31")...)
	s.AwaitReady(second)
}

func TestAzuresyncGivesANameToOneOfTwoThatComeAtOnce(t *testing.T) {
	s := site.New(t, azure.Options{})
	rivals := []fleet.Cluster{s.AKS("prod"), s.InNewNamespace().AKS("prod")}
	s.Start()
	s.DNS.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_conflicts", `cluster_name="prod"`)
	s.DNS.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_cluster_ready", `cluster_name="prod"`)
	if len(site.Finalizers(rivals[0])) == 0 {
		slices.Reverse(rivals)
	}
	group, _ := s.Azure.Group(rivals[0].Zone.Group)
	s.Expect("the group to be the winner's too", maps.Equal(group.Tags, site.Mark(rivals[0])))
	since := s.Now()
	s.Remove(rivals[1])
	s.ExpectNoWrites(since, "prod")
}

func TestAzuresyncGoesOnWhenARecordAppearsBelowItsDelegation(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PlainVSphere("prod", "192.0.2.30")
	s.Start(site.QuickResync)
	s.AwaitReady(c)
	s.Azure.PutRecord(fleet.BaseZone, address("www.prod", "192.0.2.66"))
	s.AwaitWarning(c, "Conflict", "www.prod.k8s.example.com")
	c.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
	s.AwaitZone(c.Zone, site.APIRecords("A 192.0.2.31")...)
	s.Azure.DeleteRecord(fleet.BaseZone, "www.prod", "A")
	s.AwaitCondition(c, "GSDNSZonesCreated")
}

// asOperator leaves in Azure what dns-operator-azure would for a cluster.
func asOperator(s *site.Site, c fleet.Cluster, addr string) {
	s.T.Helper()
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
	c.Infra.Patch("metadata: {finalizers: [" + site.OperatorFinalizer + "]}")
}

// TestAzuresyncTakesOverFromTheOperator follows the manual's steps, and its way back.
func TestAzuresyncTakesOverFromTheOperator(t *testing.T) {
	s := site.New(t, azure.Options{})
	capz, vsphere := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone), s.PlainVSphere("o-vsphere", "192.0.2.30")
	asOperator(s, capz, "10.0.0.1")
	asOperator(s, vsphere, "192.0.2.30")
	versions := func() string { return capz.Get().GetResourceVersion() + capz.Infra.Get().GetResourceVersion() }
	untouched := versions()

	dns := s.Start("dry_run")
	dns.AwaitLog("adopt can take it over", 2)
	dns.Reload(s.Corefile("dry_run", "adopt"))
	for _, line := range []string{
		"  ~ marking: 12 marks set, 2 finalizers added, 1 finalizer removed\n",
		"  + api.capz.k8s.example.com 300 A 10.0.0.9 (private, in mc-rg)\n",
		"  + zone mc.k8s.example.com in mc-rg\n",
	} {
		dns.AwaitLog(line, 1)
	}
	dns.AwaitMetric(e2e.Positive, "coredns_azuresync_planned_changes", site.LabelsOf(capz)...)
	s.ExpectNoWrites(0, "")
	s.Expect("no write to the objects, no Event and no Lease", versions() == untouched && s.Events() == "" && leaseHolder(s) == "")

	dns.Reload(s.Corefile("adopt"))
	for _, c := range []fleet.Cluster{capz, vsphere} {
		s.AwaitCondition(c, "GSDNSZonesCreated")
		s.Await("only our finalizers", func() bool { return slices.Equal(site.Finalizers(c), []string{site.OurFinalizer, site.OurFinalizer}) })
	}
	for _, r := range s.Writes(0) {
		s.Expect("no deletion, and so no gap", r.Method != http.MethodDelete)
	}
	group, _ := s.Azure.Group(vsphere.Zone.Group)
	s.Expect("no mark on the resource group", len(group.Tags) == 0)

	s.AwaitReady(s.Management)
	since, adopted := s.Now(), s.Snapshot()
	dns.Reload(s.Corefile())
	s.AwaitReady(capz, vsphere, s.Management)
	dns.Reload(s.Corefile("release"))
	s.Await("the finalizers to go", func() bool {
		return len(site.Finalizers(capz))+len(site.Finalizers(vsphere))+len(site.Finalizers(s.Management)) == 0
	})
	s.ExpectNoWrites(since, "")
	s.Expect("Azure as it was", s.Snapshot() == adopted)

	// All that was adopted is cleaned up. The operator's looping wildcard was never wanted, and so never adopted.
	dns.Reload(s.Corefile())
	s.AwaitReady(capz, vsphere)
	s.Remove(capz, vsphere)
	s.ExpectZone(s.APIZone(capz), site.Star)
	s.Expect("the other zones to be gone", !s.Exists(capz.Zone) && !s.Exists(vsphere.Zone) && !s.Exists(s.IngressZone(capz)))
	_, groupStays := s.Azure.Group(vsphere.Zone.Group)
	s.Expect("the operator's resource group to stay", groupStays)
}

func TestAzuresyncAdoptsOnlyWhatIsAsWanted(t *testing.T) {
	s := site.New(t, azure.Options{})
	differing, misled := s.PlainVSphere("differing", "192.0.2.30"), s.PlainVSphere("misled", "192.0.2.30")
	tagged, leaving := s.PrivateCAPZ("tagged", "10.0.0.1"), s.PlainVSphere("leaving", "192.0.2.30")
	for _, c := range []fleet.Cluster{differing, misled, leaving} {
		asOperator(s, c, "192.0.2.30")
	}
	asOperator(s, tagged, "10.0.0.1")
	capzTags := map[string]string{"sigs.k8s.io_cluster-api-provider-azure_cluster_tagged": "owned"}
	s.Azure.PutZone(tagged.Zone, capzTags)
	s.Azure.PutRecord(differing.Zone, address("apiserver", "192.0.2.66"))
	s.Azure.PutRecord(differing.Zone, externalDNSClaim("owner-cname-wildcard"))
	s.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: "misled", Type: "NS", Values: []string{"ns.example.net"}})
	leaving.Patch("metadata: {finalizers: [" + capiFinalizer + "]}")
	leaving.Delete()
	leaving.Infra.Delete()

	s.Start("adopt")
	s.AwaitCondition(differing, "Conflict", "apiserver.differing.k8s.example.com 300 A 192.0.2.66", "external-dns claims it")
	s.AwaitCondition(misled, "NameTaken")
	s.AwaitReady(tagged)
	s.ExpectNoWrites(0, "misled")
	s.ExpectNoWrites(0, "differing.k8s.example.com/CNAME")
	s.ExpectNoWrites(0, "differing.k8s.example.com/A/apiserver")
	record, _ := s.Azure.Record(differing.Zone, "api", "A")
	zone, _ := s.Azure.Zone(tagged.Zone)
	s.Expect("api to be adopted, and CAPZ's zone not", maps.Equal(record.Metadata, site.Mark(differing)) && maps.Equal(zone.Tags, capzTags))

	// A deletion that the operator did not live to see is finished.
	s.Await("the deletion to end", func() bool { return leaving.Infra.Get() == nil })
	_, dangling := s.Delegation(leaving)
	s.Expect("no delegation and no zone", !dangling && !s.Exists(leaving.Zone))
}

func TestAzuresyncAdoptsFromAFormerOwner(t *testing.T) {
	s := site.New(t, azure.Options{})
	capz, aks := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone), s.AKS("aks")
	dns := s.Start("owner old")
	s.AwaitReady(capz, aks, s.Management)
	since, before := s.Now(), s.Snapshot()

	dns.Reload(s.Corefile("adopt someone"))
	s.AwaitCondition(capz, "NameTaken", "of owner old")
	s.ExpectNoWrites(since, "")

	dns.Reload(s.Corefile("adopt someone old"))
	s.AwaitReady(capz, aks, s.Management)
	var want []string
	for line := range strings.Lines(before) {
		if !strings.HasPrefix(line, "group ") {
			line = strings.ReplaceAll(line, "fleetdns_owner=old", "fleetdns_owner=mc")
		}
		want = append(want, line)
	}
	if got := s.Snapshot(); got != strings.Join(want, "") {
		t.Errorf("want the same, with new marks on all but the group; got\n%s\nafter\n%s", got, before)
	}
	for _, r := range s.Writes(since) {
		s.Expect("no deletion, and so no gap", r.Method != http.MethodDelete)
	}
}

func TestAzuresyncLeavesUnselectedClustersAlone(t *testing.T) {
	s := site.New(t, azure.Options{})
	never := s.AKS("never", fleet.OnCluster("metadata: {labels: {fleet: other}}"))
	former := s.PlainVSphere("former", "192.0.2.30")
	s.Start(site.QuickResync)
	s.AwaitReady(former)
	former.Patch("{metadata: {labels: {fleet: other}}, spec: {controlPlaneEndpoint: {host: 192.0.2.31}}}")
	former.Delete()
	s.AwaitResyncs(2)
	s.ExpectZone(former.Zone, site.APIRecords("A 192.0.2.30")...)
	s.ExpectNoWrites(0, "never")
	_, orphaned := s.DNS.Metric("coredns_azuresync_orphans")
	s.Expect("no orphan, and no change of finalizers", !orphaned && len(site.Finalizers(never)) == 0 && len(site.Finalizers(former)) == 2)
}

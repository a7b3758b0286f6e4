package azuresync

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

const secondBase = "second.example.org"

func stanzaFor(s *site.Site, base string, options ...string) string {
	return strings.Replace(s.Stanza(s.User.Kubeconfig, options...), fleet.Base, base, 1)
}

func zoneUnder(base string, c fleet.Cluster) azure.ZoneID {
	return azure.ZoneID{Group: c.Zone.Group, Name: c.Name + "." + base}
}

func TestAzuresyncKeepsSeveralBaseDomains(t *testing.T) {
	s := site.New(t, azure.Options{})
	second, inBoth := s.AddBaseZone(secondBase), fleet.OnCluster("metadata: {labels: {second: 'yes'}}")
	both, one := s.PlainVSphere("both", "192.0.2.30", inBoth, fleet.Annotation("azure-resourcegroup-tag.team", "blue")), s.PrivateCAPZ("one", "10.0.0.1")
	leaver, taken := s.PrivateCAPZ("leaver", "10.0.0.2", inBoth, wantsAPIZone), s.PrivateCAPZ("d-taken", "10.0.0.3", inBoth)
	s.Azure.PutRecord(second, address("d-taken", "192.0.2.66"))
	corefile := func(options ...string) string {
		options = append(options, "selector fleet="+s.Label+",second", site.QuickResync, "tags cost=2")
		return e2e.ServerBlock(stanzaFor(s, fleet.Base, site.QuickResync, "tags cost=1"), stanzaFor(s, secondBase, options...))
	}

	// The second is tried out beside the first.
	dns := s.StartOn(corefile("dry_run"))
	s.AwaitReady(both, one, leaver, taken)
	dns.AwaitLog("  + zone both."+secondBase, 1)
	s.ExpectNoWrites(0, secondBase)

	dns.Reload(corefile())
	s.AwaitCondition(both, "GSDNSZonesCreated", "both."+fleet.Base+", both."+secondBase)
	s.AwaitCondition(leaver, "GSDNSZonesCreated", secondBase)
	s.AwaitCondition(taken, "NameTaken", secondBase)
	s.ExpectZone(zoneUnder(secondBase, both), site.APIRecords("A 192.0.2.30")...)
	s.Expect("no second zone for the Cluster that is not selected", !s.Exists(zoneUnder(secondBase, one)))
	s.Expect("the name to be taken in one domain", taken.Get().GetAnnotations()["fleetdns.io/name-taken"] == secondBase)
	dns.AwaitMetric(e2e.Positive, "coredns_azuresync_cluster_ready", append(site.LabelsOf(taken), `zone="`+fleet.Base+`"`)...)

	version, since := both.Get().GetResourceVersion()+both.Infra.Get().GetResourceVersion(), s.Now()
	s.AwaitResyncs(2, both)
	s.ExpectNoWrites(since, "")
	s.Expect("no patch at rest", version == both.Get().GetResourceVersion()+both.Infra.Get().GetResourceVersion())

	// The finalizer waits for every delegation.
	restore := s.Fail(http.MethodDelete, secondBase+"/NS/both", site.Denied)
	both.Delete()
	s.AwaitCondition(both, "BaseZoneUnavailable")
	s.Await("the first zone to go", func() bool { return !s.Exists(both.Zone) })
	restore()
	leaver.Patch("metadata: {labels: {second: null}}")
	s.Remove(both, leaver)
	s.ExpectZone(second, "d-taken A 192.0.2.66")
	s.Expect("no zone of either", !slices.ContainsFunc(s.Azure.Zones(), func(z azure.Zone) bool {
		return strings.HasPrefix(z.ID.Name, "both") || strings.HasPrefix(z.ID.Name, "leaver")
	}))
	dropRetired(s, both)
}

func TestAzuresyncLeavesAClusterToItsFirstWriter(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.AddBaseZone(secondBase)
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.Start()
	s.AwaitCondition(c, "GSDNSZonesCreated")
	s.AwaitCondition(s.Management, "GSDNSZonesCreated")
	versions := func() string { return c.Get().GetResourceVersion() + c.Infra.Get().GetResourceVersion() }
	before := versions()

	second := s.StartOn(e2e.ServerBlock(stanzaFor(s, secondBase, "lease "+s.Label+"/second", "selector fleet in ("+s.Label+","+s.Label+"-2)")))
	second.AwaitMetric(e2e.Zero, "coredns_azuresync_cluster_ready", append(site.LabelsOf(c), `reason="OtherWriter"`)...)
	s.AwaitEvent("prod Warning OtherWriter", s.Label+"/azuresync "+fleet.Base+"=mc")
	s.ExpectNoWrites(0, secondBase)
	s.Expect("no patch", versions() == before)

	// It is handed over by its labels.
	c.Patch("metadata: {labels: {fleet: " + s.Label + "-2}}")
	s.AwaitCondition(c, "GSDNSZonesCreated", secondBase)
}

func TestAzuresyncChecksAClusterOnRequest(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1", wantsAPIZone)
	dns := s.Start()
	s.AwaitReady(c)
	s.Azure.DeleteRecord(c.Zone, "api", "A")
	s.Azure.DeleteRecord(s.APIZone(c), "api", "A")
	s.Azure.DeleteRecord(fleet.BaseZone, "prod", "NS")

	asked := float64(time.Now().UnixMilli()) / 1000
	c.Patch(fleet.Annotation("fleetdns.io/resync", "now"))
	dns.AwaitMetric(func(at float64) bool { return at >= asked }, "coredns_azuresync_cluster_last_success_timestamp_seconds", site.LabelsOf(c)...)
	s.ExpectZone(c.Zone, site.APIRecords("A 10.0.0.1")...)
	s.ExpectZone(s.APIZone(c), apiZoneContents...)
	s.Expect("the delegation", s.IsDelegated(c))
}

func TestAzuresyncLooksForIngressWhereItIsTold(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.AddBaseZone(secondBase)
	c, closed := s.PlainVSphere("edge", "192.0.2.30"), s.VSphere("closed", "192.0.2.31", nil)
	elsewhere := s.InNewNamespace().Namespace
	fleet.Service(t, e2e.API, s.Namespace, "nginx", "", "192.0.2.40")
	fleet.Service(t, e2e.API, elsewhere, "nginx", "web.edge."+fleet.Base+",www.edge."+secondBase, "192.0.2.41")
	dns := s.Start()
	s.AwaitEvent("edge Normal NoIngress", "ingress.edge."+fleet.Base, "kube-system", "ingress_namespaces")
	s.AwaitWarning(closed, "WorkloadUnreachable")

	option := "ingress_namespaces " + s.Namespace + " " + elsewhere
	dns.Reload(e2e.ServerBlock(stanzaFor(s, fleet.Base, option), stanzaFor(s, secondBase, option)))
	contents := site.APIRecords("A 192.0.2.30", "ingress A 192.0.2.40", "web A 192.0.2.41")
	s.AwaitZone(c.Zone, contents...)
	s.AwaitZone(zoneUnder(secondBase, c), site.APIRecords("A 192.0.2.30", "ingress A 192.0.2.40", "www A 192.0.2.41")...)
	s.AwaitCondition(c, "GSDNSZonesCreated", secondBase)

	dns.Reload(s.Corefile("ingress_namespaces none"))
	s.AwaitCondition(closed, "GSDNSZonesCreated")
	s.AwaitReady(c)
	s.ExpectZone(c.Zone, contents...)
}

func TestAzuresyncReadsItsSecretFromAFile(t *testing.T) {
	s := site.New(t, azure.Options{})
	file := tempFile(t, fleet.SecretOf(fleet.BaseSubscription)+"\n")
	s.Environment = append(slices.DeleteFunc(s.Environment, func(pair string) bool { return strings.HasPrefix(pair, "AZURE_CLIENT_SECRET=") }), "AZURE_CLIENT_SECRET_FILE="+file)
	dns := s.Start(site.QuickResync)
	s.AwaitReady(s.Management)

	s.Azure.SetPrincipal(azure.Principal{Tenant: fleet.Tenant, ClientID: fleet.BaseSubscription, Secret: "s3cret-2", Subscriptions: []string{fleet.BaseSubscription}})
	dns.AwaitMetric(e2e.Zero, "coredns_azuresync_base_zone_up")
	if err := os.WriteFile(file, []byte("\uFEFFs3cret-2\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.AwaitReady(s.AKS("later"))
}

func TestAzuresyncWarnsOfAPrivateZoneThatMissesTheEndpoint(t *testing.T) {
	s := site.New(t, azure.Options{})
	endpoint := func(name string) string {
		return fleet.OnCluster("spec: {controlPlaneEndpoint: {host: apiserver." + name + "." + fleet.Base + "}}")
	}
	classy := s.PrivateCAPZ("classy", "10.0.0.1", wantsAPIZone, "metadata: {name: classy-x7k2p}", endpoint("classy"))
	plain := s.PrivateCAPZ("plain", "10.0.0.2", wantsAPIZone, endpoint("plain"))
	s.Start()
	s.AwaitReady(classy, plain)
	s.AwaitEvent("classy Warning EndpointMismatch", "classy-x7k2p."+fleet.Base, "apiserver.classy."+fleet.Base)
	s.AwaitEvent("plain Normal GSDNSZonesCreated")
	s.Expect("no warning of the other", strings.Count(s.Events(), "EndpointMismatch") == 1)
}

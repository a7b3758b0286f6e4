package azuresync

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

var (
	wantsAPIZone     = fleet.Annotation(fleet.APILink, "10.0.0.9")
	wantsIngressZone = fleet.Annotation(fleet.IngressLink, "10.1.0.9")
	apiZoneContents  = []string{"api A 10.0.0.9", "apiserver A 10.0.0.9", "link mc-rg-vnet-link"}
)

func inGroupOf(c fleet.Cluster) string {
	return fmt.Sprintf("spec: {resourceGroup: %s, networkSpec: {vnet: {id: %s}}}", c.Zone.Group.Name, fleet.VNet(c.Zone.Group))
}

func TestAzuresyncRemovesAPrivateZoneWithItsAnnotation(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.2.0.100", wantsAPIZone, wantsIngressZone)
	s.Start()
	s.AwaitReady(c, s.Management)

	// A typo is not a removal.
	c.Infra.Patch(fleet.Annotation(fleet.APILink, "10.0.0"))
	s.AwaitWarning(c, "InvalidAnnotation", `"10.0.0" is not an IP address`)
	s.ExpectZone(s.APIZone(c), apiZoneContents...)

	since := s.Now()
	c.Infra.Patch(fleet.Annotation(fleet.APILink, ""))
	s.Await("the zone to go", func() bool { return !s.Exists(s.APIZone(c)) })
	writes := s.Writes(since)
	s.Expect("the link first, and the zone last", strings.Contains(writes[0].Path, "virtualNetworkLinks") && strings.HasSuffix(writes[len(writes)-1].Path, c.Zone.Name))
	s.AwaitCondition(c, "GSDNSZonesCreated")

	s.Crash()
	c.Infra.Patch(fleet.Annotation(fleet.IngressLink, ""))
	s.Start()
	s.Await("the zone whose annotation went meanwhile to go", func() bool { return !s.Exists(s.IngressZone(c)) })
}

func TestAzuresyncWritesAPrivateWildcardOnlyBesideItsTarget(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.2.0.100", wantsAPIZone, wantsIngressZone)
	s.Start(site.QuickResync)
	s.AwaitReady(c)
	s.Azure.PutRecord(s.APIZone(c), azure.Record{Name: "ingress", Type: "A", Values: []string{"10.0.0.8"}})
	s.AwaitZone(s.APIZone(c), append(apiZoneContents, "ingress A 10.0.0.8", site.Star)...)
	s.Azure.DeleteRecord(s.APIZone(c), "ingress", "A")
	s.AwaitZone(s.APIZone(c), apiZoneContents...)

	// In the other zone, the management cluster's annotation names the target.
	s.Management.Patch(fleet.Annotation(site.WildcardTarget, "gateway"))
	s.AwaitZone(s.IngressZone(c), "ingress A 10.1.0.9", "link prod-rg-vnet-link")
}

func TestAzuresyncSharesAPrivateZoneUntilNoneWantsIt(t *testing.T) {
	s := site.New(t, azure.Options{})
	first := s.PrivateCAPZ("first", "10.2.0.1", wantsIngressZone)
	s.Start()
	s.AwaitReady(first)
	paused := s.PrivateCAPZ("paused", "10.2.0.2", wantsIngressZone, inGroupOf(first))
	odd := s.PrivateCAPZ("odd", "10.2.0.3", fleet.Annotation(fleet.IngressLink, "10.1.0.8"), inGroupOf(first))
	s.AwaitReady(paused)
	s.AwaitWarning(odd, "Conflict", "ingress.mc.k8s.example.com", "belongs to Cluster "+s.Namespace+"/first")
	s.Remove(odd)
	zone, contents := s.IngressZone(first), []string{"ingress A 10.1.0.9", site.Star, "link first-rg-vnet-link"}
	s.ExpectZone(zone, contents...)

	paused.Patch("spec: {paused: true}")
	since := s.Now()
	s.Remove(first)
	s.ExpectZone(zone, contents...)
	for _, r := range s.Writes(since) {
		s.Expect("no deletion in the shared zone", r.Method != http.MethodDelete || !strings.Contains(r.Path, "privateDnsZones"))
	}

	paused.Patch("spec: {paused: false}")
	elsewhere := s.PrivateCAPZ("elsewhere", "10.2.0.4", wantsIngressZone, "spec: {resourceGroup: first-rg}")
	s.AwaitReady(elsewhere)
	shared, _ := s.Azure.Zone(zone)
	s.Expect("a second link, for the second network", len(shared.Links) == 2)
	s.Remove(paused, elsewhere)
	s.Expect("the zone to go with the last", !s.Exists(zone))
}

func TestAzuresyncRespectsOthersInPrivateZones(t *testing.T) {
	s := site.New(t, azure.Options{})
	linked := s.PrivateCAPZ("linked", "10.2.0.1", wantsAPIZone)
	s.Azure.PutZone(s.APIZone(linked), nil)
	s.Azure.PutLink(s.APIZone(linked), azure.Link{Name: "by-hand", VNet: strings.ToUpper(fleet.VNet(s.Management.Zone.Group))})
	capz := s.PrivateCAPZ("capz", "10.2.0.2", wantsAPIZone)
	s.Azure.PutZone(s.APIZone(capz), map[string]string{"sigs.k8s.io_cluster-api-provider-azure_cluster_capz": "owned"})
	s.Azure.PutRecord(s.APIZone(capz), azure.Record{Name: "apiserver", Type: "A", Values: []string{"10.0.0.9"}})
	joined := s.PrivateCAPZ("joined", "10.2.0.3", wantsAPIZone, wantsIngressZone)
	// Its zone would hide the management cluster's own names from it.
	other := s.InNewNamespace().PrivateCAPZ("sneaky", "10.2.0.4", "metadata: {name: mc}")
	s.Start("adopt")
	s.AwaitReady(s.Management, linked, joined, other)
	other.Infra.Patch(wantsAPIZone)

	s.AwaitCondition(other, "Conflict", "would hide a name")
	s.Expect("no private zone named like the management cluster in its group", !s.Exists(s.APIZone(s.Management)))
	s.AwaitCondition(capz, "Conflict", "is CAPZ's")
	s.ExpectZone(s.APIZone(linked), "api A 10.0.0.9", "apiserver A 10.0.0.9", "link by-hand")

	s.Azure.PutLink(s.IngressZone(joined), azure.Link{Name: "peer", VNet: fleet.VNet(capz.Zone.Group)})
	// This record arrives while the link is being deleted, after the zone was seen to hold only ours.
	s.Azure.Observe(func(r azure.Request) {
		if r.Method == http.MethodDelete && strings.Contains(r.Path, "joined.k8s.example.com/virtualNetworkLinks") {
			s.Azure.PutRecord(s.APIZone(joined), azure.Record{Name: "late", Type: "A", Values: []string{"10.0.0.7"}})
		}
	})
	s.Remove(linked, capz, joined)
	s.ExpectZone(s.APIZone(linked), "link by-hand")
	s.ExpectZone(s.APIZone(joined), "late A 10.0.0.7")
	s.ExpectZone(s.IngressZone(joined), "link peer")
	s.AwaitEvent("joined Warning Kept", "private zone joined.k8s.example.com")
	s.AwaitEvent("joined Warning Kept", "private zone mc.k8s.example.com")
	s.ExpectNoWrites(0, "privateDnsZones/capz.")
}

func TestAzuresyncNeedsNoRightsToPrivateZonesThatItDoesNotUse(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Fail(http.MethodGet, "privateDnsZones", site.Denied)
	c := s.PublicCAPZ("prod", "192.0.2.10")
	s.Start()
	s.AwaitCondition(c, "GSDNSZonesCreated")
	s.Remove(c)
	s.AwaitEvent("prod Normal CleanedUp")
}

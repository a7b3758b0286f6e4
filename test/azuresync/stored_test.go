package azuresync

import (
	"maps"
	"net/http"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// TestAzuresyncReadsWhatTheFirstReleaseStored spells out that state. It must never be changed to suit the plugin.
func TestAzuresyncReadsWhatTheFirstReleaseStored(t *testing.T) {
	s := site.New(t, azure.Options{})
	const finalizer = "metadata: {finalizers: [fleetdns.io/azuresync]}"
	capz := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone, `spec: {additionalTags: {cost: "7"}}`, finalizer, fleet.OnCluster(finalizer))
	aks := s.AKS("aks", fleet.Annotation("azure-resourcegroup-tag.team", "blue"), finalizer, fleet.OnCluster(finalizer))

	mark := func(c fleet.Cluster, more map[string]string) map[string]string {
		labels := map[string]string{"fleetdns_format": "1", "fleetdns_owner": "mc", "fleetdns_cluster": c.Namespace + "/" + c.Name}
		maps.Copy(labels, more)
		return labels
	}
	put := func(c fleet.Cluster, zone azure.ZoneID, kind, value string, names ...string) {
		for _, name := range names {
			s.Azure.PutRecord(zone, azure.Record{Name: name, Type: kind, TTL: 300, Values: []string{value}, Metadata: mark(c, nil)})
		}
	}
	s.Azure.PutGroup(aks.Zone.Group, "westeurope", mark(aks, map[string]string{
		"team": "blue", "fleetdns_tags_1": "team", "fleetdns_tags_of": "mc " + aks.Namespace + "/aks",
	}))
	for _, c := range []fleet.Cluster{s.Management, capz, aks} {
		s.Azure.PutZone(c.Zone, mark(c, nil))
		put(c, c.Zone, "CNAME", "ingress."+c.Zone.Name, "*")
		zone, _ := s.Azure.Zone(c.Zone)
		s.Azure.PutRecord(fleet.BaseZone, azure.Record{
			Name: c.Name, Type: "NS", TTL: 3600, Values: zone.NameServers,
			Metadata: mark(c, map[string]string{"fleetdns_zone": c.Zone.Group.String() + "/providers/Microsoft.Network/dnsZones/" + c.Zone.Name}),
		})
	}
	put(s.Management, s.Management.Zone, "A", fleet.ManagementAddr, "api", "apiserver")
	put(capz, capz.Zone, "A", "10.0.0.1", "api", "apiserver")
	for _, zone := range []azure.ZoneID{s.APIZone(capz), s.IngressZone(capz)} {
		s.Azure.PutZone(zone, mark(capz, nil))
		s.Azure.PutLink(zone, azure.Link{Name: zone.Group.Name + "-vnet-link", VNet: fleet.VNet(zone.Group), Tags: mark(capz, nil)})
	}
	put(capz, s.APIZone(capz), "A", "10.0.0.9", "api", "apiserver")
	put(capz, s.IngressZone(capz), "A", "10.1.0.9", "ingress")
	put(capz, s.IngressZone(capz), "CNAME", "ingress.mc."+fleet.Base, "*")

	s.Start(site.QuickResync)
	s.AwaitReady(s.Management, capz, aks)
	s.AwaitResyncs(2, s.Management, capz, aks)
	for _, r := range s.Writes(0) {
		s.Expect("no write but that of additionalTags", r.Method == http.MethodPatch)
	}
	awaitZoneTags(s, capz, capz.Zone, "cost:7")

	// It is all known for the plugin's own.
	capz.Infra.Patch(`spec: {additionalTags: {cost: "8"}}`)
	awaitZoneTags(s, capz, capz.Zone, "cost:8")
	awaitZoneTags(s, capz, s.APIZone(capz), "cost:8")
	s.Remove(capz, aks)
	s.Expect("only the management cluster's zone and delegation", len(s.Azure.Zones()) == 2 && len(s.Contents(fleet.BaseZone)) == 1)
	dropRetired(s, aks)
}

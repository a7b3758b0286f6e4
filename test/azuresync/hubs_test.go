package azuresync

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func hubNetwork(name string) string {
	return fleet.VNet(azure.GroupID{Subscription: "hubs", Name: name})
}

func awaitNetworks(s *site.Site, id azure.ZoneID, want ...string) {
	s.T.Helper()
	s.Await(id.Name+" to be linked to "+strings.Join(want, " "), func() bool {
		zone, _ := s.Azure.Zone(id)
		return len(zone.Links) == len(want) && !slices.ContainsFunc(zone.Links, func(l azure.Link) bool { return !slices.Contains(want, l.VNet) })
	})
}

func TestAzuresyncLinksHubs(t *testing.T) {
	s := site.New(t, azure.Options{})
	own, east, west := fleet.VNet(s.Management.Zone.Group), hubNetwork("east"), hubNetwork("west")
	c := s.PrivateCAPZ("prod", "10.0.0.1", wantsAPIZone, wantsIngressZone)
	byHand := s.PrivateCAPZ("by-hand", "10.0.0.2", wantsAPIZone)
	s.Azure.PutZone(s.APIZone(byHand), nil)
	s.Azure.PutLink(s.APIZone(byHand), azure.Link{Name: "theirs", VNet: east})
	dns := s.Start(site.QuickResync, "link "+east+" "+strings.ToUpper(own), "link "+west+" "+strings.ToUpper(east))
	s.AwaitReady(c, byHand, s.Management)
	awaitNetworks(s, s.APIZone(c), own, east, west)
	awaitNetworks(s, s.APIZone(byHand), own, east, west)
	awaitNetworks(s, s.IngressZone(c), fleet.VNet(c.Zone.Group))
	zone, _ := s.Azure.Zone(s.APIZone(c))
	for _, link := range zone.Links {
		s.Expect("the mark on "+link.Name, maps.Equal(link.Tags, site.Mark(c)))
	}
	since := s.Now()
	s.AwaitResyncs(2, c)
	s.ExpectNoWrites(since, "")

	dns.Reload(s.Corefile("link " + west))
	awaitNetworks(s, s.APIZone(c), own, west)
	s.Remove(c, byHand)
	s.Expect("the links to go with the zone", !s.Exists(s.APIZone(c)))
	awaitNetworks(s, s.APIZone(byHand), east)
}

func TestAzuresyncReportsAHubThatHasAnotherZone(t *testing.T) {
	s := site.New(t, azure.Options{})
	taken, free := hubNetwork("taken"), hubNetwork("free")
	c := s.PrivateCAPZ("prod", "10.0.0.1", wantsAPIZone)
	other := azure.ZoneID{Group: fleet.BaseZone.Group, Name: c.Zone.Name, Private: true}
	s.Azure.PutZone(other, nil)
	s.Azure.PutLink(other, azure.Link{Name: "theirs", VNet: taken})
	s.Start(site.QuickResync, "link "+taken+" "+free)
	s.AwaitEvent("prod Warning Conflict", taken, "another private zone of this name")
	awaitNetworks(s, s.APIZone(c), fleet.VNet(s.Management.Zone.Group), free)

	since := s.Now()
	s.AwaitResyncs(3, c)
	s.ExpectNoWrites(since, "prod")
	s.DNS.AwaitMetric(func(n float64) bool { return n == 1 }, "coredns_azuresync_conflicts", site.LabelsOf(c)...)
}

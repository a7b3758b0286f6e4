package azuresync

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

// awaitTags waits until the tags that read returns are the Cluster's mark and those in want, which is as a map prints.
func awaitTags(s *site.Site, c fleet.Cluster, want string, read func() map[string]string) {
	s.T.Helper()
	coredns.Eventually(s.T, func() error {
		tags := read()
		for key, value := range site.Mark(c) {
			if tags[key] != value {
				return fmt.Errorf("%v lacks the mark of %s", tags, c.Name)
			}
		}
		maps.DeleteFunc(tags, func(key, _ string) bool { return strings.HasPrefix(key, "fleetdns_") })
		if got := fmt.Sprint(tags); got != "map["+want+"]" {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return nil
	})
}

// awaitZoneTags is awaitTags for a zone and each of its links.
func awaitZoneTags(s *site.Site, c fleet.Cluster, id azure.ZoneID, want string) {
	s.T.Helper()
	read := func() azure.Zone { zone, _ := s.Azure.Zone(id); return zone }
	awaitTags(s, c, want, func() map[string]string { return read().Tags })
	for i := range read().Links {
		awaitTags(s, c, want, func() map[string]string { return read().Links[i].Tags })
	}
}

func awaitGroupTags(s *site.Site, c fleet.Cluster, want string) {
	s.T.Helper()
	awaitTags(s, c, want, func() map[string]string { group, _ := s.Azure.Group(c.Zone.Group); return group.Tags })
}

func TestAzuresyncSatisfiesATagPolicy(t *testing.T) {
	s := site.New(t, azure.Options{})
	for _, subscription := range []string{fleet.ManagementSubscription, s.CAPZSubscription} {
		s.Azure.PutPolicy(azure.TagPolicy{Subscription: subscription, Name: "Require a cost tag", Require: []string{"cost"}})
	}
	aks := s.AKS("aks")
	capz := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, wantsIngressZone, `spec: {additionalTags: {cost: "7", fleetdns_owner: x, "a b": c}}`)
	dns := s.Start()
	s.AwaitCondition(s.Management, "PolicyDenied", "Require a cost tag")
	s.AwaitEvent("aks Warning PolicyDenied", "+ resource group", "Require a cost tag")
	s.AwaitReady(capz)
	s.AwaitEvent("capz Warning", "additionalTags", "reserved")
	s.AwaitEvent("capz Warning", "additionalTags", `"a b"`)
	expectCAPZ := func(want string) {
		t.Helper()
		for _, zone := range []azure.ZoneID{capz.Zone, s.APIZone(capz), s.IngressZone(capz)} {
			awaitZoneTags(s, capz, zone, want)
		}
	}
	expectCAPZ("cost:7")

	dns.Reload(s.Corefile(`tags cost=1 "team=Blue Team"`))
	s.AwaitReady(aks, s.Management)
	awaitGroupTags(s, aks, "cost:1 team:Blue Team")
	awaitZoneTags(s, aks, aks.Zone, "cost:1 team:Blue Team")
	expectCAPZ("cost:7 team:Blue Team")

	dns.Reload(s.Corefile("tags cost=2"))
	capz.Infra.Patch(`spec: {additionalTags: {cost: null}}`)
	awaitGroupTags(s, aks, "cost:2")
	expectCAPZ("cost:2")
	group, _ := s.Azure.Group(capz.Zone.Group)
	s.Expect("CAPZ's group to be left alone", len(group.Tags) == 0)

	// An annotation comes before the option.
	aks.Infra.Patch(fleet.Annotation("azure-resourcegroup-tag.cost", "3"))
	awaitGroupTags(s, aks, "cost:3")
	aks.Infra.Patch(fleet.Annotation("azure-resourcegroup-tag.cost", ""))
	awaitGroupTags(s, aks, "cost:2")
}

func TestAzuresyncDoesNotFightAPolicy(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Azure.PutPolicy(azure.TagPolicy{Subscription: fleet.ManagementSubscription, Set: map[string]string{"added": "x", "cost": "9", "team": "red"}})
	aks := s.AKS("aks", fleet.Annotation("azure-resourcegroup-tag.team", "blue"))
	capz := s.PrivateCAPZ("capz", "10.0.0.1", wantsAPIZone, `spec: {additionalTags: {cost: "7"}}`)
	s.Start(site.QuickResync, "tags cost=1")
	s.AwaitReady(aks, capz, s.Management)
	s.AwaitEvent("aks Warning Kept", "a policy", `team="blue"`)
	since := s.Now()
	s.AwaitResyncs(2, aks, capz)
	s.ExpectNoWrites(since, "")
	awaitGroupTags(s, aks, "added:x cost:9 team:red")
	awaitZoneTags(s, capz, s.APIZone(capz), "added:x cost:9 team:red")

	s.Crash()
	s.Start(site.QuickResync, "tags cost=1")
	s.AwaitResyncs(2, aks, capz)
	s.ExpectNoWrites(since, "Microsoft.Network")
}

func TestAzuresyncKnowsItsZoneWithTheTagsOfCAPZsGroup(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Azure.PutPolicy(azure.TagPolicy{Subscription: fleet.ManagementSubscription, Set: map[string]string{"sigs.k8s.io_cluster-api-provider-azure_cluster_mc": "owned"}})
	c := s.PrivateCAPZ("prod", "10.0.0.1", wantsAPIZone)
	s.Start()
	s.AwaitReady(c)
	s.ExpectZone(s.APIZone(c), apiZoneContents...)
	s.Remove(c)
	s.Expect("the zone to go with its Cluster", !s.Exists(s.APIZone(c)))
}

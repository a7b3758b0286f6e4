package azuresync

import (
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

const retiredTag = "fleetdns_retired"

func isRetired(s *site.Site, c fleet.Cluster) bool {
	group, _ := s.Azure.Group(c.Zone.Group)
	return group.Tags[retiredTag] != ""
}

func hasGroup(s *site.Site, c fleet.Cluster) bool {
	_, exists := s.Azure.Group(c.Zone.Group)
	return exists
}

// dropRetired expects the Clusters' groups to be empty and to wait for their deletion, and spares the test that wait.
func dropRetired(s *site.Site, clusters ...fleet.Cluster) {
	s.T.Helper()
	for _, c := range clusters {
		group, _ := s.Azure.Group(c.Zone.Group)
		s.Expect("the group of "+c.Name+" to be empty and retired", isRetired(s, c) && len(group.Resources) == 0)
		s.Azure.DeleteGroup(c.Zone.Group)
	}
}

// age makes it so long since the Clusters' groups were retired.
func age(s *site.Site, d time.Duration, clusters ...fleet.Cluster) {
	s.T.Helper()
	for _, c := range clusters {
		group, _ := s.Azure.Group(c.Zone.Group)
		if !isRetired(s, c) {
			s.T.Fatalf("the group of %s is %+v", c.Name, group)
		}
		group.Tags[retiredTag] = time.Now().Add(-d).Format(time.RFC3339)
		s.Azure.PutGroup(group.ID, group.Location, group.Tags)
	}
}

func TestAzuresyncOutwaitsALaggingListing(t *testing.T) {
	const lag = 18 * time.Minute
	s := site.New(t, azure.Options{ListingLag: lag})
	// A group waits while any Cluster has its name, so no other test may use these.
	empty, occupied, locked, reused, late := s.AKS("group-empty"), s.AKS("group-occupied"), s.AKS("group-locked"), s.AKS("reused"), s.AKS("group-late")
	all := []fleet.Cluster{empty, occupied, locked, reused, late}
	s.Start(site.QuickResync)
	s.AwaitReady(all...)
	s.Azure.PutResource(occupied.Zone.Group, "Microsoft.Compute/disks", "data")
	s.Remove(all...)
	age(s, lag, all...)
	s.AwaitResyncs(2)
	for _, c := range all {
		s.Expect("the group of "+c.Name+" to wait", hasGroup(s, c))
	}

	reused = s.AKS("reused")
	s.AwaitReady(reused)
	s.Expect("a new Cluster of the name to take its group back", !isRetired(s, reused))

	s.Azure.Advance(lag)
	s.Azure.PutLock(azure.Lock{Scope: locked.Zone.Group.String(), Name: "keep", Level: azure.CanNotDelete})
	age(s, 31*time.Minute, empty, occupied, locked)
	s.Await("the empty group to go", func() bool { return !hasGroup(s, empty) })
	s.AwaitEvent("mc Warning Kept", "resourceGroups/group-occupied is kept")
	s.AwaitEvent("mc Warning Kept", `"keep" (CanNotDelete)`)
	s.Expect("the occupied group to stay for good", hasGroup(s, occupied) && !isRetired(s, occupied))

	// A later process finds a group by its tag, unless it is of another owner.
	s.Crash()
	foreign := azure.GroupID{Subscription: fleet.ManagementSubscription, Name: "foreign"}
	s.Azure.PutGroup(foreign, "westeurope", map[string]string{
		"fleetdns_format": "1", "fleetdns_owner": "other", "fleetdns_cluster": "org/foreign", retiredTag: "2020-01-01T00:00:00Z",
	})
	age(s, time.Hour, late)
	s.Start(site.QuickResync)
	s.Await("the late group to go", func() bool { return !hasGroup(s, late) })
	s.AwaitResyncs(2)
	s.ExpectNoWrites(0, "foreign")
}

func TestAzuresyncKeepsGroups(t *testing.T) {
	s := site.New(t, azure.Options{})
	earlier, c := s.AKS("earlier"), s.AKS("prod")
	s.Start()
	s.AwaitReady(earlier, c)
	s.Remove(earlier)
	s.Crash()
	age(s, time.Hour, earlier)
	s.Start(site.QuickResync, "keep_groups")
	s.Remove(c)
	s.AwaitResyncs(3)
	s.Expect("both groups to stay, and the zone to go", hasGroup(s, earlier) && hasGroup(s, c) && !isRetired(s, c) && !s.Exists(c.Zone))
}

func TestAzuresyncSparesTheGroupOfAClusterThatItDoesNotHandle(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.AKS("handed-on")
	s.Start(site.QuickResync)
	s.AwaitReady(c)
	s.Remove(c)
	other := s.PrivateCAPZ("unselected", "10.0.0.1", "spec: {resourceGroup: handed-on}", fleet.OnCluster("metadata: {labels: {fleet: other}}"))
	// The watches bring the Clusters in order.
	s.AwaitReady(s.PrivateCAPZ("marker", "10.0.0.2"))
	age(s, time.Hour, c)
	s.AwaitResyncs(3)
	s.Expect("the group to wait", isRetired(s, c))

	s.Remove(other)
	s.Await("the group to go", func() bool { return !hasGroup(s, c) })
}

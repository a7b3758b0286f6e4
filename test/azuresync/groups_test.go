package azuresync

import (
	"net/http"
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

// dropRetired expects the Clusters' groups to be empty and retired, and deletes them as a person would.
func dropRetired(s *site.Site, clusters ...fleet.Cluster) {
	s.T.Helper()
	for _, c := range clusters {
		group, _ := s.Azure.Group(c.Zone.Group)
		s.Expect("the group of "+c.Name+" to be empty and retired", isRetired(s, c) && len(group.Resources) == 0)
		s.Azure.DeleteGroup(c.Zone.Group)
	}
}

func TestAzuresyncNeverDeletesAGroup(t *testing.T) {
	s := site.New(t, azure.Options{ListingLag: time.Hour})
	empty, vault, lagging, kept := s.AKS("empty"), s.AKS("vault"), s.AKS("lagging"), s.AKS("kept")
	dns := s.Start(site.QuickResync)
	s.AwaitReady(empty, vault, lagging, kept)
	s.Azure.PutHiddenResource(vault.Zone.Group, "Microsoft.KeyVault/vaults", "keys")
	s.Azure.PutResource(lagging.Zone.Group, "Microsoft.Compute/disks", "data")
	s.Remove(empty, vault, lagging)
	for _, c := range []fleet.Cluster{empty, vault, lagging} {
		group, _ := s.Azure.Group(c.Zone.Group)
		s.Expect("the group of "+c.Name+" to be retired", isRetired(s, c))
		group.Tags[retiredTag] = "2020-01-01T00:00:00Z"
		s.Azure.PutGroup(group.ID, group.Location, group.Tags)
	}
	s.AwaitResyncs(2)
	s.Expect("every group to stay", hasGroup(s, empty) && hasGroup(s, vault) && hasGroup(s, lagging))

	reused := s.AKS("empty")
	s.AwaitReady(reused)
	s.Expect("a new Cluster of the name to take its group back", !isRetired(s, reused))

	dns.Reload(s.Corefile("keep_groups"))
	s.AwaitReady(kept)
	s.Remove(kept)
	s.Expect("keep_groups to leave the tag out", hasGroup(s, kept) && !isRetired(s, kept) && !s.Exists(kept.Zone))
}

func TestAzuresyncChangesNothingForAPassing404(t *testing.T) {
	s := site.New(t, azure.Options{})
	for _, name := range []string{"guest", "newcomer"} {
		s.Azure.PutGroup(azure.GroupID{Subscription: fleet.ManagementSubscription, Name: name}, "westeurope", map[string]string{"team": "blue"})
	}
	capz, guest, orphan := s.PrivateCAPZ("capz", "10.0.0.1"), s.AKS("guest"), s.AKS("orphan")
	s.Start(site.QuickResync)
	s.AwaitReady(capz, guest, orphan, s.Management)
	orphan.Vanish()
	before, since := s.Snapshot(), s.Now()

	restore := s.Azure.LoseGroups(fleet.ManagementSubscription, s.CAPZSubscription)
	newcomer := s.AKS("newcomer")
	s.AwaitWarning(capz, "AzureError", "answers 404")
	s.AwaitEvent("newcomer Warning AzureError", "ResourceGroupNotFound")
	s.AwaitResyncs(3, capz, guest)
	s.ExpectNoWrites(since, "")
	s.Expect("Azure as it was", s.Snapshot() == before)
	restore()
	s.AwaitReady(capz, guest, newcomer)

	// A clean-up does not take its zones for gone.
	linked := s.PrivateCAPZ("linked", "10.0.0.2", wantsAPIZone)
	s.AwaitReady(linked)
	restore = s.Azure.LoseGroups(fleet.ManagementSubscription)
	linked.Delete()
	s.AwaitCondition(linked, "AzureError", "ResourceGroupNotFound")
	restore()
	s.Remove(linked)
	s.Expect("its private zone to go", !s.Exists(s.APIZone(linked)))

	// Only the group itself seems to be missing.
	since = s.Now()
	attempts := failTimes(s, 1000, http.MethodGet, "/resourcegroups/guest", azure.Fault{Status: http.StatusNotFound, Code: "ResourceGroupNotFound"})
	s.Await("several 404s", func() bool { return attempts.Load() > 2 })
	s.ExpectNoWrites(since, "")
}

package azuresync

import (
	"net/http"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/site"
)

func TestAzuresyncEmptiesALockedDelegation(t *testing.T) {
	s := site.New(t, azure.Options{})
	s.Azure.PutLock(azure.Lock{Scope: fleet.BaseZone.String(), Name: "keep-dns", Level: azure.CanNotDelete})
	c := s.PrivateCAPZ("prod", "10.0.0.1")
	s.Start(site.QuickResync)
	s.AwaitReady(c, s.Management)

	// Under this lock the delegation can be neither deleted nor emptied, so the zone must stay.
	thaw := s.Azure.PutLock(azure.Lock{Scope: fleet.BaseZone.String() + "/NS/prod", Name: "freeze", Level: azure.ReadOnly})
	c.Delete()
	s.AwaitEvent("prod Warning Locked", `"freeze" (ReadOnly)`)
	s.Expect("nothing to dangle", s.IsDelegated(c))
	thaw()

	s.Remove(c)
	emptied, found := s.Delegation(c)
	s.Expect("an empty delegation and no zone", found && len(emptied.Values) == 0 && !s.Exists(c.Zone))
	s.AwaitEvent("prod Warning Kept", `"keep-dns" (CanNotDelete) on `+fleet.BaseZone.String())
	since := s.Now()
	s.AwaitResyncs(2)
	s.ExpectNoWrites(since, "")

	later := s.InNewNamespace().PrivateCAPZ("prod", "10.0.0.2")
	s.AwaitReady(later)
	delegation, _ := s.Delegation(later)
	s.Expect("it to be used again", s.IsDelegated(later) && len(delegation.Metadata) == 4 && delegation.Metadata["fleetdns_cluster"] == later.Namespace+"/prod")

	// Someone else's empty record set is not free.
	s.Azure.PutRecord(fleet.BaseZone, azure.Record{Name: "reserved", Type: "NS"})
	s.AKS("reserved")
	s.AwaitEvent("reserved Warning NameTaken")
}

func TestAzuresyncEmptiesLockedZones(t *testing.T) {
	s := site.New(t, azure.Options{})
	c, linked := s.PrivateCAPZ("prod", "10.0.0.1", wantsAPIZone), s.PrivateCAPZ("linked", "10.0.0.2", wantsAPIZone)
	s.Start()
	s.AwaitReady(c, linked)
	s.Azure.PutLock(azure.Lock{Scope: c.Zone.Group.String(), Name: "group", Level: azure.CanNotDelete})
	unlock := s.Azure.PutLock(azure.Lock{Scope: s.APIZone(c).String(), Name: "zone", Level: azure.CanNotDelete})
	link := s.APIZone(linked).String() + "/virtualNetworkLinks/mc-rg-vnet-link"
	s.Azure.PutLock(azure.Lock{Scope: link, Name: "unreadable", Level: azure.CanNotDelete})
	s.Fail(http.MethodGet, "mc-rg-vnet-link/providers/Microsoft.Authorization", site.Denied)

	s.Remove(c, linked)
	s.ExpectZone(c.Zone, "api A ", "apiserver A ", "* CNAME ")
	s.ExpectZone(s.APIZone(c), "api A ", "apiserver A ", "link mc-rg-vnet-link")
	s.ExpectZone(s.APIZone(linked), "link mc-rg-vnet-link")
	s.AwaitEvent("prod Warning Kept", "- zone prod.", `"group" (CanNotDelete)`)
	s.AwaitEvent("prod Warning Kept", "- link", `"zone" (CanNotDelete)`)
	s.AwaitEvent("linked Warning Kept", "a lock on "+link)

	later := s.InNewNamespace().PrivateCAPZ("prod", "10.0.0.3", wantsAPIZone)
	s.AwaitReady(later)
	s.ExpectZone(later.Zone, site.APIRecords("A 10.0.0.3")...)
	s.ExpectZone(s.APIZone(later), apiZoneContents...)
	unlock()
	s.Remove(later)
	s.Expect("the later Cluster to remove all that it took over", !s.Exists(s.APIZone(later)))
}

func TestAzuresyncKeepsALockedRecordThatItCannotReplace(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PlainVSphere("edge", "192.0.2.30")
	s.Start(site.QuickResync)
	s.AwaitReady(c, s.Management)
	unlock := s.Azure.PutLock(azure.Lock{Scope: "/subscriptions/" + fleet.ManagementSubscription, Name: "all", Level: azure.CanNotDelete})

	c.Patch(`spec: {controlPlaneEndpoint: {host: "2001:db8::1"}}`)
	contents := site.APIRecords("AAAA 2001:db8::1", "api A ", "apiserver A ")
	s.AwaitZone(c.Zone, contents...)
	since := s.Now()
	s.AwaitResyncs(2, c)
	s.ExpectNoWrites(since, "")

	// A CNAME cannot stand beside even an empty record set.
	c.Patch("spec: {controlPlaneEndpoint: {host: lb.example.net}}")
	s.AwaitEvent("edge Warning Locked", `"all" (CanNotDelete)`)
	s.ExpectZone(c.Zone, contents...)
	unlock()
	s.AwaitZone(c.Zone, site.APIRecords("CNAME lb.example.net")...)
}

func TestAzuresyncKeepsTheRecordsBehindALockedLink(t *testing.T) {
	s := site.New(t, azure.Options{})
	c := s.PrivateCAPZ("prod", "10.0.0.1", wantsAPIZone)
	s.Start(site.QuickResync)
	s.AwaitReady(c)
	unlock := s.Azure.PutLock(azure.Lock{Scope: s.APIZone(c).String(), Name: "zone", Level: azure.CanNotDelete})

	c.Infra.Patch(fleet.Annotation(fleet.APILink, ""))
	s.AwaitEvent("prod Warning Locked", "- link", `"zone" (CanNotDelete)`)
	s.ExpectZone(s.APIZone(c), apiZoneContents...)
	unlock()
	s.Await("the zone to go", func() bool { return !s.Exists(s.APIZone(c)) })
}

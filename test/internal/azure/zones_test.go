package azure_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/dns/armdns"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/privatedns/armprivatedns"

	"github.com/fleetdns/fleetdns/test/internal/azure"
)

type (
	privateZoneOptions = armprivatedns.PrivateZonesClientBeginCreateOrUpdateOptions
	linkOptions        = armprivatedns.VirtualNetworkLinksClientBeginCreateOrUpdateOptions
)

func (r *rig) putZone(name string, options *armdns.ZonesClientCreateOrUpdateOptions) (armdns.ZonesClientCreateOrUpdateResponse, error) {
	return r.public.NewZonesClient().CreateOrUpdate(r.ctx, groupName, name, armdns.Zone{Location: new("global")}, options)
}

func (r *rig) putPrivateZone(name string, options *privateZoneOptions) (*runtime.Poller[armprivatedns.PrivateZonesClientCreateOrUpdateResponse], error) {
	return r.private.NewPrivateZonesClient().BeginCreateOrUpdate(r.ctx, groupName, name, armprivatedns.PrivateZone{Location: new("global")}, options)
}

func (r *rig) putLink(name, vnet string, options *linkOptions) (armprivatedns.VirtualNetworkLinksClientCreateOrUpdateResponse, error) {
	return wait(r.private.NewVirtualNetworkLinksClient().BeginCreateOrUpdate(r.ctx, groupName, zoneName, name, armprivatedns.VirtualNetworkLink{
		Location: new("global"),
		Properties: &armprivatedns.VirtualNetworkLinkProperties{
			VirtualNetwork: &armprivatedns.SubResource{ID: &vnet}, RegistrationEnabled: new(false),
		},
	}, options))
}

func TestPublicZoneLifeCycle(t *testing.T) {
	r := start(t, azure.Options{})
	client, before := r.public.NewZonesClient(), valueOf(r.Zone(publicZone))
	equal(t, "apex servers", before.Records[0].Values, before.NameServers)
	refused(t, errorOf(r.putZone(zoneName, &armdns.ZonesClientCreateOrUpdateOptions{IfNoneMatch: new("*")})), 412, "PreconditionFailed")
	for _, name := range []string{"com", "example.com.", "a..com", "*.example.com"} {
		refused(t, errorOf(r.putZone(name, nil)), http.StatusBadRequest, "BadRequest")
	}

	must(r.putA("www", nil))
	patched := must(client.Update(r.ctx, groupName, zoneName, armdns.ZoneUpdate{Tags: tags(pairs{"a": "1"})},
		&armdns.ZonesClientUpdateOptions{IfMatch: &before.ETag})) // a record has not moved the ETag
	equal(t, "tags", patched.Tags, tags(pairs{"a": "1"}))
	equal(t, "record sets", *patched.Properties.NumberOfRecordSets, 3)
	again := must(r.putZone(zoneName, nil))
	equal(t, "tags after PUT", again.Tags, tags(nil))
	equal(t, "servers after PUT", again.Properties.NameServers, patched.Properties.NameServers)

	remove := func(etag *string) error {
		return errorOf(wait(client.BeginDelete(r.ctx, groupName, zoneName, &armdns.ZonesClientBeginDeleteOptions{IfMatch: etag})))
	}
	refused(t, remove(patched.Etag), http.StatusPreconditionFailed, "PreconditionFailed")
	equal(t, "errors", []error{remove(again.Etag), remove(again.Etag)}, []error{nil, nil})
	refused(t, r.getZone(), http.StatusNotFound, "ResourceNotFound")
	refused(t, errorOf(client.Update(r.ctx, groupName, zoneName, armdns.ZoneUpdate{}, nil)), http.StatusNotFound, "ResourceNotFound")
	refused(t, errorOf(r.putA("www", nil)), http.StatusNotFound, "ParentResourceNotFound")

	recreated := must(r.putZone("EXAMPLE.com", nil))
	equal(t, "name", *recreated.Name, zoneName)
	equal(t, "record survives", r.hasA("www"), false)
	equal(t, "server survives", slices.Contains(before.NameServers, *recreated.Properties.NameServers[0]), false)
}

func TestZoneListsKeepToTheirScopeAndKind(t *testing.T) {
	r := start(t, azure.Options{PageSize: 1})
	for _, g := range []azure.GroupID{{Subscription: subscription, Name: "second"}, {Subscription: "other", Name: groupName}} {
		r.PutGroup(g, "eastus", nil)
		r.PutZone(azure.ZoneID{Group: g, Name: zoneName}, nil)
	}
	public, private := r.public.NewZonesClient(), r.private.NewPrivateZonesClient()
	equal(t, "public", len(pages(public.NewListPager(nil))), 2)
	equal(t, "public in group", len(pages(public.NewListByResourceGroupPager(groupName, nil))), 1)
	equal(t, "private", *pages(private.NewListPager(nil))[0].Value[0].ID, privateZone.String())
	equal(t, "private in group", len(pages(private.NewListByResourceGroupPager("second", nil))[0].Value), 0)
}

func TestPrivateZoneFailsThroughItsOperation(t *testing.T) {
	r := start(t, azure.Options{})
	client, before := r.private.NewPrivateZonesClient(), valueOf(r.Zone(privateZone))
	refused(t, errorOf(wait(r.putPrivateZone(zoneName, &privateZoneOptions{IfNoneMatch: new("*")}))), http.StatusOK, "PreconditionFailed")
	equal(t, "zone", valueOf(r.Zone(privateZone)), before)

	patched := must(wait(client.BeginUpdate(r.ctx, groupName, zoneName, armprivatedns.PrivateZone{Tags: tags(pairs{"a": "1"})}, nil)))
	equal(t, "tags", patched.Tags, tags(pairs{"a": "1"}))
	equal(t, "id", *patched.ID, "/subscriptions/sub/resourceGroups/group/providers/Microsoft.Network/privateDnsZones/example.com")

	remove := func(etag string) error {
		return errorOf(wait(client.BeginDelete(r.ctx, groupName, zoneName, &armprivatedns.PrivateZonesClientBeginDeleteOptions{IfMatch: &etag})))
	}
	refused(t, remove(before.ETag), http.StatusOK, "PreconditionFailed")
	r.PutLink(privateZone, azure.Link{Name: "link", VNet: vnet})
	refused(t, remove(*patched.Etag), http.StatusConflict, "CannotDeleteResource")
	r.DeleteLink(privateZone, "link")
	equal(t, "errors", []error{remove(*patched.Etag), remove(*patched.Etag)}, []error{nil, nil})
	equal(t, "exists", found(r.Zone(privateZone)), false)
	refused(t, errorOf(r.putLink("link", vnet, nil)), http.StatusNotFound, "ParentResourceNotFound")
	r.expect(204, "", "DELETE", privateZone.String()+"/virtualNetworkLinks/link"+privateVersion, "")
}

func TestOperationEndsUnpolledAndHoldsUpOnlyItsResource(t *testing.T) {
	r := start(t, azure.Options{OperationTime: time.Hour, TokenLifetime: 9 * time.Hour})
	id := azure.ZoneID{Group: group, Name: "new.example", Private: true}
	poller := must(r.putPrivateZone(id.Name, nil))
	resp := must(poller.Poll(r.ctx)) //nolint:bodyclose // the SDK has closed it
	equal(t, "poll", []any{resp.StatusCode, resp.Header.Get("Retry-After-Ms"), r.Requests()[1].Poll}, []any{202, "250", true})
	equal(t, "exists", found(r.Zone(id)), false)

	_, err := r.putPrivateZone("NEW.example", nil)
	refused(t, err, http.StatusConflict, "Conflict")
	mentions(t, err, "Another operation is pending for requested object")
	must(r.putPrivateZone("other.example", nil))
	for _, path := range []string{publicZone.String() + publicVersion, privateZone.String() + privateVersion} {
		r.expect(202, "", "DELETE", path, "")
		r.expect(409, "operation is pending", "DELETE", path, "")
	}
	r.PutLink(privateZone, azure.Link{Name: "late", VNet: vnet})
	r.expect(202, "", "DELETE", privateZone.String()+"/virtualNetworkLinks/late"+privateVersion, "")
	r.expect(409, "operation is pending", "PATCH", privateZone.String()+"/virtualNetworkLinks/late"+privateVersion, "{}")

	r.Advance(time.Hour)
	equal(t, "new, deleted, linked in time", []bool{found(r.Zone(id)), found(r.Zone(publicZone)), found(r.Zone(privateZone))}, []bool{true, false, true})
	equal(t, "name", *must(wait(poller, nil)).Name, id.Name)
}

func TestLinks(t *testing.T) {
	r := start(t, azure.Options{})
	client := r.private.NewVirtualNetworkLinksClient()
	link := must(r.putLink("Link", vnet, &linkOptions{IfNoneMatch: new("*")}))
	equal(t, "links", valueOf(r.Zone(privateZone)).Links, []azure.Link{{Name: "link", VNet: vnet, ETag: *link.Etag}})
	equal(t, "quotes in the ETag", strings.Count(*link.Etag, `"`), 2)

	refused(t, errorOf(r.putLink("link", vnet, &linkOptions{IfNoneMatch: new("*")})), http.StatusOK, "PreconditionFailed")
	refused(t, errorOf(r.putLink("second", strings.ToLower(vnet), nil)), http.StatusOK, "Conflict")
	refused(t, errorOf(r.putLink("link", vnet+"2", nil)), http.StatusOK, "BadRequest")
	refused(t, errorOf(r.putLink("second", "Net", nil)), http.StatusBadRequest, "BadRequest")
	refused(t, errorOf(r.putLink(strings.Repeat("a", 81), vnet+"2", nil)), http.StatusBadRequest, "BadRequest")

	namesake := azure.ZoneID{Group: azure.GroupID{Subscription: "other", Name: "other"}, Name: zoneName, Private: true}
	r.PutGroup(namesake.Group, "eastus", nil)
	r.PutZone(namesake, nil)
	r.PutLink(namesake, azure.Link{Name: "link", VNet: vnet + "2"})
	refused(t, errorOf(r.putLink("second", vnet+"2", nil)), http.StatusOK, "BadRequest")
	r.DeleteGroup(namesake.Group)
	must(r.putLink("second", vnet+"2", nil))

	patched := must(wait(client.BeginUpdate(r.ctx, groupName, zoneName, "link", armprivatedns.VirtualNetworkLink{Tags: tags(pairs{"a": "1"})}, nil)))
	equal(t, "patched", []any{patched.Tags, patched.Properties}, []any{tags(pairs{"a": "1"}), link.Properties})
	remove := func(etag *string) error {
		return errorOf(wait(client.BeginDelete(r.ctx, groupName, zoneName, "LINK", &armprivatedns.VirtualNetworkLinksClientBeginDeleteOptions{IfMatch: etag})))
	}
	refused(t, remove(link.Etag), http.StatusOK, "PreconditionFailed")
	equal(t, "error", remove(patched.Etag), nil)
	refused(t, errorOf(client.Get(r.ctx, groupName, zoneName, "link", nil)), http.StatusNotFound, "ResourceNotFound")
	equal(t, "links", len(pages(client.NewListPager(groupName, zoneName, nil))[0].Value), 1)
}

func TestQuotas(t *testing.T) {
	r := start(t, azure.Options{ZonesPerSubscription: 2, RecordSetsPerZone: 3})
	for range 2 { // to replace needs no room
		must(r.putZone("second.example", nil))
		must(wait(r.putPrivateZone("second.example", nil)))
		must(r.putA("third", nil))
	}
	mentions(t, errorOf(r.putZone("third.example", nil)), "quota of 2 zones")
	mentions(t, errorOf(wait(r.putPrivateZone("third.example", nil))), "quota of 2 zones")
	mentions(t, errorOf(r.putA("fourth", nil)), "quota of 3 record sets")
}

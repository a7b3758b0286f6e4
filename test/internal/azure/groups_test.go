package azure_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/fleetdns/fleetdns/test/internal/azure"
)

type pairs = map[string]string

func TestGroupLifeCycle(t *testing.T) {
	r := start(t, azure.Options{})
	client, id := r.resources.NewResourceGroupsClient(), azure.GroupID{Subscription: subscription, Name: "New"}
	put := func(location string, t pairs) error {
		return errorOf(client.CreateOrUpdate(r.ctx, "New", armresources.ResourceGroup{Location: &location, Tags: tags(t)}, nil))
	}
	refused(t, errorOf(client.Get(r.ctx, "New", nil)), http.StatusNotFound, "ResourceGroupNotFound")
	equal(t, "exists", must(client.CheckExistence(r.ctx, "New", nil)).Success, false)
	refused(t, put("", nil), http.StatusBadRequest, "LocationRequired")

	equal(t, "error", put("West Europe", pairs{"a": "1"}), nil)
	equal(t, "exists", must(client.CheckExistence(r.ctx, "NEW", nil)).Success, true)
	equal(t, "id", *must(client.Get(r.ctx, "new", nil)).ID, id.String())
	equal(t, "groups", len(pages(client.NewListPager(nil))[0].Value), 2)
	refused(t, put("eastus", nil), http.StatusConflict, "InvalidResourceGroupLocation")

	must(client.Update(r.ctx, "New", armresources.ResourceGroupPatchable{}, nil))
	equal(t, "tags after an empty PATCH", valueOf(r.Group(id)).Tags, pairs{"a": "1"})
	must(client.Update(r.ctx, "New", armresources.ResourceGroupPatchable{Tags: tags(pairs{"b": "2"})}, nil))
	equal(t, "after PATCH", valueOf(r.Group(id)), azure.Group{ID: id, Location: "westeurope", Tags: pairs{"b": "2"}})
	equal(t, "error", put("westeurope", nil), nil)
	equal(t, "tags after PUT", valueOf(r.Group(id)).Tags, pairs{})
}

func TestGroupDeletionCascadesWhenItEnds(t *testing.T) {
	r := start(t, azure.Options{OperationTime: time.Hour, TokenLifetime: 9 * time.Hour})
	client := r.resources.NewResourceGroupsClient()
	poller := must(client.BeginDelete(r.ctx, groupName, nil))
	equal(t, "state", *must(client.Get(r.ctx, groupName, nil)).Properties.ProvisioningState, "Deleting")
	refused(t, errorOf(r.putA("www", nil)), http.StatusConflict, "ResourceGroupBeingDeleted")
	r.expect(409, "ResourceGroupBeingDeleted", "PUT", group.String()+resourcesVersion, `{"location":"westeurope"}`)
	r.expect(202, "", "DELETE", group.String()+resourcesVersion, "")
	equal(t, "zones", len(r.Zones()), 2)

	r.Advance(time.Hour)
	equal(t, "groups and zones", len(r.Groups())+len(r.Zones()), 0)
	must(wait(poller, nil))
	refused(t, r.getZone(), http.StatusNotFound, "ResourceGroupNotFound")
	refused(t, errorOf(client.BeginDelete(r.ctx, groupName, nil)), http.StatusNotFound, "ResourceGroupNotFound")
}

func TestGroupListsItsTopLevelResources(t *testing.T) {
	r := start(t, azure.Options{PageSize: 3})
	r.PutPublicIP(group, "ip", "")
	r.PutResource(group, "Microsoft.Compute/disks", "disk")
	r.PutLink(privateZone, azure.Link{Name: "link", VNet: vnet})
	var ids []string
	for _, page := range pages(r.resources.NewClient().NewListByResourceGroupPager(groupName, nil)) {
		for _, resource := range page.Value {
			ids = append(ids, *resource.ID)
		}
	}
	want := []string{
		group.String() + "/providers/Microsoft.Compute/disks/disk", publicZone.String(), privateZone.String(),
		group.String() + "/providers/Microsoft.Network/publicIPAddresses/ip",
	}
	equal(t, "listed", ids, want)
	equal(t, "Resources", valueOf(r.Group(group)).Resources, want)
}

func TestTagOperations(t *testing.T) {
	r := start(t, azure.Options{})
	for operation, want := range map[armresources.TagsPatchOperation]pairs{
		"Merge":   {"A": "1", "b": "new", "c": "", "d": "4"},
		"Replace": {"A": "1", "b": "new", "c": ""},
		"Delete":  {"b": "2", "d": "4"},
	} {
		r.PutGroup(group, "westeurope", pairs{"a": "1", "b": "2", "c": "3", "d": "4"})
		result := must(wait(r.resources.NewTagsClient().BeginUpdateAtScope(r.ctx, group.String(), armresources.TagsPatchResource{
			Operation: &operation, Properties: &armresources.Tags{Tags: tags(pairs{"A": "1", "b": "new", "c": ""})},
		}, nil)))
		equal(t, "reply to "+string(operation), result.Properties.Tags, tags(want))
		equal(t, "after "+string(operation), valueOf(r.Group(group)).Tags, want)
	}
}

// repeated joins n copies of format, each with its own number.
func repeated(format string, n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func TestTagRules(t *testing.T) {
	r := start(t, azure.Options{})
	value := func(n int) string { return `"k":"` + strings.Repeat("é", n) + `"` }
	for _, c := range []struct{ tags, onGroup, onZone string }{
		{repeated(`"k%d":""`, 15), "", ""},
		{repeated(`"k%d":""`, 16), "", "TooManyTags"},
		{repeated(`"k%d":""`, 50), "", "TooManyTags"},
		{repeated(`"k%d":""`, 51), "TooManyTags", "TooManyTags"},
		{value(256), "", ""},
		{value(257), "InvalidTagValueLength", "InvalidTagValueLength"},
		{`"sigs.k8s.io_cluster-api-provider-azure_role":"a/b c"`, "", ""},
		{`"a b":""`, "", "InvalidTagNameCharacters"},
		{`"1a":""`, "", "InvalidTagNameCharacters"},
		{`"a/b":""`, "InvalidTagNameCharacters", "InvalidTagNameCharacters"},
		{`"a":"","A":""`, "DuplicateTagKey", "DuplicateTagKey"},
	} {
		for path, code := range map[string]string{group.String() + resourcesVersion: c.onGroup, publicZone.String() + publicVersion: c.onZone} {
			status := http.StatusOK
			if code != "" {
				status = http.StatusBadRequest
			}
			r.expect(status, code, "PATCH", path, `{"tags":{`+c.tags+`}}`)
		}
	}
}

func TestPublicIP(t *testing.T) {
	r := start(t, azure.Options{})
	get := func() (properties map[string]any, err error) {
		resp, err := r.resources.NewClient().GetByID(r.ctx, group.String()+"/providers/Microsoft.Network/publicIPAddresses/IP", "2025-05-01", nil)
		properties, _ = resp.Properties.(map[string]any)
		return properties, err
	}
	for address, want := range map[string]any{"": nil, "192.0.2.1": "192.0.2.1"} {
		r.PutPublicIP(group, "ip", address)
		equal(t, "address", must(get())["ipAddress"], want)
	}
	r.DeleteResource(group, "Microsoft.Network/publicIPAddresses", "ip")
	refused(t, errorOf(get()), http.StatusNotFound, "ResourceNotFound")
}

func TestGatewayChecks(t *testing.T) {
	r := start(t, azure.Options{})
	zone := publicZone.String()
	r.expect(200, `"name":"example.com"`, "GET", strings.ToUpper(zone)+publicVersion, "")
	r.expect(400, "MissingApiVersionParameter", "GET", zone, "")
	r.expect(400, "InvalidApiVersionParameter", "GET", zone+privateVersion, "")
	r.expect(400, "InvalidResourceType", "GET", zone+"/A/a%2Fb"+publicVersion, "")
	r.expect(405, "MethodNotAllowed", "PUT", zone+"/A/"+publicVersion, "{}")
	r.expect(415, "UnsupportedMediaType", "PUT", zone+publicVersion, "{}", "Content-Type", "text/plain")
	r.expect(400, "InvalidRequestContent", "PUT", zone+publicVersion, `{"Location":"global"}`)
	r.expect(400, "InvalidRequestContent", "PUT", zone+publicVersion, `{`)
	r.expect(400, "LocationNotAvailable", "PUT", zone+publicVersion, `{"location":"eastus"}`)
	r.expect(400, "ZoneType", "PUT", zone+publicVersion, `{"location":"global","properties":{"ZoneType":"Public"}}`)
	r.expect(400, "InvalidResourceGroup", "PUT", group.String()+"."+resourcesVersion, `{"location":"eastus"}`)
}

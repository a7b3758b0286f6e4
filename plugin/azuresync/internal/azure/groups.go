package azure

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/resources/armresources/v3"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

// publicIPVersion is old enough for every cloud to serve.
const publicIPVersion = "2023-09-01"

// largestPage is what ARM allows for a listing of groups.
var largestPage = new(int32(1000))

func (c *sdkClient) Group(ctx context.Context, id plan.GroupID) (plan.Group, error) {
	found, err := c.resources.NewResourceGroupsClient().Get(counted(ctx, "resourceGroups.Get", id.String(), noLimit), id.Name, nil)
	return plan.Group{ID: id, Location: text(found.Location), Labels: labelsOf(found.Tags)}, failure("reading resource group "+id.Name, err)
}

func (c *sdkClient) GroupNames(ctx context.Context) ([]string, error) {
	names, err := collect(counted(ctx, "resourceGroups.NewListPager", c.subscription, noLimit), c.resources.NewResourceGroupsClient().NewListPager(&armresources.ResourceGroupsClientListOptions{Top: largestPage}),
		func(page armresources.ResourceGroupsClientListResponse) []string {
			return each(page.Value, func(g *armresources.ResourceGroup) string { return text(g.Name) })
		})
	return names, failure("listing resource groups", err)
}

func (c *sdkClient) Resources(ctx context.Context, id plan.GroupID) ([]string, error) {
	ids, err := collect(counted(ctx, "resources.NewListByResourceGroupPager", id.String(), noLimit), c.resources.NewClient().NewListByResourceGroupPager(id.Name, nil),
		func(page armresources.ClientListByResourceGroupResponse) []string {
			return each(page.Value, func(r *armresources.GenericResourceExpanded) string { return text(r.ID) })
		})
	return ids, failure("listing resource group "+id.Name, err)
}

// createGroup cannot be conditional, and would replace the tags of a group that exists.
func (c *sdkClient) createGroup(ctx context.Context, group plan.Group) error {
	_, err := c.resources.NewResourceGroupsClient().CreateOrUpdate(counted(ctx, "resourceGroups.CreateOrUpdate", group.ID.String(), noLimit), group.ID.Name,
		armresources.ResourceGroup{Location: &group.Location, Tags: tagsOf(group.Labels)}, nil)
	return err
}

// changeTags has Azure do the merge. A write to the group itself would undo anyone's change since the read.
func (c *sdkClient) changeTags(ctx context.Context, change plan.TagChange) error {
	how := armresources.TagsPatchOperationMerge
	if change.Remove {
		how = armresources.TagsPatchOperationDelete
	}
	poller, err := c.resources.NewTagsClient().BeginUpdateAtScope(counted(ctx, "tags.BeginUpdateAtScope", change.Group.String(), noLimit), strings.TrimPrefix(change.Group.String(), "/"),
		armresources.TagsPatchResource{Operation: &how, Properties: &armresources.Tags{Tags: tagsOf(change.Tags)}}, nil)
	return await(ctx, change.Group, poller, err)
}

// PublicIP is one request, for which the SDK's network module is too large to import.
func (c *sdkClient) PublicIP(ctx context.Context, group plan.GroupID, name string) (netip.Addr, error) {
	var body struct{ Properties struct{ IPAddress string } }
	err := c.get(counted(ctx, "publicIPAddresses.Get", group.String(), noLimit), group.String()+"/providers/Microsoft.Network/publicIPAddresses/"+url.PathEscape(name), publicIPVersion, &body)
	addr, _ := netip.ParseAddr(body.Properties.IPAddress)
	return addr, failure("reading public IP "+name+" in "+group.Name, err)
}

func (c *sdkClient) get(ctx context.Context, path, version string, body any) error {
	request, err := runtime.NewRequest(ctx, http.MethodGet, runtime.JoinPaths(c.arm.Endpoint(), path)+"?api-version="+version)
	if err != nil {
		return err
	}
	response, err := c.arm.Pipeline().Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return runtime.NewResponseError(response)
	}
	return runtime.UnmarshalAsJSON(response, body)
}

const (
	locksPath    = "/providers/Microsoft.Authorization/locks"
	locksVersion = "2016-09-01"
)

// lockedScope finds the first locked scope in Azure's message, which does not say what the lock is called.
var lockedScope = regexp.MustCompile(`are locked: '(/subscriptions/[-\pL\pN_().*@/]+)`)

// describeLock names the locks behind a refusal. If they cannot be read, it says where they are.
func (c *sdkClient) describeLock(ctx context.Context, err error) (description string, found bool) {
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return "", false
	}
	match := lockedScope.FindStringSubmatch(messageOf(refusal.RawResponse))
	if match == nil {
		return "", false
	}
	scope := match[1]

	var list struct {
		Value []struct {
			ID, Name   string
			Properties struct{ Level string }
		}
	}
	_ = c.get(counted(ctx, "managementLocks.NewListByScopePager", scope, noLimit), scope+locksPath, locksVersion, &list) // without it, the scope must do
	var names []string
	for _, lock := range list.Value {
		// The list also has the locks above and below the scope.
		if strings.EqualFold(lock.ID, scope+locksPath+"/"+lock.Name) {
			names = append(names, fmt.Sprintf("%q (%s)", lock.Name, lock.Properties.Level))
		}
	}
	if len(names) == 0 {
		return "a lock on " + scope, true
	}
	slices.Sort(names)
	return "the lock " + errtext.Stable(strings.Join(names, " and ")) + " on " + scope, true
}

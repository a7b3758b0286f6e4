package azure

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

var groupName = regexp.MustCompile(`^[-\pL\d_.()]{0,89}[-\pL\d_()]$`)

var tagFilter = regexp.MustCompile(`^tagName eq '([^']+)'$`)

type groupBody struct {
	envelope
	Location   string            `json:"location"`
	Tags       map[string]string `json:"tags"`
	Properties struct {
		ProvisioningState string `json:"provisioningState"`
	} `json:"properties"`
}

func (c *Cloud) renderGroup(g *group) object {
	state := "Succeeded"
	if c.runningOn(g.id.String()) != nil {
		state = "Deleting"
	}
	return withTags(object{
		"id": g.id.String(), "name": g.id.Name, "type": "Microsoft.Resources/resourceGroups",
		"location": g.location, "properties": object{"provisioningState": state},
	}, g.tags)
}

func (c *Cloud) getGroup(r *call) reply { return jsonReply(http.StatusOK, c.renderGroup(r.group)) }

func (*Cloud) headGroup(*call) reply { return emptyReply(http.StatusNoContent) }

func (c *Cloud) listGroups(r *call) reply {
	groups := map[string]*group{}
	filter := tagFilter.FindStringSubmatch(r.Query.Get("$filter"))
	r.filtered = filter != nil
	for key, g := range c.groups {
		matches := !r.filtered || containsFold(slices.Collect(maps.Keys(g.tags)), filter[1])
		if matches && key.Subscription == r.zoneID.Group.key().Subscription {
			groups[key.Name] = g
		}
	}
	return page(c, r, groups, c.renderGroup)
}

// putGroup replaces the tags of a group that exists. A group has no ETag, so no header can prevent that.
func (c *Cloud) putGroup(r *call) reply {
	var body groupBody
	id := r.zoneID.Group
	if p := cmp.Or(r.decode(&body), c.checkNotDeleting(id), c.applyPolicies(r, &body.Tags)); p != nil {
		return p.reply()
	}
	location, old := strings.ToLower(strings.ReplaceAll(body.Location, " ", "")), c.group(id)
	if p := checkGroup(id, location, body.Tags); p != nil {
		return p.reply()
	}
	if old != nil && old.location != location {
		return gatewayError(http.StatusConflict, "InvalidResourceGroupLocation",
			"Invalid resource group location '%s'. The group already exists in location '%s'.", location, old.location).reply()
	}
	return jsonReply(putStatus(old != nil), c.renderGroup(c.setGroup(id, location, body.Tags)))
}

func checkGroup(id GroupID, location string, tags map[string]string) *problem {
	switch {
	case !groupName.MatchString(id.Name):
		return gatewayError(http.StatusBadRequest, "InvalidResourceGroup", "The resource group name '%s' is not valid.", id.Name)
	case location == "":
		return locationRequired()
	default:
		return checkTags(tags)
	}
}

func locationRequired() *problem {
	return gatewayError(http.StatusBadRequest, "LocationRequired", "The location property is required.")
}

// patchGroup replaces the whole set of tags, if one is given.
func (c *Cloud) patchGroup(r *call) reply {
	var body groupBody
	if p := r.decode(&body); p != nil {
		return p.reply()
	}
	if p := cmp.Or(c.applyPolicies(r, &body.Tags), checkTags(body.Tags)); p != nil {
		return p.reply()
	}
	if body.Tags != nil {
		r.group.tags = body.Tags
	}
	return c.getGroup(r)
}

// deleteGroup takes with it all that the group holds when the operation ends.
func (c *Cloud) deleteGroup(r *call) reply {
	g := r.group
	if op := c.runningOn(g.id.String()); op != nil {
		return c.inProgress(op, emptyReply(http.StatusAccepted))
	}
	return c.begin(r, "DeleteResourceGroup", g.id.String(), func() *problem {
		if c.group(g.id) == g {
			delete(c.groups, g.id.key())
		}
		return nil
	})
}

func (c *Cloud) checkNotDeleting(id GroupID) *problem {
	if c.runningOn(id.String()) == nil {
		return nil
	}
	return gatewayError(http.StatusConflict, "ResourceGroupBeingDeleted", "The resource group '%s' is being deleted.", id.Name)
}

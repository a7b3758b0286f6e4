package azure

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/google/uuid"
)

var (
	linkName = regexp.MustCompile(`^[A-Za-z\d]([\w.-]{0,78}\w)?$`)
	vnetID   = regexp.MustCompile(`(?i)^/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Network/virtualNetworks/[^/]+$`)
)

type linkProperties struct {
	VirtualNetwork struct {
		ID string `json:"id"`
	} `json:"virtualNetwork"`
	RegistrationEnabled *bool  `json:"registrationEnabled"`
	ResolutionPolicy    string `json:"resolutionPolicy"`
	ProvisioningState   string `json:"provisioningState"`
	State               string `json:"virtualNetworkLinkState"`
}

func linkID(zone ZoneID, name string) string {
	return zone.String() + "/virtualNetworkLinks/" + strings.ToLower(name)
}

func (z *zone) link(name string) *link { return z.links[strings.ToLower(name)] }

func (z *zone) renderLink(l *link) object {
	return withTags(object{
		"id": linkID(z.id, l.name), "name": l.name, "type": z.id.resourceType() + "/virtualNetworkLinks",
		"etag": l.etag, "location": "global",
		"properties": object{
			"virtualNetwork": object{"id": l.vnet}, "registrationEnabled": l.registration,
			"resolutionPolicy":  cmp.Or(l.resolutionPolicy, "Default"),
			"provisioningState": "Succeeded", "virtualNetworkLinkState": "Completed",
		},
	}, l.tags)
}

func (r *call) linkNotFound() *problem {
	return resourceNotFound(r.zoneID.resourceType()+"/"+r.zoneID.Name+"/virtualNetworkLinks/"+r.name, r.zoneID.Group)
}

func (r *call) linkPrecondition(l *link) *problem {
	var etag string
	if l != nil {
		etag = l.etag
	}
	return r.precondition("Virtual Network link '"+r.name+"' for the Private DNS zone '"+r.zoneID.Name+"'", etag)
}

func (*Cloud) getLink(r *call) reply {
	l := r.zone.link(r.name)
	if l == nil {
		return r.linkNotFound().reply()
	}
	return resourceReply(http.StatusOK, r.zone.renderLink(l))
}

func (c *Cloud) listLinks(r *call) reply { return page(c, r, r.zone.links, r.zone.renderLink) }

// writeLink serves PUT and PATCH.
func (c *Cloud) writeLink(r *call) reply {
	var body trackedBody[linkProperties]
	if p := cmp.Or(body.read(c, r), c.checkNotPending(linkID(r.zoneID, r.name))); p != nil {
		return p.reply()
	}
	switch put := r.Method == http.MethodPut; {
	case !put && r.zone.link(r.name) == nil:
		return r.linkNotFound().reply()
	case !linkName.MatchString(r.name):
		return badRequest("The link name '%s' is invalid.", r.name).reply()
	case put && !vnetID.MatchString(body.Properties.VirtualNetwork.ID):
		return badRequest("The virtual network id '%s' is invalid.", body.Properties.VirtualNetwork.ID).reply()
	case put && body.Properties.RegistrationEnabled == nil:
		return badRequest("The property registrationEnabled is required.").reply()
	}
	return c.begin(r, "UpsertVirtualNetworkLink", linkID(r.zoneID, r.name), func() *problem { return c.applyLink(r, &body) })
}

func (c *Cloud) applyLink(r *call, body *trackedBody[linkProperties]) *problem {
	z := c.zone(r.zoneID)
	if z == nil {
		return parentNotFound(r.zoneID)
	}
	old, given := z.link(r.name), body.Properties
	if p := r.linkPrecondition(old); p != nil {
		return p
	}
	l := link{name: r.name}
	if r.Method == http.MethodPatch {
		if old == nil {
			return r.linkNotFound()
		}
		l = *old
	}
	l.vnet, l.resolutionPolicy = cmp.Or(given.VirtualNetwork.ID, l.vnet), cmp.Or(given.ResolutionPolicy, l.resolutionPolicy)
	if given.RegistrationEnabled != nil {
		l.registration = *given.RegistrationEnabled
	}
	if body.Tags != nil {
		l.tags = body.Tags
	}
	if old != nil && !strings.EqualFold(old.vnet, l.vnet) {
		return badRequest("The virtual network of the link '%s' cannot be changed.", old.name)
	}
	return c.storeLink(z, l)
}

// storeLink gives l a new ETag and stores it, unless its virtual network already has a zone of this name.
func (c *Cloud) storeLink(z *zone, l link) *problem {
	l.name = strings.ToLower(l.name)
	for _, namesake := range c.zonesWhere(func(id ZoneID) bool { return id.Name == z.id.Name }) {
		for _, other := range namesake.links {
			switch {
			case !strings.EqualFold(other.vnet, l.vnet):
			case namesake != z:
				return badRequest("A virtual network cannot be linked to multiple zones with overlapping namespaces: '%s'.", z.id.Name)
			case other.name != l.name:
				return dnsError(http.StatusConflict, "Conflict",
					"Private zone '%s' is already linked to the virtual network '%s'.", z.id.Name, l.vnet)
			}
		}
	}
	l.etag = `"` + uuid.NewString() + `"`
	z.links[l.name] = &l
	return nil
}

func (c *Cloud) deleteLink(r *call) reply {
	if p := c.checkNotPending(linkID(r.zoneID, r.name)); p != nil {
		return p.reply()
	}
	if r.zone == nil || r.zone.link(r.name) == nil {
		return emptyReply(http.StatusNoContent)
	}
	return c.begin(r, "DeleteVirtualNetworkLink", linkID(r.zoneID, r.name), func() *problem {
		p := r.linkPrecondition(r.zone.link(r.name))
		if p == nil {
			delete(r.zone.links, strings.ToLower(r.name))
		}
		return p
	})
}

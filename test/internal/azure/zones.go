package azure

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const maxZoneLabels = 34

// trackedBody is the body of a write to a zone or link.
type trackedBody[P any] struct {
	envelope
	Location   string            `json:"location"`
	Tags       map[string]string `json:"tags"`
	Properties P                 `json:"properties"`
}

func (b *trackedBody[P]) read(c *Cloud, r *call) *problem {
	switch p := r.decode(b); {
	case p != nil:
		return p
	case b.Location == "" && r.Method == http.MethodPut:
		return locationRequired()
	case b.Location != "" && !strings.EqualFold(b.Location, "global"):
		return gatewayError(http.StatusBadRequest, "LocationNotAvailableForResourceType",
			"The location '%s' is not available. The only one is 'global'.", b.Location)
	default:
		return cmp.Or(c.applyPolicies(r, &b.Tags), checkDNSTags(b.Tags))
	}
}

func (z *zone) describe() object {
	return withTags(object{"id": z.id.String(), "name": z.id.Name, "type": z.id.resourceType(), "location": "global"}, z.tags)
}

func (c *Cloud) renderZone(z *zone) object {
	o := z.describe()
	o["etag"], o["properties"] = z.etag, c.zoneProperties(z)
	if !z.id.Private {
		o["tags"] = orEmpty(z.tags)
	}
	return o
}

func (c *Cloud) zoneProperties(z *zone) object {
	properties := object{"maxNumberOfRecordSets": c.recordSetQuota(z.id.Private), "numberOfRecordSets": len(z.records)}
	if !z.id.Private {
		maps.Copy(properties, object{"zoneType": "Public", "nameServers": z.nameServers, "maxNumberOfRecordsPerRecordSet": nil})
		return properties
	}
	registering := 0
	for _, l := range z.links {
		if l.registration {
			registering++
		}
	}
	maps.Copy(properties, object{
		"internalId":                                     base64.StdEncoding.EncodeToString([]byte(z.id.String())),
		"provisioningState":                              "Succeeded",
		"numberOfVirtualNetworkLinks":                    len(z.links),
		"numberOfVirtualNetworkLinksWithRegistration":    registering,
		"maxNumberOfVirtualNetworkLinks":                 1000,
		"maxNumberOfVirtualNetworkLinksWithRegistration": 100,
	})
	return properties
}

func zoneNotFound(id ZoneID) *problem {
	return resourceNotFound(id.resourceType()+"/"+id.Name, id.Group)
}

func (c *Cloud) getZone(r *call) reply {
	if r.zone == nil {
		return zoneNotFound(r.zoneID).reply()
	}
	return resourceReply(http.StatusOK, c.renderZone(r.zone))
}

// zonesBeside returns the zones of id's kind in its group, or in its subscription if it names no group.
func (c *Cloud) zonesBeside(id ZoneID) map[string]*zone {
	id = id.key()
	return c.zonesWhere(func(other ZoneID) bool {
		return other.Private == id.Private && other.Group == GroupID{id.Group.Subscription, cmp.Or(id.Group.Name, other.Group.Name)}
	})
}

func (c *Cloud) listZones(r *call) reply { return page(c, r, c.zonesBeside(r.zoneID), c.renderZone) }

// writeZone serves PUT and PATCH: at once for a public zone, and through an operation for a private one.
func (c *Cloud) writeZone(r *call) reply {
	if r.Method == http.MethodPatch && r.zone == nil {
		return zoneNotFound(r.zoneID).reply()
	}
	var body trackedBody[object]
	if p := body.read(c, r); p != nil {
		return p.reply()
	}
	known := slices.Collect(maps.Keys(c.zoneProperties(&zone{id: r.zoneID})))
	if p := cmp.Or(checkZoneName(r.zoneID.Name), checkKeys(body.Properties, known...), c.checkNotPending(r.zoneID.String())); p != nil {
		return p.reply()
	}
	if kind := body.Properties["zoneType"]; kind != nil && kind != "Public" {
		return badRequest("The zone type '%v' is not supported.", kind).reply()
	}
	if r.zoneID.Private {
		return c.begin(r, "UpsertPrivateDnsZone", r.zoneID.String(), func() *problem { return c.applyZone(r, body.Tags) })
	}
	if p := c.applyZone(r, body.Tags); p != nil {
		return p.reply()
	}
	return resourceReply(putStatus(r.zone != nil), c.renderZone(c.zone(r.zoneID)))
}

func (c *Cloud) applyZone(r *call, tags map[string]string) *problem {
	id := r.zoneID
	g, old := c.group(id.Group), c.zone(id)
	if g == nil {
		return groupNotFound(id.Group)
	}
	if p := r.zonePrecondition(old); p != nil {
		return p
	}
	subscription := ZoneID{Group: GroupID{Subscription: id.Group.Subscription}, Private: id.Private}
	switch quota := c.zoneQuota(id.Private); {
	case old == nil && r.Method == http.MethodPatch:
		return zoneNotFound(id)
	case old == nil && len(c.zonesBeside(subscription)) >= quota:
		return badRequest("The subscription has reached its quota of %d zones.", quota)
	case r.Method == http.MethodPatch && tags == nil:
		tags = old.tags
	}
	c.setZone(g, id, tags)
	return nil
}

func (r *call) zonePrecondition(z *zone) *problem {
	var etag string
	if z != nil {
		etag = z.etag
	}
	return r.precondition("Zone "+r.zoneID.Name, etag)
}

func checkZoneName(name string) *problem {
	if labels := strings.Count(name, ".") + 1; labels < 2 || labels > maxZoneLabels || !isDomainName(name) {
		return badRequest("The zone name '%s' is invalid.", name)
	}
	return nil
}

func (c *Cloud) deletePublicZone(r *call) reply {
	if r.zone == nil {
		return emptyReply(http.StatusNoContent)
	}
	if p := cmp.Or(c.checkNotPending(r.zoneID.String()), r.zonePrecondition(r.zone)); p != nil {
		return p.reply()
	}
	return c.begin(r, "DeleteZone", r.zoneID.String(), func() *problem {
		r.removeZone()
		return nil
	})
}

func (c *Cloud) deletePrivateZone(r *call) reply {
	if p := c.checkNotPending(r.zoneID.String()); p != nil {
		return p.reply()
	}
	if r.zone == nil {
		return emptyReply(http.StatusNoContent)
	}
	if p := r.zone.checkNoLinks(); p != nil {
		return p.reply()
	}
	return c.begin(r, "DeletePrivateDnsZone", r.zoneID.String(), func() *problem {
		p := cmp.Or(r.zonePrecondition(r.zone), r.zone.checkNoLinks())
		if p == nil {
			r.removeZone()
		}
		return p
	})
}

// removeZone removes the zone that r found, and spares one that has taken its place since.
func (r *call) removeZone() {
	if r.group.zones[r.zoneID.key()] == r.zone {
		delete(r.group.zones, r.zoneID.key())
	}
}

func (z *zone) checkNoLinks() *problem {
	if len(z.links) == 0 {
		return nil
	}
	return gatewayError(http.StatusConflict, "CannotDeleteResource",
		"Cannot delete resource while nested resources exist: %s.", strings.Join(slices.Sorted(maps.Keys(z.links)), ", "))
}

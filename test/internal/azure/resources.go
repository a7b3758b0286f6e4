package azure

import (
	"maps"
	"net/http"
	"strings"
)

const publicIPType = "Microsoft.Network/publicIPAddresses"

// contents describes each top-level resource in g, by its resourceKey.
func (g *group) contents() map[string]object {
	all := map[string]object{}
	for key, res := range g.resources {
		all[key] = g.describe(res)
	}
	for _, z := range g.zones {
		all[resourceKey(z.id.resourceType(), z.id.Name)] = z.describe()
	}
	return all
}

func (g *group) describe(res *resource) object {
	id := g.id.String() + "/providers/" + res.typ + "/" + res.name
	return object{"id": id, "name": res.name, "type": res.typ, "location": g.location}
}

func (c *Cloud) listResources(r *call) reply {
	listed := r.group.contents()
	for key, res := range r.group.resources {
		if res.hidden || c.now().Before(res.listedFrom) {
			delete(listed, key)
		}
	}
	return page(c, r, listed, func(o object) object { return o })
}

func (g *group) renderPublicIP(ip *resource) object {
	properties := object{
		"provisioningState": "Succeeded", "resourceGuid": ip.guid, "idleTimeoutInMinutes": 4, "ipTags": []any{},
		"publicIPAddressVersion": "IPv4", "publicIPAllocationMethod": "Dynamic",
	}
	sku := "Basic" // the only one that can lack an address
	if ip.address != "" {
		sku, properties["ipAddress"], properties["publicIPAllocationMethod"] = "Standard", ip.address, "Static"
	}
	if strings.Contains(ip.address, ":") {
		properties["publicIPAddressVersion"] = "IPv6"
	}
	o := g.describe(ip)
	o["etag"], o["properties"], o["sku"] = `W/"`+ip.guid+`"`, properties, object{"name": sku, "tier": "Regional"}
	return o
}

func (*Cloud) getPublicIP(r *call) reply {
	ip := r.group.resources[resourceKey(publicIPType, r.name)]
	if ip == nil {
		return resourceNotFound(publicIPType+"/"+r.name, r.zoneID.Group).reply()
	}
	return resourceReply(http.StatusOK, r.group.renderPublicIP(ip))
}

func (c *Cloud) listPublicIPs(r *call) reply {
	ips := maps.Clone(r.group.resources)
	maps.DeleteFunc(ips, func(_ string, res *resource) bool { return !strings.EqualFold(res.typ, publicIPType) })
	return page(c, r, ips, r.group.renderPublicIP)
}

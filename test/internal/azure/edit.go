package azure

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/google/uuid"
)

// The methods in this file change the Cloud as somebody else would: with no token, throttling or quota, at once, and
// with no trace in Requests. They panic if a parent is missing or if Azure could not hold the result. To delete what
// is not there does nothing.

// PutGroup creates a resource group, or replaces its location and tags.
func (c *Cloud) PutGroup(id GroupID, location string, tags map[string]string) {
	defer c.lock()()
	forbid(checkGroup(id, location, tags))
	c.setGroup(id, location, maps.Clone(tags))
}

// DeleteGroup deletes a resource group and all in it.
func (c *Cloud) DeleteGroup(id GroupID) {
	defer c.lock()()
	delete(c.groups, id.key())
}

// PutZone creates a zone, or replaces its tags.
func (c *Cloud) PutZone(id ZoneID, tags map[string]string) {
	defer c.lock()()
	forbid(cmp.Or(checkZoneName(id.Name), checkDNSTags(tags)))
	c.setZone(c.mustGroup(id.Group), id, maps.Clone(tags))
}

// DeleteZone deletes a zone with its records and links.
func (c *Cloud) DeleteZone(id ZoneID) {
	defer c.lock()()
	delete(c.mustGroup(id.Group).zones, id.key())
}

// MoveZone moves a zone to another resource group. It keeps its name servers, and its old id gives 404.
func (c *Cloud) MoveZone(id ZoneID, to GroupID) ZoneID {
	defer c.lock()()
	z, g := c.mustZone(id), c.mustGroup(to)
	delete(c.mustGroup(id.Group).zones, id.key())
	z.id.Group = g.id
	g.zones[z.id.key()] = z
	return z.id
}

// PutRecord creates or replaces a record set, which gets a new ETag. A TTL of 0 means 300.
func (c *Cloud) PutRecord(zone ZoneID, r Record) {
	defer c.lock()()
	z, typ := c.mustZone(zone), mustType(r.Type, zone)
	set := &recordSet{name: r.Name, typ: typ, ttl: cmp.Or(r.TTL, 300), records: typ.parse(r.Values...), metadata: maps.Clone(r.Metadata)}
	forbid(cmp.Or(z.checkName(r.Name), z.check(set), z.checkCNAME(set)))
	z.store(set)
}

// DeleteRecord deletes a record set.
func (c *Cloud) DeleteRecord(zone ZoneID, name, typ string) {
	defer c.lock()()
	forbid(checkDeletable(name, mustType(typ, zone)))
	delete(c.mustZone(zone).records, recordKey(name, typ))
}

// PutLink creates or replaces a link of a private zone, which gets a new ETag.
func (c *Cloud) PutLink(zone ZoneID, l Link) {
	defer c.lock()()
	if !zone.Private || !linkName.MatchString(l.Name) || !vnetID.MatchString(l.VNet) {
		panic(fmt.Sprintf("azure: %s cannot have a link %q to %q", zone, l.Name, l.VNet))
	}
	forbid(checkDNSTags(l.Tags))
	forbid(c.storeLink(c.mustZone(zone), link{name: l.Name, vnet: l.VNet, tags: maps.Clone(l.Tags)}))
}

// DeleteLink deletes a link.
func (c *Cloud) DeleteLink(zone ZoneID, name string) {
	defer c.lock()()
	delete(c.mustZone(zone).links, strings.ToLower(name))
}

// PutPublicIP creates or replaces a public IP, whose address may be empty.
func (c *Cloud) PutPublicIP(group GroupID, name, address string) {
	c.putResource(group, resource{typ: publicIPType, name: name, address: address})
}

// PutResource adds a resource of any other type, such as Microsoft.Compute/disks, so that a group is not empty.
func (c *Cloud) PutResource(group GroupID, typ, name string) {
	c.putResource(group, resource{typ: typ, name: name})
}

// PutHiddenResource is PutResource for one that no principal may read. Azure leaves it out of every listing.
func (c *Cloud) PutHiddenResource(group GroupID, typ, name string) {
	c.putResource(group, resource{typ: typ, name: name, hidden: true})
}

// DeleteResource deletes what PutResource added, or with the type Microsoft.Network/publicIPAddresses a public IP.
func (c *Cloud) DeleteResource(group GroupID, typ, name string) {
	defer c.lock()()
	delete(c.mustGroup(group).resources, resourceKey(typ, name))
}

func (c *Cloud) putResource(group GroupID, res resource) {
	defer c.lock()()
	res.guid, res.listedFrom = uuid.NewString(), c.now().Add(c.options.ListingLag)
	c.mustGroup(group).resources[resourceKey(res.typ, res.name)] = &res
}

func (c *Cloud) mustGroup(id GroupID) *group {
	g := c.group(id)
	if g == nil {
		forbid(groupNotFound(id))
	}
	return g
}

func (c *Cloud) mustZone(id ZoneID) *zone {
	z := c.zone(id)
	if z == nil {
		forbid(zoneNotFound(id))
	}
	return z
}

func mustType(name string, zone ZoneID) *recordType {
	typ := findType(name, zone.Private)
	if typ == nil {
		panic(fmt.Sprintf("azure: %s cannot have records of type %q", zone, name))
	}
	return typ
}

func forbid(p *problem) {
	if p != nil {
		panic("azure: " + p.message)
	}
}

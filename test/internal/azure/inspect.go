package azure

import (
	"maps"
	"slices"
	"strings"
)

// Record is a copy of a record set.
type Record struct {
	Name, Type string // Name is relative: "@", "*", "api"
	TTL        int64
	Values     []string // as in a zone file, but TXT adds no quotes
	Metadata   map[string]string
	ETag       string
}

// Link is a copy of a private zone's link to a virtual network.
type Link struct {
	Name, VNet string // VNet is an ARM id
	Tags       map[string]string
	ETag       string
}

// Zone is a copy of a zone.
type Zone struct {
	ID          ZoneID
	Tags        map[string]string
	NameServers []string
	Records     []Record // by name and type, starting with the apex and its NS and SOA
	Links       []Link   // by name
	ETag        string
}

// Group is a copy of a resource group.
type Group struct {
	ID        GroupID
	Location  string
	Tags      map[string]string
	Resources []string // the ARM ids of its top-level resources, zones included
}

// Group returns a resource group, if it exists.
func (c *Cloud) Group(id GroupID) (Group, bool) {
	defer c.lock()()
	if g := c.group(id); g != nil {
		return g.export(), true
	}
	return Group{}, false
}

// Groups returns all resource groups, sorted by ARM id.
func (c *Cloud) Groups() []Group {
	defer c.lock()()
	return c.exportGroups()
}

// Zone returns a zone, if it exists.
func (c *Cloud) Zone(id ZoneID) (Zone, bool) {
	defer c.lock()()
	if z := c.zone(id); z != nil {
		return z.export(), true
	}
	return Zone{}, false
}

// Zones returns all zones, sorted by ARM id.
func (c *Cloud) Zones() []Zone {
	defer c.lock()()
	return c.exportZones()
}

// Record returns a record set, if it and its zone exist.
func (c *Cloud) Record(zone ZoneID, name, typ string) (Record, bool) {
	defer c.lock()()
	if z := c.zone(zone); z != nil {
		if set := z.records[recordKey(name, typ)]; set != nil {
			return set.export(), true
		}
	}
	return Record{}, false
}

func (c *Cloud) exportGroups() []Group {
	byID := map[string]*group{}
	for _, g := range c.groups {
		byID[strings.ToLower(g.id.String())] = g
	}
	return inOrder(byID, (*group).export)
}

func (c *Cloud) exportZones() []Zone {
	return inOrder(c.zonesWhere(func(ZoneID) bool { return true }), (*zone).export)
}

func (g *group) export() Group {
	ids := inOrder(g.contents(), func(o object) string { return o["id"].(string) })
	return Group{g.id, g.location, maps.Clone(g.tags), ids}
}

func (z *zone) export() Zone {
	return Zone{
		ID: z.id, Tags: maps.Clone(z.tags), NameServers: slices.Clone(z.nameServers), ETag: z.etag,
		Records: inOrder(z.records, (*recordSet).export),
		Links:   inOrder(z.links, func(l *link) Link { return Link{l.name, l.vnet, maps.Clone(l.tags), l.etag} }),
	}
}

func (set *recordSet) export() Record {
	r := Record{Name: set.name, Type: set.typ.name, TTL: set.ttl, Metadata: maps.Clone(set.metadata), ETag: set.etag}
	for _, record := range set.records {
		r.Values = append(r.Values, set.typ.format(record))
	}
	return r
}

// inOrder converts the values of m, in the order of their keys.
func inOrder[V, T any](m map[string]V, convert func(V) T) []T {
	var list []T
	for _, key := range slices.Sorted(maps.Keys(m)) {
		list = append(list, convert(m[key]))
	}
	return list
}

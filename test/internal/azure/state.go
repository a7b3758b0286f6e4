package azure

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
)

// GroupID names a resource group. As everywhere in Azure, case does not matter.
type GroupID struct{ Subscription, Name string }

// String gives the ARM id.
func (id GroupID) String() string {
	return "/subscriptions/" + id.Subscription + "/resourceGroups/" + id.Name
}

func (id GroupID) key() GroupID {
	return GroupID{strings.ToLower(id.Subscription), strings.ToLower(id.Name)}
}

// ZoneID names a public or private zone.
type ZoneID struct {
	Group   GroupID
	Name    string
	Private bool
}

// String gives the ARM id as Azure spells it, which for a private zone has the group in lower case.
func (id ZoneID) String() string {
	if id.Private {
		id.Group.Name = strings.ToLower(id.Group.Name)
	}
	return id.Group.String() + "/providers/" + id.resourceType() + "/" + strings.ToLower(id.Name)
}

func (id ZoneID) key() ZoneID { return ZoneID{id.Group.key(), strings.ToLower(id.Name), id.Private} }

func (id ZoneID) resourceType() string {
	if id.Private {
		return "Microsoft.Network/privateDnsZones"
	}
	return "Microsoft.Network/dnszones"
}

type group struct {
	id        GroupID // in the case in which it was created
	location  string
	tags      map[string]string
	zones     map[ZoneID]*zone     // by ZoneID.key
	resources map[string]*resource // all but zones, by resourceKey
}

type zone struct {
	id          ZoneID
	etag        string
	tags        map[string]string
	nameServers []string
	records     map[string]*recordSet // by recordKey
	links       map[string]*link      // by name
}

type recordSet struct {
	name     string
	typ      *recordType
	etag     string
	ttl      int64
	records  []object
	metadata map[string]string
}

type link struct {
	name, vnet       string
	etag             string
	tags             map[string]string
	registration     bool
	resolutionPolicy string
}

type resource struct {
	typ, name  string
	guid       string
	address    string // of a public IP
	listedFrom time.Time
	hidden     bool
}

// recordKey sorts by name, with the apex first, and then by type.
func recordKey(name, typ string) string {
	if name == apex {
		name = ""
	}
	return strings.ToLower(name) + " " + strings.ToUpper(typ)
}

func resourceKey(typ, name string) string { return strings.ToLower(typ + "/" + name) }

func (c *Cloud) group(id GroupID) *group { return c.groups[id.key()] }

func (c *Cloud) zone(id ZoneID) *zone {
	if g := c.group(id.Group); g != nil {
		return g.zones[id.key()]
	}
	return nil
}

// zonesWhere returns zones by their ARM ids, in lower case.
func (c *Cloud) zonesWhere(keep func(key ZoneID) bool) map[string]*zone {
	zones := map[string]*zone{}
	for _, g := range c.groups {
		for key, z := range g.zones {
			if keep(key) {
				zones[strings.ToLower(key.String())] = z
			}
		}
	}
	return zones
}

func (c *Cloud) setGroup(id GroupID, location string, tags map[string]string) *group {
	g := c.group(id)
	if g == nil {
		g = &group{id: id, zones: map[ZoneID]*zone{}, resources: map[string]*resource{}}
		c.groups[id.key()] = g
	}
	g.location, g.tags = location, tags
	return g
}

// setZone makes sure of a zone in g, and gives it tags and a new ETag.
func (c *Cloud) setZone(g *group, id ZoneID, tags map[string]string) {
	z := g.zones[id.key()]
	if z == nil {
		z = c.newZone(ZoneID{g.id, strings.ToLower(id.Name), id.Private})
		g.zones[id.key()] = z
	}
	z.tags, z.etag = tags, uuid.NewString()
}

func (c *Cloud) newZone(id ZoneID) *zone {
	z := &zone{id: id, records: map[string]*recordSet{}, links: map[string]*link{}}
	soa := "azureprivatedns.net azureprivatedns-host.microsoft.com 1 3600 300 2419200 10"
	if !id.Private {
		c.zonesMade++ // no two zones share servers, so a stale delegation always shows
		for i, tld := range []string{"com", "net", "org", "info"} {
			z.nameServers = append(z.nameServers, fmt.Sprintf("ns%d-%02d.azure-dns.%s.", i+1, c.zonesMade, tld))
		}
		z.store(&recordSet{name: apex, typ: typeNS, ttl: 172800, records: typeNS.parse(z.nameServers...)})
		soa = z.nameServers[0] + " azuredns-hostmaster.microsoft.com 1 3600 300 2419200 300"
	}
	typ := findType("SOA", id.Private)
	z.store(&recordSet{name: apex, typ: typ, ttl: 3600, records: typ.parse(soa)})
	return z
}

func (c *Cloud) zoneQuota(private bool) int {
	if private {
		return cmp.Or(c.options.ZonesPerSubscription, 1000)
	}
	return cmp.Or(c.options.ZonesPerSubscription, 250)
}

func (c *Cloud) recordSetQuota(private bool) int {
	if private {
		return cmp.Or(c.options.RecordSetsPerZone, 25_000)
	}
	return cmp.Or(c.options.RecordSetsPerZone, 10_000)
}

package azure

import (
	"net/http"
	"strings"
)

// api is a service behind ARM.
type api struct {
	versions []string
}

var (
	resourcesAPI  = &api{[]string{"2021-04-01", "2025-04-01"}}
	locksAPI      = &api{[]string{"2016-09-01"}}
	publicDNSAPI  = &api{[]string{"2018-05-01"}}
	privateDNSAPI = &api{[]string{"2024-06-01"}}
	networkAPI    = &api{[]string{"2023-09-01", "2023-11-01", "2024-01-01", "2024-05-01", "2024-07-01", "2025-05-01"}}
)

func (a *api) errorShape(status int) shape {
	switch {
	case a == privateDNSAPI && status == http.StatusTooManyRequests:
		return quoted
	case a == privateDNSAPI || a == publicDNSAPI:
		return flat
	default:
		return nested
	}
}

// handler carries out a call, with the lock held.
type handler func(*Cloud, *call) reply

type methods map[string]handler

type route struct {
	pattern string
	api     *api
	methods methods
	limit   limit
}

const (
	subscriptionPath = "subscriptions/{subscription}"
	groupPath        = subscriptionPath + "/resourceGroups/{group}"
	network          = "/providers/Microsoft.Network"
	publicZonePath   = groupPath + network + "/dnsZones/{zone}"
	privateZonePath  = groupPath + network + "/privateDnsZones/{zone}"
)

var (
	zoneList   = methods{"GET": inGroup((*Cloud).listZones)}
	recordList = methods{"GET": inZone((*Cloud).listRecords)}
	recordSets = methods{
		"GET": inZone((*Cloud).getRecord), "DELETE": inZone((*Cloud).deleteRecord),
		"PUT": inZone((*Cloud).writeRecord), "PATCH": inZone((*Cloud).writeRecord),
	}
	lockList   = methods{"GET": (*Cloud).listLocks}
	statusPoll = methods{"GET": (*Cloud).pollStatus}
	resultPoll = methods{"GET": (*Cloud).pollResult}
)

// routes is searched in order. Its limits are those that Azure publishes for DNS, per minute.
var routes = []route{
	{subscriptionPath + "/resourceGroups", resourcesAPI, methods{"GET": (*Cloud).listGroups}, limit{}},
	{groupPath, resourcesAPI, methods{
		"GET": inGroup((*Cloud).getGroup), "HEAD": inGroup((*Cloud).headGroup), "DELETE": inGroup((*Cloud).deleteGroup),
		"PUT": (*Cloud).putGroup, "PATCH": inGroup((*Cloud).patchGroup),
	}, limit{}},
	{groupPath + "/resources", resourcesAPI, methods{"GET": inGroup((*Cloud).listResources)}, limit{}},
	{groupPath + "/providers/Microsoft.Resources/tags/default", resourcesAPI, methods{
		"GET": inGroup((*Cloud).getTags), "PATCH": inGroup((*Cloud).patchTags),
	}, limit{}},
	{subscriptionPath + "/operationresults/{operation}", resourcesAPI, resultPoll, limit{}},

	{subscriptionPath + locksPath, locksAPI, lockList, limit{}},
	{groupPath + locksPath, locksAPI, lockList, limit{}},
	{groupPath + network + "/{kind}/{zone}" + locksPath, locksAPI, lockList, limit{}},
	{groupPath + network + "/{kind}/{zone}/{type}/{name}" + locksPath, locksAPI, lockList, limit{}},

	{groupPath + network + "/publicIPAddresses", networkAPI, methods{"GET": inGroup((*Cloud).listPublicIPs)}, limit{}},
	{groupPath + network + "/publicIPAddresses/{name}", networkAPI, methods{"GET": inGroup((*Cloud).getPublicIP)}, limit{}},

	{subscriptionPath + network + "/dnsZones", publicDNSAPI, methods{"GET": (*Cloud).listZones}, limit{reads: 60}},
	{groupPath + network + "/dnsZones", publicDNSAPI, zoneList, limit{reads: 60}},
	{publicZonePath, publicDNSAPI, methods{
		"GET": inGroup((*Cloud).getZone), "DELETE": inGroup((*Cloud).deletePublicZone),
		"PUT": inGroup((*Cloud).writeZone), "PATCH": inGroup((*Cloud).writeZone),
	}, limit{reads: 1000, writes: 40}},
	{publicZonePath + "/recordsets|all", publicDNSAPI, recordList, limit{reads: 60}},
	{publicZonePath + "/{type}", publicDNSAPI, recordList, limit{reads: 60}},
	{publicZonePath + "/{type}/{name}", publicDNSAPI, recordSets, limit{reads: 2000, writes: 200}},
	{groupPath + network + "/dnsOperationStatuses/{operation}", publicDNSAPI, statusPoll, limit{}},
	{groupPath + network + "/dnsOperationResults/{operation}", publicDNSAPI, resultPoll, limit{}},

	{subscriptionPath + network + "/privateDnsZones", privateDNSAPI, methods{"GET": (*Cloud).listZones}, limit{reads: 60}},
	{groupPath + network + "/privateDnsZones", privateDNSAPI, zoneList, limit{reads: 100}},
	{privateZonePath, privateDNSAPI, methods{
		"GET": inGroup((*Cloud).getZone), "DELETE": inGroup((*Cloud).deletePrivateZone),
		"PUT": inGroup((*Cloud).writeZone), "PATCH": inGroup((*Cloud).writeZone),
	}, limit{reads: 200, writes: 40, writesPerSubscription: true}},
	{privateZonePath + "/virtualNetworkLinks", privateDNSAPI, methods{"GET": inZone((*Cloud).listLinks)}, limit{reads: 20}},
	{privateZonePath + "/virtualNetworkLinks/{name}", privateDNSAPI, methods{
		"GET": inZone((*Cloud).getLink), "DELETE": inGroup((*Cloud).deleteLink),
		"PUT": inZone((*Cloud).writeLink), "PATCH": inZone((*Cloud).writeLink),
	}, limit{reads: 100, writes: 60}},
	{privateZonePath + "/ALL|{type}", privateDNSAPI, recordList, limit{reads: 100}},
	{privateZonePath + "/{type}/{name}", privateDNSAPI, recordSets, limit{reads: 200, writes: 60}},
	{groupPath + network + "/privateDnsOperationStatuses/{operation}", privateDNSAPI, statusPoll, limit{}},
	{groupPath + network + "/privateDnsOperationResults/{operation}", privateDNSAPI, resultPoll, limit{}},
}

// findRoute fills in the route and what the path names. It takes the decoded path, so * and %2A are the same.
func (r *call) findRoute() {
	segments := strings.Split(strings.Trim(r.Path, "/"), "/")
	for i := range routes {
		values, ok := match(routes[i].pattern, segments)
		if !ok {
			continue
		}
		r.route = &routes[i]
		r.zoneID = ZoneID{GroupID{values["{subscription}"], values["{group}"]}, values["{zone}"], r.route.api == privateDNSAPI}
		r.recordType, r.name = strings.ToUpper(values["{type}"]), values["{name}"]
		if id, ok := values["{operation}"]; ok {
			r.name, r.Poll = id, true
		}
		return
	}
}

// match matches without regard to case. A segment of pattern lists words, and perhaps one {variable} after them,
// with | between.
func match(pattern string, segments []string) (values map[string]string, ok bool) {
	parts := strings.Split(pattern, "/")
	if len(parts) != len(segments) {
		return nil, false
	}
	values = map[string]string{}
	for i, part := range parts {
		choices := strings.Split(part, "|")
		last := choices[len(choices)-1]
		switch {
		case containsFold(choices, segments[i]):
		case strings.HasPrefix(last, "{") && segments[i] != "":
			values[last] = segments[i]
		default:
			return nil, false
		}
	}
	return values, true
}

// inGroup runs next only if the resource group exists, and can take the request.
func inGroup(next handler) handler {
	return func(c *Cloud, r *call) reply {
		r.group, r.zone = c.group(r.zoneID.Group), c.zone(r.zoneID)
		if r.group == nil {
			return groupNotFound(r.zoneID.Group).reply()
		}
		if r.IsWrite() && r.Method != http.MethodDelete {
			if p := c.checkNotDeleting(r.zoneID.Group); p != nil {
				return p.reply()
			}
		}
		return next(c, r)
	}
}

// inZone runs next only if the zone exists too.
func inZone(next handler) handler {
	return inGroup(func(c *Cloud, r *call) reply {
		if r.zone == nil {
			return parentNotFound(r.zoneID).reply()
		}
		return next(c, r)
	})
}

func groupNotFound(id GroupID) *problem {
	return gatewayError(http.StatusNotFound, "ResourceGroupNotFound", "Resource group '%s' could not be found.", id.Name)
}

func parentNotFound(id ZoneID) *problem {
	return gatewayError(http.StatusNotFound, "ParentResourceNotFound", "The parent resource '%s' was not found.", id.Name)
}

package answer

import (
	"net/netip"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// Shape is the form of a name, whatever the cluster holds.
type Shape uint8

// The shapes, each with what stands before the zone.
const (
	ShapeInvalid    Shape = iota
	ShapeApex             // nothing
	ShapeTree             // svc or pod
	ShapeVersion          // dns-version
	ShapeNameServer       // ns.dns
	ShapeReverse          // an address, reversed
	ShapeNetwork          // the start of an address, reversed
	ShapeNamespace        // NAMESPACE.svc
	ShapeService          // [_PORT._PROTOCOL.]SERVICE.NAMESPACE.svc
	ShapeEndpoint         // ENDPOINT.[CLUSTER.]SERVICE.NAMESPACE.svc
	ShapeZonal            // TOPOLOGY.pin|prefer._zone.SERVICE.NAMESPACE.svc
)

const (
	treeServices = "svc"
	treePods     = "pod"

	zonalAnchor = "_zone"
	zonalPin    = "pin"
	zonalPrefer = "prefer"

	nameServerPrefix = "ns.dns."
	mailboxPrefix    = "hostmaster."
)

// Name is a query name taken apart. Its parts are in lower case.
type Name struct {
	Zone  *Zone
	Shape Shape

	// Tree is "svc" or "pod". Under pod the shapes are the same, with a dashed address as Service.
	Tree               string
	Namespace, Service string
	Endpoint, Cluster  string
	// Port and Protocol have lost their underscore. Empty matches any.
	Port, Protocol string
	TopologyZone   string
	// Prefix is the addresses that a reverse name stands for.
	Prefix netip.Prefix

	asked  string // the name in the client's letter case, which answers echo
	lower  string
	prefer bool // a zonal name falls back on all endpoints
}

// Parse fills name from the fully qualified qname, and reports whether that is in one of the zones.
func (o *Options) Parse(qname string, name *Name) bool {
	*name = Name{asked: qname, lower: zones.Lower(qname)}
	for i := range o.Zones {
		zone := &o.Zones[i]
		if zones.Contains(zone.Name, name.lower) && (name.Zone == nil || len(zone.Name) > len(name.Zone.Name)) {
			name.Zone = zone
		}
	}
	if name.Zone == nil {
		return false
	}
	name.Shape = name.parse(o.Zonal && !name.Zone.Multicluster)
	return true
}

// Lower returns the whole name in lower case.
func (n *Name) Lower() string { return n.lower }

// zoneAsAsked returns the zone in the client's letter case.
func (n *Name) zoneAsAsked() string { return n.asked[len(n.asked)-len(n.Zone.Name):] }

func (n *Name) serviceKey() index.Key { return index.Key{Namespace: n.Namespace, Name: n.Service} }

func (n *Name) matches(port index.Port) bool {
	return (n.Port == "" || n.Port == port.Name) && (n.Protocol == "" || n.Protocol == port.Protocol)
}

func (n *Name) countMatching(ports []index.Port) (count int) {
	for _, port := range ports {
		if n.matches(port) {
			count++
		}
	}
	return count
}

func (n *Name) parse(zonal bool) Shape {
	reverse := dnsutil.IsReverse(n.lower) > 0
	if reverse {
		n.Prefix = parseReverse(n.lower)
	}
	if n.lower == n.Zone.Name {
		return ShapeApex
	}

	rest := n.lower[:len(n.lower)-len(suffixOf(n.Zone.Name))]
	switch rest {
	case treeServices + ".", treePods + ".":
		return ShapeTree
	case "dns-version.":
		return ShapeVersion
	case nameServerPrefix:
		return ShapeNameServer
	}
	if n.Prefix.IsSingleIP() {
		return ShapeReverse
	} else if n.Prefix.IsValid() {
		return ShapeNetwork
	}

	rest, n.Tree = cutLastLabel(rest)
	if reverse || n.Tree != treeServices && n.Tree != treePods {
		return ShapeInvalid
	}
	if rest, n.Namespace = cutLastLabel(rest); rest == "" {
		return ShapeNamespace
	}
	if rest, n.Service = cutLastLabel(rest); rest == "" {
		return ShapeService
	}
	return n.parseBelowService(rest, zonal)
}

func (n *Name) parseBelowService(rest string, zonal bool) Shape {
	rest, inner := cutLastLabel(rest)
	if rest == "" {
		n.Endpoint = inner
		return ShapeEndpoint
	}

	rest, outer := cutLastLabel(rest)
	switch {
	case rest != "":
		if !zonal || n.Tree != treeServices || inner != zonalAnchor || outer != zonalPin && outer != zonalPrefer {
			return ShapeInvalid
		}
		// A topology zone may itself contain dots.
		n.TopologyZone, n.prefer = strings.TrimSuffix(rest, "."), outer == zonalPrefer
		return ShapeZonal
	case n.Zone.Multicluster && !strings.HasPrefix(inner, "_") && !strings.HasPrefix(outer, "_"):
		n.Endpoint, n.Cluster = outer, inner
		return ShapeEndpoint
	default:
		// Stock takes these two labels with or without their underscores.
		n.Port, n.Protocol = strings.TrimPrefix(outer, "_"), strings.TrimPrefix(inner, "_")
		return ShapeService
	}
}

// cutLastLabel splits "a.b.c." into "a.b." and "c". An escaped dot is part of its label.
func cutLastLabel(name string) (rest, label string) {
	if name == "" {
		return "", ""
	}
	at, _ := dns.PrevLabel(name, 1)
	return name[:at], name[at : len(name)-1]
}

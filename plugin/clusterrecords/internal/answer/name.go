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

const (
	maxLabelLen = 63
	// maxNameLen is the longest name in text form with its final dot (RFC 1035, section 2.3.4).
	maxNameLen = 254
)

// usesName reports whether an endpoint goes by its name, and not by its dashed address.
func (o *Options) usesName(e index.Endpoint) bool {
	return e.IsHostname || o.EndpointPodNames && e.Name != ""
}

// appendLabel appends the label of an endpoint under its Service.
func (o *Options) appendLabel(dst []byte, e index.Endpoint) []byte {
	if o.usesName(e) {
		return append(dst, e.Name...)
	}
	return appendDashed(dst, e.Addr)
}

func (o *Options) label(e index.Endpoint) string {
	return string(o.appendLabel(make([]byte, 0, maxLabelLen), e))
}

// endpointName returns an endpoint's full name below that of its Service,
// or false if that would be too long to send.
func (o *Options) endpointName(e index.Endpoint, slice *index.Slice, service string) (string, bool) {
	name := o.label(e) + "." + clusterPrefix(slice) + service
	return name, len(name) <= maxNameLen
}

func clusterPrefix(slice *index.Slice) string {
	if slice.Cluster == "" {
		return ""
	}
	return slice.Cluster + "."
}

func serviceName(key index.Key, zone string) string {
	return key.Name + "." + key.Namespace + "." + treeServices + "." + suffixOf(zone)
}

func appendDashed(dst []byte, addr netip.Addr) []byte {
	start := len(dst)
	dst = addr.AppendTo(dst)
	for i := start; i < len(dst); i++ {
		if dst[i] == '.' || dst[i] == ':' {
			dst[i] = '-'
		}
	}
	// A host name may not end in a dash (RFC 1123, section 2.1).
	if dst[len(dst)-1] == '-' {
		dst = append(dst, '0')
	}
	return dst
}

// parseDashed reads any spelling of an address that has dashes for its dots or colons.
// It also returns that spelling with the dots or colons put back.
func parseDashed(label string) (addr netip.Addr, text string) {
	// This runs for most search-path misses, which should not pay for a failed parse.
	dashes := 0
	for i := range len(label) {
		switch c := label[i]; {
		case c == '-':
			dashes++
		case (c < '0' || c > '9') && (c < 'a' || c > 'f') && c != ':':
			return netip.Addr{}, ""
		}
	}
	separator := ":"
	if dashes == 3 && !strings.Contains(label, "--") {
		separator = "."
	}
	text = strings.ReplaceAll(label, "-", separator)
	addr, _ = netip.ParseAddr(text)
	return addr.Unmap(), text
}

// parseEndpointLabel is the inverse of appendDashed: only that one spelling gives an address.
func parseEndpointLabel(label string) (netip.Addr, bool) {
	addr, _ := parseDashed(label)
	return addr, addr.IsValid() && string(appendDashed(make([]byte, 0, maxLabelLen), addr)) == label
}

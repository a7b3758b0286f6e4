package answer

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// Node is what the cluster has at a name. The zero Node is a name that does not exist;
// one that exists and has no other field set has no records of its own.
type Node struct {
	exists bool

	// service is set for a name that stands for a Service's cluster IPs or its alias.
	service *index.Service
	// endpoints is set for a name that stands for endpoints. Each run has a matching port.
	endpoints []index.Run
	// pod is set for a pod name, with the number of pods that have the address.
	pod      netip.Addr
	podCount int
	// pointers are the targets of a reverse name.
	pointers []string
}

// Exists reports whether the name has records, at it or below it.
func (n *Node) Exists() bool { return n.exists }

// Endpoints returns how many endpoints the name stands for.
func (n *Node) Endpoints() (count int) {
	for _, run := range n.endpoints {
		count += run.Len()
	}
	return count
}

// Alias returns the target if the name is that of an ExternalName Service.
func (n *Node) Alias() string {
	if n.service == nil {
		return ""
	}
	return n.service.Alias
}

// Find looks a name up.
func (v View) Find(name *Name) Node {
	switch name.Shape {
	case ShapeInvalid:
		return Node{}
	case ShapeTree, ShapeVersion, ShapeNameServer:
		return Node{exists: true}
	case ShapeApex, ShapeReverse:
		// The apex of a /32 zone is an address too.
		pointers := v.pointers(name.Prefix)
		return Node{exists: name.Shape == ShapeApex || len(pointers) > 0, pointers: pointers}
	case ShapeNetwork:
		return Node{exists: v.hasPointersIn(name.Prefix)}
	case ShapeNamespace:
		return Node{exists: v.exposed(name.Namespace) && (name.Tree == treeServices || v.Pods != PodsDisabled)}
	default:
		if name.Tree == treePods {
			return v.findPod(name)
		}
		return v.findInService(name)
	}
}

func (v View) findInService(name *Name) Node {
	table := v.table(name.Zone)
	entry := table.Service(name.serviceKey())
	if entry == nil || !v.exposed(name.Namespace) {
		return Node{}
	}
	if entry.ExternalName {
		if entry.Alias == "" || name.Shape != ShapeService || name.Port != "" || name.Protocol != "" {
			return Node{}
		}
		return Node{exists: true, service: entry.Service}
	}
	if v.IgnoreEmptyService && !entry.Headless && !v.hasEndpoints(table, entry) {
		return Node{}
	}

	var endpoints []index.Run
	switch {
	case name.Shape == ShapeZonal:
		if !entry.Headless {
			return Node{}
		}
		// A drained or unknown topology zone is NODATA, so that no client caches a denial.
		return Node{exists: true, endpoints: v.zonalEndpoints(table, entry, name)}
	case name.Shape == ShapeEndpoint:
		endpoints = v.labelled(table, name.serviceKey(), name.Cluster, name.Endpoint)
	case entry.Headless:
		endpoints = v.allEndpoints(table, entry, name)
	case name.countMatching(entry.Ports) > 0:
		return Node{exists: true, service: entry.Service}
	}
	return Node{exists: len(endpoints) > 0 || v.hasNamesBelow(table, entry, name), endpoints: endpoints}
}

// allEndpoints returns the endpoints of the slices that have a port which name matches.
func (v View) allEndpoints(table *index.Table, entry *index.Entry, name *Name) []index.Run {
	all := v.slicesOf(table, entry)
	runs := make([]index.Run, 0, len(all))
	for _, slice := range all {
		if run := slice.All(); run.Len() > 0 && name.countMatching(slice.Ports) > 0 {
			runs = append(runs, run)
		}
	}
	return runs
}

func (v View) zonalEndpoints(table *index.Table, entry *index.Entry, name *Name) []index.Run {
	var runs []index.Run
	for _, slice := range v.slicesOf(table, entry) {
		if run := slice.InZone(name.TopologyZone); run.Len() > 0 {
			runs = append(runs, run)
		}
	}
	if len(runs) == 0 && name.prefer {
		return v.allEndpoints(table, entry, name)
	}
	return runs
}

// labelled returns the endpoints of a Service that go by the label, one to a run.
func (v View) labelled(table *index.Table, service index.Key, cluster, label string) []index.Run {
	if v.hidesEndpoints(table) {
		return nil
	}
	var runs []index.Run
	keep := func(candidates []index.Run, byName bool) {
		for _, run := range candidates {
			for i := range run.Len() {
				if run.Slice.Cluster == cluster && v.usesName(run.At(i)) == byName {
					runs = append(runs, run.Only(i))
				}
			}
		}
	}
	var scratch [2]index.Run
	keep(table.AppendNamed(scratch[:0], service, label), true)
	if addr, ok := parseEndpointLabel(label); ok {
		keep(table.AppendAt(scratch[:0], service, addr), false)
	}
	return runs
}

// hasNamesBelow reports whether a name under a Service is an empty non-terminal. Those must
// be NODATA, since NXDOMAIN denies everything below as well (RFC 8020, section 2).
func (v View) hasNamesBelow(table *index.Table, entry *index.Entry, name *Name) bool {
	anySlice := func(has func(*index.Slice) bool) bool {
		return slices.ContainsFunc(v.slicesOf(table, entry), func(s *index.Slice) bool { return s.All().Len() > 0 && has(s) })
	}
	zonalNames := v.Zonal && !name.Zone.Multicluster && entry.Headless && v.hasEndpoints(table, entry)
	switch {
	case name.Endpoint == zonalAnchor, strings.HasPrefix(name.lower, zonalPrefer+"."+zonalAnchor+"."):
		return zonalNames
	case strings.HasPrefix(name.lower, zonalPin+"."+zonalAnchor+"."):
		return zonalNames && anySlice((*index.Slice).HasZones)
	case name.Shape == ShapeService:
		// An import with no port has no records of its own, but its endpoints have.
		return name.Port == "" && name.Protocol == "" && v.hasEndpoints(table, entry)
	case name.Cluster != "":
		return false
	}

	protocol, isProtocol := strings.CutPrefix(name.Endpoint, "_")
	if !isProtocol {
		return name.Zone.Multicluster && anySlice(func(s *index.Slice) bool { return s.Cluster == name.Endpoint })
	}
	named := func(port index.Port) bool { return port.Name != "" && port.Protocol == protocol }
	if !entry.Headless {
		return slices.ContainsFunc(entry.Ports, named)
	}
	return anySlice(func(s *index.Slice) bool { return slices.ContainsFunc(s.Ports, named) })
}

// findPod ignores any labels before the address, as stock does.
func (v View) findPod(name *Name) Node {
	if v.Pods == PodsDisabled || !v.exposed(name.Namespace) {
		return Node{}
	}
	addr, text := parseDashed(name.Service)
	if !addr.IsValid() {
		return Node{}
	}
	if v.Pods == PodsInsecure {
		return Node{exists: true, pod: addr, podCount: 1}
	}

	if addr.String() != text {
		return Node{}
	}
	count := 0
	for pod := range v.PodsIn(prefixOf(addr)) {
		if pod.Namespace == name.Namespace {
			count++
		}
	}
	return Node{exists: count > 0, pod: addr, podCount: count}
}

// PodAt returns the pod that has an address, or nil.
func (v View) PodAt(addr netip.Addr) (found *index.Pod) {
	for pod := range v.PodsIn(prefixOf(addr)) {
		// A pod on its way out may still list an address that has been given to a new one.
		if found == nil || found.Terminating && !pod.Terminating {
			found = pod
		}
	}
	return found
}

// Reads returns the stamps of all the index's entries that Find and Reply read for a name, absent ones too.
// It reports false for a reply that rests on more than that.
func (v View) Reads(name *Name, node *Node) (stamps [3]*index.Stamp, known bool) {
	switch name.Shape {
	case ShapeApex, ShapeNameServer, ShapeNetwork:
		return stamps, false
	case ShapeInvalid, ShapeTree, ShapeVersion:
		return stamps, true
	case ShapeReverse:
		return [3]*index.Stamp{v.Stamps.AnyNamespace(), v.Stamps.Addr(name.Prefix.Addr())}, true
	}

	stamps[0] = v.Stamps.Namespace(name.Namespace)
	switch {
	case name.Shape == ShapeNamespace:
	case name.Tree == treePods:
		if addr, _ := parseDashed(name.Service); v.Pods == PodsVerified {
			stamps[1] = v.Stamps.Addr(addr)
		}
	default:
		stamps[1] = v.Stamps.Service(name.serviceKey())
		if isClusterIP := node.service != nil; !isClusterIP || v.IgnoreEmptyService {
			stamps[2] = v.Stamps.Slices(name.serviceKey())
		}
	}
	return stamps, true
}

package answer

import "github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"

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

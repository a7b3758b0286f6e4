// Package slim reduces Kubernetes objects to the parsed facts that the index keeps.
package slim

import (
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	netutils "k8s.io/utils/net"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// Flaw is a value that could not be used. The rest of its object is.
type Flaw struct {
	// Field is a path such as "spec.clusterIPs.0".
	Field, Value, Reason string
	// Tolerable is set if an API server may store such a value, so that it is no typing error.
	Tolerable bool
}

func (f Flaw) String() string { return fmt.Sprintf("%s %q %s", f.Field, f.Value, f.Reason) }

// Object returns what the index keeps of an object of the given kind, or nil if it gives no records.
func Object(kind index.Kind, object meta.Object) (index.Object, []Flaw) {
	var c converter
	slimmed := c.object(kind, object)
	return slimmed, c.flaws
}

// Key returns the key of an object in the index.
func Key(object meta.Object) index.Key {
	return index.Key{Namespace: object.GetNamespace(), Name: object.GetName()}
}

type converter struct {
	flaws []Flaw
}

func (c *converter) object(kind index.Kind, object meta.Object) index.Object {
	switch object := object.(type) {
	case *core.Namespace:
		return &index.Namespace{Key: index.Key{Name: object.Name}}
	case *core.Service:
		return c.service(object)
	case *mcs.ServiceImport:
		return c.serviceImport(object)
	case *discovery.EndpointSlice:
		return c.slice(object, kind == index.ImportSlices)
	case *core.Pod:
		return c.pod(object)
	default:
		return nil
	}
}

func (c *converter) invalid(field, value, reason string) {
	c.flaws = append(c.flaws, Flaw{Field: field, Value: value, Reason: reason})
}

func (c *converter) unusable(field, value, reason string) {
	c.flaws = append(c.flaws, Flaw{Field: field, Value: value, Reason: reason, Tolerable: true})
}

// parseAddr reads an address as Kubernetes does, which allows leading zeros in old objects.
func parseAddr(text string) (netip.Addr, bool) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap(), addr.Zone() == ""
	}
	addr, ok := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return addr.Unmap(), ok
}

const notAnAddress = "is not an IP address"

// addrs parses the list at field or, if that is empty, the older single value at field less its "s".
func (c *converter) addrs(field string, list []string, single string) []netip.Addr {
	fromSingle := len(list) == 0 && single != ""
	if fromSingle {
		list = []string{single}
	}
	addrs := make([]netip.Addr, 0, len(list))
	seen := map[netip.Addr]bool{}
	for i, text := range list {
		switch addr, ok := parseAddr(text); {
		case ok && !seen[addr]:
			seen[addr] = true
			addrs = append(addrs, addr)
		case ok:
		case fromSingle:
			c.invalid(strings.TrimSuffix(field, "s"), text, notAnAddress)
		default:
			c.invalid(fmt.Sprintf("%s.%d", field, i), text, notAnAddress)
		}
	}
	return addrs
}

const (
	maxLabelLen = 63
	maxNameLen  = 253
	notALabel   = "must be at most 63 lower-case letters, digits and dashes"
)

// isLabel reports whether s can stand in a name as it is, with no escapes.
func isLabel(s string) bool {
	return s != "" && len(s) <= maxLabelLen && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
	})
}

func isName(s string) bool {
	for label := range strings.SplitSeq(s, ".") {
		if !isLabel(label) {
			return false
		}
	}
	return len(s) <= maxNameLen
}

func (c *converter) port(list string, i int, name string, protocol core.Protocol, number *int32) index.Port {
	port := index.Port{Name: name, Number: index.NoPort}
	if name != "" && !isLabel(name) {
		c.unusable(fmt.Sprintf("%s.%d.name", list, i), name, notALabel)
		port.Name = ""
	} else if len(name) == maxLabelLen {
		c.unusable(fmt.Sprintf("%s.%d.name", list, i), name, "is too long for an SRV name, which adds an underscore")
		port.Name = ""
	}

	// Constants, so that no port holds a string of its own.
	switch protocol {
	case core.ProtocolTCP, "":
		port.Protocol = "tcp"
	case core.ProtocolUDP:
		port.Protocol = "udp"
	case core.ProtocolSCTP:
		port.Protocol = "sctp"
	default:
		c.invalid(fmt.Sprintf("%s.%d.protocol", list, i), string(protocol), "must be TCP, UDP or SCTP")
		port.Name = ""
	}

	switch {
	case number == nil:
	case *number < 0 || *number > math.MaxUint16:
		c.unusable(fmt.Sprintf("%s.%d.port", list, i), strconv.Itoa(int(*number)), "is not a port number")
	default:
		port.Number = *number
	}
	return port
}

// portless stands in for an empty list of ports: the addresses exist, but no SRV record does.
var portless = []index.Port{{Number: index.NoPort}}

func (c *converter) pod(pod *core.Pod) index.Object {
	switch pod.Status.Phase {
	case core.PodSucceeded, core.PodFailed, core.PodUnknown:
		return nil
	default:
	}
	ips := make([]string, len(pod.Status.PodIPs))
	for i, ip := range pod.Status.PodIPs {
		ips[i] = ip.IP
	}
	addrs := c.addrs("status.podIPs", ips, pod.Status.PodIP)
	if len(addrs) == 0 {
		return nil
	}
	return &index.Pod{Key: Key(pod), Addrs: addrs, Labels: index.NewLabels(pod.Labels), Terminating: pod.DeletionTimestamp != nil}
}

// Selectors are the labels and namespace_labels options. Nil selects everything.
type Selectors struct {
	Objects, Namespaces labels.Selector
}

// For returns the selector that objects of a kind must match to enter the index.
func (s Selectors) For(kind index.Kind) labels.Selector {
	selector := s.Objects
	switch kind {
	case index.Namespaces:
		selector = s.Namespaces
	case index.Imports:
		// An import is made by a controller, which need not copy the Service's labels.
		selector = nil
	default:
	}
	if selector == nil {
		selector = labels.Everything()
	}
	if kind == index.ImportSlices {
		// This cannot fail: the key is a valid constant.
		imported, _ := labels.NewRequirement(mcs.LabelServiceName, selection.Exists, nil)
		selector = selector.Add(*imported)
	}
	return selector
}

// String is equal for equal selectors.
func (s Selectors) String() string {
	return s.For(index.Services).String() + ";" + s.For(index.Namespaces).String()
}

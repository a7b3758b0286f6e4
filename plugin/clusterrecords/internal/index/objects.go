package index

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
	"unique"
)

// Kind is a collection of objects that one source fills.
type Kind uint8

// The kinds. Imports and ImportSlices are the multicluster twins of Services and Slices.
const (
	Namespaces Kind = iota
	Services
	Slices
	Pods
	Imports
	ImportSlices
	kindCount
)

func (k Kind) String() string {
	return [kindCount]string{"namespace", "service", "endpointslice", "pod", "serviceimport", "imported_endpointslice"}[k]
}

// Kinds is a set of Kind.
type Kinds uint8

// AllKinds holds every Kind.
const AllKinds Kinds = 1<<kindCount - 1

// KindsOf returns the set of the given kinds.
func KindsOf(kinds ...Kind) Kinds {
	var set Kinds
	for _, kind := range kinds {
		set |= 1 << kind
	}
	return set
}

// All yields the members of the set.
func (set Kinds) All() iter.Seq[Kind] {
	return func(yield func(Kind) bool) {
		for kind := range kindCount {
			if set&KindsOf(kind) != 0 && !yield(kind) {
				return
			}
		}
	}
}

// Key names an object within its Kind. A Namespace has only a Name.
type Key struct {
	Namespace, Name string
}

// ObjectKey returns k. Objects have the method by embedding their Key.
func (k Key) ObjectKey() Key { return k }

func (k Key) String() string { return strings.TrimPrefix(k.Namespace+"/"+k.Name, "/") }

func (k Key) compare(other Key) int {
	if c := strings.Compare(k.Namespace, other.Namespace); c != 0 {
		return c
	}
	return strings.Compare(k.Name, other.Name)
}

// Object is a *Namespace, *Service, *Slice or *Pod. It never changes once an Index has it.
type Object interface {
	ObjectKey() Key
	equal(Object) bool
}

// Namespace is a namespace that exists.
type Namespace struct{ Key }

func (*Namespace) equal(Object) bool { return true }

// NoPort is the number of a Port that has none. Such a port gives addresses but no SRV record.
const NoPort = -1

// Port is a port of a Service or Slice. Name and Protocol are in lower case.
type Port struct {
	Name, Protocol string
	Number         int32
}

// Service is a Service or a ServiceImport.
type Service struct {
	Key
	ClusterIPs []netip.Addr
	Ports      []Port
	// Alias is the fully qualified target of an ExternalName Service, or empty if that is no DNS name.
	Alias string
	// External holds externalIPs and load balancer addresses and host names, as text.
	External               []string
	Headless, ExternalName bool
}

func (s *Service) equal(object Object) bool {
	other := object.(*Service)
	return s.Alias == other.Alias && s.Headless == other.Headless && s.ExternalName == other.ExternalName &&
		slices.Equal(s.ClusterIPs, other.ClusterIPs) &&
		slices.Equal(s.Ports, other.Ports) &&
		slices.Equal(s.External, other.External)
}

// ExternalAddrs returns those of External that are addresses.
func (s *Service) ExternalAddrs() []netip.Addr {
	var addrs []netip.Addr
	for _, host := range s.External {
		if addr, err := netip.ParseAddr(host); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// Pod is a pod that holds an address.
type Pod struct {
	Key
	Addrs       []netip.Addr
	Labels      Labels
	Terminating bool
}

func (p *Pod) equal(object Object) bool {
	other := object.(*Pod)
	return p.Labels == other.Labels && p.Terminating == other.Terminating && slices.Equal(p.Addrs, other.Addrs)
}

// Labels is a pod's label set. The replicas of a workload share one copy.
type Labels struct {
	pairs unique.Handle[string] // sorted "key=value\n" lines
}

// NewLabels packs a label map.
func NewLabels(labels map[string]string) Labels {
	if len(labels) == 0 {
		return Labels{}
	}
	lines := make([]string, 0, len(labels))
	for key, value := range labels {
		lines = append(lines, key+"="+value)
	}
	slices.Sort(lines)
	return Labels{unique.Make(strings.Join(lines, "\n"))}
}

// All yields each label's key and value.
func (l Labels) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		if l == (Labels{}) {
			return
		}
		for line := range strings.SplitSeq(l.pairs.Value(), "\n") {
			if key, value, _ := strings.Cut(line, "="); !yield(key, value) {
				return
			}
		}
	}
}

// Package answer turns a question and a snapshot of the index into DNS records.
//
// It works in three steps and does no I/O: Options.Parse takes a name apart, View.Find
// decides whether it exists, and View.Reply gives its records of the type asked. Find never
// sees the type, so existence cannot depend on it.
package answer

import (
	"net/netip"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/dnsutil"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// PodMode says which names under pod.<zone> exist.
type PodMode uint8

// The values of the pods option.
const (
	PodsDisabled PodMode = iota
	PodsInsecure
	PodsVerified
)

// Options are the settings that shape answers.
type Options struct {
	// Zones holds at least one forward zone. The first of those is used in PTR targets.
	Zones []Zone
	// Namespaces lists the namespaces to expose. Empty means all.
	Namespaces map[string]struct{}
	// OwnAddrs are this server's addresses, by which it finds its own Service for NS records.
	OwnAddrs []netip.Addr
	// Loaded counts as a change to every zone, since the options shape them too.
	Loaded  index.Time
	Serials *Serials
	TTL     uint32
	Pods    PodMode

	EndpointPodNames   bool
	NoEndpoints        bool
	IgnoreEmptyService bool
	Zonal              bool

	// SearchShortcut answers the first search step for full Service names, and for names under SearchSuffixes.
	SearchShortcut bool
	SearchSuffixes zones.List
}

// Zone is a zone that the plugin is authoritative for.
type Zone struct {
	// Name is fully qualified and in lower case.
	Name         string
	Multicluster bool

	nameServer, mailbox string // made once, since every denial needs them
}

// NewZone returns the zone with the fully qualified, lower-case name.
func NewZone(name string) Zone {
	suffix := suffixOf(name)
	return Zone{Name: name, nameServer: nameServerPrefix + suffix, mailbox: mailboxPrefix + suffix}
}

// IsReverse reports whether the zone is in-addr.arpa, ip6.arpa or a part of either.
func (z *Zone) IsReverse() bool { return dnsutil.IsReverse("."+z.Name) > 0 }

// suffixOf returns what follows "label." in a name of the zone, which for the root is nothing.
func suffixOf(zone string) string { return strings.TrimPrefix(zone, ".") }

// PrimaryZone returns the first forward zone, or nil.
func (o *Options) PrimaryZone() *Zone {
	for i := range o.Zones {
		if !o.Zones[i].IsReverse() {
			return &o.Zones[i]
		}
	}
	return nil
}

// Needs returns the kinds of object that answers under these options are made from.
func (o *Options) Needs() (kinds index.Kinds) {
	for i := range o.Zones {
		kinds |= o.NeedsFor(&Name{Zone: &o.Zones[i], Tree: treePods})
	}
	return kinds
}

// NeedsFor is Needs for one name. So a missing CRD, or a missing right to watch pods, fails only the names that depend on it.
func (o *Options) NeedsFor(name *Name) index.Kinds {
	kinds := index.Kinds(1<<index.Namespaces | 1<<index.Services)
	if !o.NoEndpoints {
		kinds |= 1 << index.Slices
	}
	if o.Pods == PodsVerified && name.Tree == treePods {
		kinds |= 1 << index.Pods
	}
	if name.Zone != nil && name.Zone.Multicluster {
		kinds |= 1<<index.Imports | 1<<index.ImportSlices
	}
	return kinds
}

// View is a snapshot seen through a set of options.
type View struct {
	*Options
	*index.Snapshot
}

func (v View) exposed(namespace string) bool {
	if _, listed := v.Namespaces[namespace]; !listed && len(v.Namespaces) > 0 {
		return false
	}
	return v.HasNamespace(namespace)
}

func (v View) table(zone *Zone) *index.Table {
	if zone.Multicluster {
		return &v.Imported
	}
	return &v.Local
}

// slicesOf hides a Service's slices under noendpoints: another stanza that shares the
// index may have them watched. As in stock, the option leaves imported slices alone.
func (v View) slicesOf(table *index.Table, entry *index.Entry) []*index.Slice {
	if v.hidesEndpoints(table) {
		return nil
	}
	return entry.Slices
}

func (v View) hidesEndpoints(table *index.Table) bool { return v.NoEndpoints && table == &v.Local }

func (v View) hasEndpoints(table *index.Table, entry *index.Entry) bool {
	return entry.Ready > 0 && !v.hidesEndpoints(table)
}

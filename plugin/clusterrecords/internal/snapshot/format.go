// Package snapshot keeps a copy of an index in a file, for a start at which the API server is down.
//
// A file is gzip around lines of JSON: a header, and then one line for each object. gzip's checksum and length
// show a file that is damaged or cut short. docs/freshness.md describes the fields. Every later release
// must read version 1, so the types in this file are its definition, and do not follow those of the index.
package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

const (
	formatName    = "fleetdns-snapshot"
	formatVersion = 1

	// maxLine holds a slice of 1,000 endpoints, which is the most that Kubernetes allows, twice over.
	maxLine = 1 << 20
	// maxContent is the limit after decompression. 10,000 Services of 15 endpoints take under a tenth of it.
	maxContent = 256 << 20
)

var errTooLarge = fmt.Errorf("it holds more than %d MiB", maxContent>>20)

var kindNames = map[index.Kind]string{
	index.Namespaces:   "namespace",
	index.Services:     "service",
	index.Slices:       "endpointslice",
	index.Pods:         "pod",
	index.Imports:      "serviceimport",
	index.ImportSlices: "imported_endpointslice",
}

func kindNamed(name string) (kind index.Kind, known bool) {
	for kind := range index.AllKinds.All() {
		if kindNames[kind] == name {
			return kind, true
		}
	}
	return 0, false
}

// signature is the part of the header that all versions share.
type signature struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

type header struct {
	signature
	AsOf time.Time `json:"asOf"`
	Origin
	// Kinds are those of which the file has every object, even if that is none.
	Kinds []string `json:"kinds"`
}

// line is one object. Its kind decides which of the fields it has.
type line struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`

	Addrs []netip.Addr `json:"addrs,omitempty"`
	Ports []port       `json:"ports,omitempty"`

	Headless     bool     `json:"headless,omitempty"`
	ExternalName bool     `json:"externalName,omitempty"`
	Alias        string   `json:"alias,omitempty"`
	External     []string `json:"external,omitempty"`

	Service   string   `json:"service,omitempty"`
	Cluster   string   `json:"cluster,omitempty"`
	Endpoints []string `json:"endpoints,omitempty"`

	Labels      map[string]string `json:"labels,omitempty"`
	Terminating bool              `json:"terminating,omitempty"`
}

type port struct {
	Name     string `json:"name,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	Number   int32  `json:"number"`
}

// formatEndpoint returns "ADDR,HOSTNAME,POD,ZONE". Endpoints are the bulk of a file, and as objects of JSON
// they would take most of the time of a start. The zone comes last, since it alone may hold a comma.
func formatEndpoint(e index.Endpoint) string {
	if e.IsHostname {
		return e.Addr.String() + "," + e.Name + ",," + e.Zone
	}
	return e.Addr.String() + ",," + e.Name + "," + e.Zone
}

func parseEndpoint(text string) (index.Endpoint, error) {
	addrText, text, _ := strings.Cut(text, ",")
	hostname, text, _ := strings.Cut(text, ",")
	pod, zone, complete := strings.Cut(text, ",")
	addr, _ := netip.ParseAddr(addrText)
	e := index.Endpoint{Addr: addr, Name: cmp.Or(hostname, pod), IsHostname: hostname != "", Zone: zone}
	if !complete || isBadAddr(addr) || max(len(e.Name), len(e.Zone)) > math.MaxUint8 {
		return e, errors.New("an endpoint is not valid")
	}
	return e, nil
}

func isBadAddr(addr netip.Addr) bool { return !addr.IsValid() || addr.Is4In6() || addr.Zone() != "" }

// check refuses the values that no source produces, and that the index could not hold.
func (l *line) check() error {
	isBadPort := func(p port) bool { return p.Number < index.NoPort || p.Number > math.MaxUint16 }
	switch {
	case l.Name == "":
		return errors.New("an object has no name")
	case l.Kind == kindNames[index.Pods] && len(l.Addrs) == 0:
		return errors.New("a pod has no address")
	case slices.ContainsFunc(l.Addrs, isBadAddr):
		return errors.New("an address is not valid")
	case slices.ContainsFunc(l.Ports, isBadPort):
		return errors.New("a port is not valid")
	}
	return nil
}

// reset empties l. It keeps the room for endpoints, which are the bulk of a file.
func (l *line) reset() {
	clear(l.Endpoints)
	*l = line{Endpoints: l.Endpoints[:0]}
}

// set makes l the line for an object.
func (l *line) set(kind index.Kind, object index.Object) {
	l.reset()
	l.Kind, l.Namespace, l.Name = kindNames[kind], object.ObjectKey().Namespace, object.ObjectKey().Name
	switch object := object.(type) {
	case *index.Service:
		l.Addrs, l.External = object.ClusterIPs, object.External
		l.Headless, l.ExternalName, l.Alias = object.Headless, object.ExternalName, object.Alias
		l.setPorts(object.Ports)
	case *index.Slice:
		l.Service, l.Cluster = object.Service, object.Cluster
		l.setPorts(object.Ports)
		all := object.All()
		for i := range all.Len() {
			l.Endpoints = append(l.Endpoints, formatEndpoint(all.At(i)))
		}
	case *index.Pod:
		l.Addrs, l.Labels, l.Terminating = object.Addrs, maps.Collect(object.Labels.All()), object.Terminating
	}
}

func (l *line) setPorts(ports []index.Port) {
	for _, p := range ports {
		l.Ports = append(l.Ports, port(p))
	}
}

// object is the reverse of set.
func (l *line) object(kind index.Kind) (index.Object, error) {
	if err := l.check(); err != nil {
		return nil, err
	}
	key := index.Key{Namespace: l.Namespace, Name: l.Name}
	switch kind {
	case index.Namespaces:
		return &index.Namespace{Key: index.Key{Name: l.Name}}, nil
	case index.Services, index.Imports:
		return &index.Service{
			Key: key, ClusterIPs: l.Addrs, Ports: l.ports(), External: l.External,
			Headless: l.Headless, ExternalName: l.ExternalName, Alias: l.Alias,
		}, nil
	case index.Pods:
		return &index.Pod{Key: key, Addrs: l.Addrs, Labels: index.NewLabels(l.Labels), Terminating: l.Terminating}, nil
	default:
		return l.slice(key)
	}
}

func (l *line) slice(key index.Key) (_ index.Object, err error) {
	endpoints := make([]index.Endpoint, len(l.Endpoints))
	for i, text := range l.Endpoints {
		if endpoints[i], err = parseEndpoint(text); err != nil {
			return nil, err
		}
	}
	return index.NewSlice(index.Slice{Key: key, Service: l.Service, Cluster: l.Cluster, Ports: l.ports()}, endpoints), nil
}

func (l *line) ports() []index.Port {
	ports := make([]index.Port, len(l.Ports))
	for i, p := range l.Ports {
		ports[i] = index.Port(p)
	}
	return ports
}

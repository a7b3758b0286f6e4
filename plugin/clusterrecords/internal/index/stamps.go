package index

import (
	"hash/maphash"
	"net/netip"
	"sync/atomic"
)

// stampSlots is how many stamps the names share, and again how many the addresses do. Entries that share
// a stamp seem to change together, which at 20 changes a second hits a given one every quarter of an hour.
const stampSlots = 1 << 14

// Stamp holds the Generation in which an entry of the index last changed, whether or not it exists.
// It is set before that generation is published. So what was read from a Snapshot is
// still current for as long as its Stamps are no higher than the Snapshot's Generation.
type Stamp = atomic.Uint64

// Stamps belong to an Index, and all its Snapshots share them.
type Stamps struct {
	// Addresses change far more often than names, so they are kept apart.
	names, addrs [stampSlots]Stamp
	namespaces   Stamp
}

// Namespace is for whether the namespace exists.
func (s *Stamps) Namespace(name string) *Stamp { return &s.names[hashKey(Key{Name: name})%stampSlots] }

// AnyNamespace is for whether each namespace exists.
func (s *Stamps) AnyNamespace() *Stamp { return &s.namespaces }

// Service is for a Service or ServiceImport, without its slices.
func (s *Stamps) Service(key Key) *Stamp { return &s.names[hashKey(key)%stampSlots] }

// Slices is for the slices of a Service or ServiceImport.
func (s *Stamps) Slices(key Key) *Stamp { return &s.names[(hashKey(key)+1)%stampSlots] }

// Addr is for the Services, endpoints and pods that have an address.
func (s *Stamps) Addr(addr netip.Addr) *Stamp {
	return &s.addrs[maphash.Comparable(seed, addr.As16())%stampSlots]
}

// stampChange sets the stamps of all that an object bears on, as it was or as it will be.
func (d *Draft) stampChange(object Object) {
	stamps, generation := d.next.Stamps, d.next.Generation
	switch object := object.(type) {
	case *Namespace:
		stamps.Namespace(object.Name).Store(generation)
		stamps.AnyNamespace().Store(generation)
	case *Service:
		stamps.Service(object.Key).Store(generation)
		d.stampAddrs(object.ClusterIPs...)
		// An endpoint has a reverse name only while its Service exists.
		if item, found := d.next.Local.entries.Get(keyedBy[*Entry](object.Key, nil)); found {
			for _, slice := range item.value.Slices {
				d.stampEndpoints(slice)
			}
		}
	case *Slice:
		stamps.Slices(object.ServiceKey()).Store(generation)
		d.stampEndpoints(object)
	case *Pod:
		d.stampAddrs(object.Addrs...)
	}
}

func (d *Draft) stampEndpoints(slice *Slice) {
	for i := range uint32(len(slice.endpoints)) {
		d.stampAddrs(slice.addr(i))
	}
}

func (d *Draft) stampAddrs(addrs ...netip.Addr) {
	for _, addr := range addrs {
		d.next.Stamps.Addr(addr).Store(d.next.Generation)
	}
}

// stampAll is for a change that bears on absent entries too.
func (d *Draft) stampAll() {
	stamps, generation := d.next.Stamps, d.next.Generation
	for i := range stampSlots {
		stamps.names[i].Store(generation)
		stamps.addrs[i].Store(generation)
	}
	stamps.namespaces.Store(generation)
}

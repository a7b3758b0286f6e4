package index

import (
	"bytes"
	"cmp"
	"net/netip"
	"slices"
	"sort"
	"strings"
)

// Endpoint is one ready address of a Slice.
type Endpoint struct {
	Addr netip.Addr
	// Name is the endpoint's hostname, else its pod's name, else empty. It is at most 63 bytes.
	Name       string
	IsHostname bool
	// Zone is the topology zone, in lower case.
	Zone string
}

// Slice is the ready part of an EndpointSlice.
type Slice struct {
	Key
	Service string
	// Cluster is the source cluster of an imported slice.
	Cluster string
	Ports   []Port

	endpoints []packedEndpoint // sorted by address, so IPv4 comes first
	ipv4      int              // how many of the endpoints are IPv4
	text      string           // the endpoints' names and zones, end to end
	byName    []uint32         // positions of the endpoints that have a name, sorted by it
	byZone    []uint32         // likewise for zones
}

// packedEndpoint holds no pointer, so the garbage collector never scans the bulk of the index.
type packedEndpoint struct {
	addr             [16]byte
	nameAt, zoneAt   uint32 // offsets into Slice.text
	nameLen, zoneLen uint8
	isHostname       bool
}

// NewSlice returns a copy of header that holds the endpoints, which it sorts in place.
// Names and zones must be under 256 bytes.
func NewSlice(header Slice, endpoints []Endpoint) *Slice {
	slices.SortFunc(endpoints, func(a, b Endpoint) int {
		return cmp.Or(a.Addr.Compare(b.Addr), strings.Compare(a.Name, b.Name), strings.Compare(a.Zone, b.Zone))
	})

	s := &header
	s.endpoints = make([]packedEndpoint, len(endpoints))
	var text []byte
	zoneAt := map[string]uint32{}
	for i, e := range endpoints {
		if _, known := zoneAt[e.Zone]; !known {
			zoneAt[e.Zone] = uint32(len(text))
			text = append(text, e.Zone...)
		}
		s.endpoints[i] = packedEndpoint{
			addr:   e.Addr.As16(),
			nameAt: uint32(len(text)), nameLen: uint8(len(e.Name)),
			zoneAt: zoneAt[e.Zone], zoneLen: uint8(len(e.Zone)),
			isHostname: e.IsHostname,
		}
		text = append(text, e.Name...)
		if e.Addr.Is4() {
			s.ipv4++
		}
	}
	s.text = string(text)
	s.byName = s.orderBy(s.name)
	s.byZone = s.orderBy(s.zone)
	return s
}

func (s *Slice) addr(i uint32) netip.Addr { return netip.AddrFrom16(s.endpoints[i].addr).Unmap() }

func (s *Slice) name(i uint32) string {
	e := &s.endpoints[i]
	return s.text[e.nameAt:][:e.nameLen]
}

func (s *Slice) zone(i uint32) string {
	e := &s.endpoints[i]
	return s.text[e.zoneAt:][:e.zoneLen]
}

// orderBy lists the endpoints whose field is not empty, by that field and then by address.
func (s *Slice) orderBy(field func(uint32) string) []uint32 {
	var order []uint32
	for i := range uint32(len(s.endpoints)) {
		if field(i) != "" {
			order = append(order, i)
		}
	}
	slices.SortStableFunc(order, func(a, b uint32) int { return strings.Compare(field(a), field(b)) })
	return slices.Clone(order) // sheds the spare capacity
}

func (s *Slice) equal(object Object) bool {
	other := object.(*Slice)
	return s.Service == other.Service && s.Cluster == other.Cluster && s.text == other.text &&
		slices.Equal(s.Ports, other.Ports) && slices.Equal(s.endpoints, other.endpoints)
}

// ServiceKey returns the key of the Service that the slice belongs to.
func (s *Slice) ServiceKey() Key { return Key{s.Namespace, s.Service} }

// All returns every endpoint of the slice.
func (s *Slice) All() Run { return Run{Slice: s, end: len(s.endpoints)} }

// HasZones reports whether any endpoint has a topology zone.
func (s *Slice) HasZones() bool { return len(s.byZone) > 0 }

// InZone returns the endpoints in a topology zone.
func (s *Slice) InZone(zone string) Run { return s.matching(s.byZone, s.zone, zone) }

func (s *Slice) named(name string) Run { return s.matching(s.byName, s.name, name) }

func (s *Slice) matching(order []uint32, field func(uint32) string, want string) Run {
	start, end := equalRange(len(order), func(i int) int { return strings.Compare(field(order[i]), want) })
	return Run{Slice: s, order: order, start: start, end: end}
}

func (s *Slice) at(addr netip.Addr) Run {
	family := s.All().Family(addr.Is4())
	want := addr.As16()
	start, end := equalRange(family.Len(), func(i int) int {
		return bytes.Compare(s.endpoints[family.start+i].addr[:], want[:])
	})
	return Run{Slice: s, start: family.start + start, end: family.start + end}
}

// equalRange returns the range of a sorted sequence of n elements in which compare gives 0.
func equalRange(n int, compare func(int) int) (start, end int) {
	start = sort.Search(n, func(i int) bool { return compare(i) >= 0 })
	end = start
	if end < n && compare(end) == 0 {
		end++
	}
	// Most ranges hold one element, which the test above settles without a second search.
	if end < n && compare(end) == 0 {
		end += sort.Search(n-end, func(i int) bool { return compare(end+i) > 0 })
	}
	return start, end
}

// Run is some of a Slice's endpoints, in order of address. It copies nothing.
type Run struct {
	Slice      *Slice
	order      []uint32 // positions in the slice; nil stands for 0, 1, 2...
	start, end int      // a range of order
}

// Len returns the number of endpoints.
func (r Run) Len() int { return r.end - r.start }

func (r Run) position(i int) uint32 {
	if r.order == nil {
		return uint32(r.start + i)
	}
	return r.order[r.start+i]
}

// Addr returns the address of the i'th endpoint.
func (r Run) Addr(i int) netip.Addr { return r.Slice.addr(r.position(i)) }

// At returns the i'th endpoint.
func (r Run) At(i int) Endpoint {
	s, at := r.Slice, r.position(i)
	return Endpoint{Addr: s.addr(at), Name: s.name(at), IsHostname: s.endpoints[at].isHostname, Zone: s.zone(at)}
}

// Only returns the run of just the i'th endpoint.
func (r Run) Only(i int) Run {
	r.start += i
	r.end = r.start + 1
	return r
}

// Family returns the IPv4 or the IPv6 part of the run.
func (r Run) Family(ipv4 bool) Run {
	split := r.start + sort.Search(r.Len(), func(i int) bool { return int(r.position(i)) >= r.Slice.ipv4 })
	if ipv4 {
		r.end = split
	} else {
		r.start = split
	}
	return r
}

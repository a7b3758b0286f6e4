package answer

import (
	"iter"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// addAddresses answers A and AAAA. It may narrow node's endpoints to the family asked.
func (v View) addAddresses(m *dns.Msg, name *Name, node *Node, room space) {
	ipv4 := m.Question[0].Qtype == dns.TypeA
	if len(node.endpoints) > 0 {
		v.addEndpointAddresses(m, name, node.endpoints, ipv4, room)
		return
	}

	var addrs []netip.Addr
	switch {
	case node.service != nil:
		addrs = node.service.ClusterIPs
	case node.podCount > 0:
		addrs = []netip.Addr{node.pod}
	case name.Shape == ShapeNameServer:
		for _, server := range v.nameServers(name.Zone.Name) {
			if !slices.Contains(addrs, server.addr) {
				addrs = append(addrs, server.addr)
			}
		}
	}
	var records addressRecords
	for _, addr := range addrs {
		if addr.Is4() == ipv4 {
			m.Answer = append(m.Answer, records.new(host{name.asked, addr}, v.TTL))
		}
	}
}

func (v View) addEndpointAddresses(m *dns.Msg, name *Name, runs []index.Run, ipv4 bool, room space) {
	total := 0
	for i := range runs {
		runs[i] = runs[i].Family(ipv4)
		total += runs[i].Len()
	}
	fit := max(0, room.free/addressRecordLen(ipv4))
	start := 0
	if total > fit {
		start = randomStart(total)
	}

	var records addressRecords
	records.reserve(ipv4, min(total, fit))
	m.Answer = slices.Grow(m.Answer, min(total, fit))
	var seen set[[16]byte]
	for run, i := range cycle(runs, start) {
		addr := run.Addr(i)
		if !seen.add(addr.As16()) {
			continue
		}
		if len(m.Answer) == fit {
			m.Truncated = true
			return
		}
		m.Answer = append(m.Answer, records.new(host{name.asked, addr}, v.TTL))
	}
}

// randomStart picks where a set that does not fit begins, so that each endpoint is in as many
// truncated answers as any other. Clients that never retry over TCP still spread their load.
func randomStart(total int) int { return rand.IntN(total) }

// cycle yields every endpoint of the runs once, from the start'th on and round the end.
func cycle(runs []index.Run, start int) iter.Seq2[*index.Run, int] {
	return func(yield func(*index.Run, int) bool) {
		for _, wrapped := range [...]bool{false, true} {
			skip := start
			for r := range runs {
				run := &runs[r]
				from, to := min(max(skip, 0), run.Len()), run.Len()
				if skip -= run.Len(); wrapped {
					from, to = 0, from
				}
				for i := from; i < to; i++ {
					if !yield(run, i) {
						return
					}
				}
			}
		}
	}
}

func addressRecordLen(ipv4 bool) int {
	if ipv4 {
		return recordLen + 4
	}
	return recordLen + 16
}

// addressRecords makes A and AAAA records, and their addresses' bytes, in bulk.
type addressRecords struct {
	ipv4 []aRecord
	ipv6 []aaaaRecord
}

type aRecord struct {
	rr    dns.A
	bytes [4]byte
}

type aaaaRecord struct {
	rr    dns.AAAA
	bytes [16]byte
}

// reserve makes room for n records of a family in one allocation.
func (r *addressRecords) reserve(ipv4 bool, n int) {
	if ipv4 {
		r.ipv4 = make([]aRecord, n)
	} else {
		r.ipv6 = make([]aaaaRecord, n)
	}
}

func (r *addressRecords) new(h host, ttl uint32) dns.RR {
	if h.addr.Is4() {
		record := next(&r.ipv4)
		record.bytes = h.addr.As4()
		record.rr = dns.A{Hdr: header(h.name, dns.TypeA, ttl), A: record.bytes[:]}
		return &record.rr
	}
	record := next(&r.ipv6)
	record.bytes = h.addr.As16()
	record.rr = dns.AAAA{Hdr: header(h.name, dns.TypeAAAA, ttl), AAAA: record.bytes[:]}
	return &record.rr
}

// next takes an element off a reserve, or allocates one when that has run out.
func next[T any](reserve *[]T) *T {
	if len(*reserve) == 0 {
		return new(T)
	}
	element := &(*reserve)[0]
	*reserve = (*reserve)[1:]
	return element
}

func addressRecord(h host, ttl uint32) dns.RR { return new(addressRecords).new(h, ttl) }

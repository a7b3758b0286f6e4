package answer

import (
	"net/netip"
	"slices"

	"github.com/miekg/dns"
)

const (
	// schemaVersion is the version of the Kubernetes DNS specification that is served.
	schemaVersion    = "1.1.0"
	schemaVersionTTL = 28800

	headerLen = 12
	// recordLen is a record without its data, when its owner is a compression pointer.
	recordLen = 2 + 10
)

// reply is a message under construction. Every part is made for the one query, since the
// writers above may change it. The arrays spare the common answers further allocations.
type reply struct {
	dns.Msg
	question [1]dns.Question
	first    [1]dns.RR // the sole answer, or the SOA of a denial
	opt      [1]dns.RR // for the server to add
}

// Reply returns the response to req, whose name is name and was found as node.
// Address and SRV sets are cut to size bytes. An alias is not followed.
func (v View) Reply(req *dns.Msg, name *Name, node *Node, size int) *dns.Msg {
	r := new(reply)
	r.SetReply(&dns.Msg{MsgHdr: req.MsgHdr})
	r.Question = append(r.question[:0], req.Question[0])
	r.Extra = r.opt[:0]
	r.Authoritative = true
	// The server compresses when it must, except in a signed reply.
	r.Compress = req.IsTsig() != nil

	if node.exists {
		r.Answer = r.first[:0]
		v.addRecords(&r.Msg, name, node, newSpace(req, size))
	} else {
		r.Rcode = dns.RcodeNameError
	}
	if len(r.Answer) == 0 && !r.Truncated {
		r.Answer = nil
		r.Ns = append(r.first[:0], v.soa(name.Zone, name.zoneAsAsked()))
	}
	return &r.Msg
}

// space is what a reply's records may take, in bytes.
type space struct {
	offset int // where the next record starts
	free   int
}

func newSpace(req *dns.Msg, size int) space {
	const rootLabel, typeAndClass = 1, 4
	s := space{free: size}
	s.take(headerLen + len(req.Question[0].Name) + rootLabel + typeAndClass)
	// The reply gets an OPT or TSIG record like the request's.
	for _, rr := range req.Extra {
		if t := rr.Header().Rrtype; t == dns.TypeOPT || t == dns.TypeTSIG {
			s.free -= dns.Len(rr)
		}
	}
	return s
}

// take uses up n bytes, or reports that they do not fit.
func (s *space) take(n int) bool {
	if n > s.free {
		return false
	}
	s.offset += n
	s.free -= n
	return true
}

func (v View) addRecords(m *dns.Msg, name *Name, node *Node, room space) {
	qtype := m.Question[0].Qtype
	hdr := header(name.asked, qtype, v.TTL)
	switch {
	case node.Alias() != "":
		hdr.Rrtype = dns.TypeCNAME
		m.Answer = append(m.Answer, &dns.CNAME{Hdr: hdr, Target: node.Alias()})
	case qtype == dns.TypeA || qtype == dns.TypeAAAA:
		v.addAddresses(m, name, node, room)
	case qtype == dns.TypeSRV:
		v.addSRV(m, name, node, room)
	case qtype == dns.TypePTR:
		for _, target := range node.pointers {
			m.Answer = append(m.Answer, &dns.PTR{Hdr: hdr, Ptr: target})
		}
	case qtype == dns.TypeTXT && name.Shape == ShapeVersion:
		hdr.Ttl = schemaVersionTTL
		m.Answer = append(m.Answer, &dns.TXT{Hdr: hdr, Txt: []string{schemaVersion}})
	case qtype == dns.TypeSOA && name.Shape == ShapeApex:
		m.Answer = append(m.Answer, v.SOA(name.Zone, name.asked))
	case qtype == dns.TypeNS && name.Shape == ShapeApex:
		v.addNS(m, name.asked, room)
	}
}

func header(owner string, rrtype uint16, ttl uint32) dns.RR_Header {
	return dns.RR_Header{Name: owner, Rrtype: rrtype, Class: dns.ClassINET, Ttl: ttl}
}

// host is a name with one of its addresses.
type host struct {
	name string
	addr netip.Addr
}

// set finds duplicates. Most answers are small enough for it to allocate nothing.
type set[T comparable] struct {
	few  [16]T
	used int
	rest map[T]struct{}
}

// add reports whether value is new.
func (s *set[T]) add(value T) bool {
	if slices.Contains(s.few[:s.used], value) {
		return false
	}
	if s.used < len(s.few) {
		s.few[s.used] = value
		s.used++
		return true
	}
	if s.rest == nil {
		s.rest = map[T]struct{}{}
	}
	before := len(s.rest)
	s.rest[value] = struct{}{}
	return len(s.rest) > before
}

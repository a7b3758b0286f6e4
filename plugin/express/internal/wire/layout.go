package wire

import "github.com/miekg/dns"

const (
	// recordHeadLen is a record's type, class, TTL and length of data.
	recordHeadLen = 10
	// soaNumbersLen is the serial and the four timers that end an SOA record.
	soaNumbersLen = 20
	pointerBits   = 0xc0
)

// layout is where the parts of a packed reply are, as offsets.
type layout struct {
	// nameEnd is where the question's name ends.
	nameEnd uint16
	records []record
	// labels are those that are spelt out, in order.
	labels         []uint16
	pointerTargets []uint16
}

type record struct {
	section          int
	rrtype           uint16
	start, data, end uint16
}

func (r record) ttlAt() uint16 { return r.data - 6 }

// namesInData says where a type's data has names: after so many bytes, so many names, and then so many bytes.
type namesInData struct{ before, names, after int }

// dataLayouts has the types whose data is understood. Another might hide a compression pointer.
var dataLayouts = map[uint16]namesInData{
	dns.TypeCNAME: {names: 1},
	dns.TypeNS:    {names: 1},
	dns.TypePTR:   {names: 1},
	dns.TypeMX:    {before: 2, names: 1},
	dns.TypeSRV:   {before: 6, names: 1},
	dns.TypeSOA:   {names: 2, after: soaNumbersLen},
	// These have no name, or one that is never compressed and never echoes the question.
	dns.TypeA: {}, dns.TypeAAAA: {}, dns.TypeTXT: {}, dns.TypeOPT: {}, dns.TypeHTTPS: {}, dns.TypeSVCB: {},
}

// readLayout reports false unless the reply is well formed, with one question, and only types that are understood.
func readLayout(reply []byte) (l layout, ok bool) {
	at, ok := l.readName(reply, HeaderLen)
	if !ok || len(l.pointerTargets) > 0 {
		return l, false
	}
	l.nameEnd = uint16(at)
	at += questionTailLen

	h := Header(reply)
	for section, count := range []uint16{h.Ancount, h.Nscount, h.Arcount} {
		for range count {
			if at, ok = l.readRecord(reply, at, section); !ok {
				return l, false
			}
		}
	}
	return l, at == len(reply)
}

func (l *layout) readRecord(reply []byte, start, section int) (end int, ok bool) {
	head, ok := l.readName(reply, start)
	data := head + recordHeadLen
	if !ok || data > len(reply) {
		return 0, false
	}
	rrtype := be.Uint16(reply[head:])
	end = data + int(be.Uint16(reply[data-2:]))
	shape, understood := dataLayouts[rrtype]
	if !understood || end > len(reply) {
		return 0, false
	}

	at := data + shape.before
	for range shape.names {
		if at, ok = l.readName(reply[:end], at); !ok {
			return 0, false
		}
	}
	l.records = append(l.records, record{section: section, rrtype: rrtype, start: uint16(start), data: uint16(data), end: uint16(end)})
	return end, shape.names == 0 || at+shape.after == end
}

// readName notes a name's labels, and the pointer that may end it (RFC 1035, section 4.1.4).
func (l *layout) readName(data []byte, at int) (end int, ok bool) {
	for at < len(data) {
		switch length := data[at]; {
		case length == 0:
			return at + 1, true
		case length <= maxLabelLen:
			l.labels = append(l.labels, uint16(at))
			at += 1 + int(length)
		case length >= pointerBits && at+2 <= len(data):
			l.pointerTargets = append(l.pointerTargets, be.Uint16(data[at:])&^(pointerBits<<8))
			return at + 2, true
		default:
			return 0, false
		}
	}
	return 0, false
}

package wire

import (
	"bytes"
	"slices"

	"github.com/miekg/dns"
)

// Rules say how the chain's reply to one question varies from one time to the next.
type Rules struct {
	// Shuffled is set behind loadbalance, which shuffles each section's addresses, and its MX records.
	Shuffled bool
	// Cached is set for a reply whose TTLs count down.
	Cached bool
	// SteadyAnswers is how many records at the start of such a reply keep their TTL.
	SteadyAnswers int
	// SerialMoves is set if the serial of an SOA record is supplied at each use.
	SerialMoves bool
}

// NewTemplate makes a Template of the chain's reply to a query that has a key, and takes those bytes over.
// It reports false for a reply that it could not reproduce exactly.
func NewTemplate(reply []byte, rules Rules) (t Template, ok bool) {
	if len(reply) < HeaderLen || len(reply) > dns.MaxMsgSize || !isAnswer(Header(reply)) {
		return Template{}, false
	}
	l, ok := readLayout(reply)
	if !ok {
		return Template{}, false
	}

	var e edits
	if e.echoes, ok = findEchoes(reply, l); !ok {
		return Template{}, false
	}
	if rules.Shuffled {
		if e.runs, ok = findRuns(l); !ok {
			return Template{}, false
		}
	}

	t = Template{packet: reply, nameEnd: l.nameEnd}
	for i, r := range l.records {
		if r.rrtype == dns.TypeOPT {
			// Options, such as an upstream's cookie or an extended error, are for one exchange.
			if hasOptions := r.end > r.data; hasOptions {
				return Template{}, false
			}
			continue
		}
		if rules.Cached && i >= rules.SteadyAnswers {
			e.ttls = append(e.ttls, r.ttlAt())
		}
		if rules.SerialMoves && r.rrtype == dns.TypeSOA {
			t.serialAt = r.end - soaNumbersLen
		}
	}
	if len(e.echoes)+len(e.ttls)+len(e.runs) > 0 {
		t.edits = &e
	}
	return t, true
}

const rcodeBits = 0x0f

// isAnswer leaves out failures.
func isAnswer(h dns.Header) bool {
	rcode := h.Bits & rcodeBits
	return h.Qdcount == 1 && (rcode == dns.RcodeSuccess || rcode == dns.RcodeNameError)
}

// findEchoes finds the labels that repeat one of the question's which has a capital letter. The others
// are the same in all queries with this key. It reports false if it cannot tell which label is repeated.
func findEchoes(reply []byte, l layout) (echoes []echo, ok bool) {
	var asked []uint16
	for _, at := range l.labels {
		label := labelAt(reply, int(at))
		if !hasCapital(label) {
			continue
		}
		same := slices.IndexFunc(asked, func(from uint16) bool { return bytes.Equal(label, labelAt(reply, int(from))) })
		switch inQuestion := at < l.nameEnd; {
		case inQuestion && same >= 0:
			return nil, false
		case inQuestion:
			asked = append(asked, at)
		case same >= 0:
			echoes = append(echoes, echo{at: at, from: asked[same]})
		}
	}
	return echoes, true
}

// findRuns finds the sets that loadbalance shuffles, which it has also put side by side.
// It reports false if a compression pointer leads into one, since its records then cannot move.
func findRuns(l layout) (runs [][]uint16, ok bool) {
	for first := 0; first < len(l.records); {
		next := first + 1
		for next < len(l.records) && shuffledTogether(l.records[first], l.records[next]) {
			next++
		}
		if set := l.records[first:next]; len(set) > 1 {
			run := make([]uint16, 0, len(set)+1)
			for _, r := range set {
				run = append(run, r.start)
			}
			start, end := set[0].start, set[len(set)-1].end
			leadsIntoRun := func(target uint16) bool { return start <= target && target < end }
			if slices.ContainsFunc(l.pointerTargets, leadsIntoRun) {
				return nil, false
			}
			runs = append(runs, append(run, end))
		}
		first = next
	}
	return runs, true
}

func shuffledTogether(a, b record) bool {
	isAddress := func(r record) bool { return r.rrtype == dns.TypeA || r.rrtype == dns.TypeAAAA }
	bothMX := a.rrtype == dns.TypeMX && b.rrtype == dns.TypeMX
	return a.section == b.section && (bothMX || isAddress(a) && isAddress(b))
}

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

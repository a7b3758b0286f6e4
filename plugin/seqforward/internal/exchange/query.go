package exchange

import (
	"encoding/binary"
	"slices"

	"github.com/miekg/dns"
)

const (
	// ednsSize avoids IP fragments, which are easy to forge (RFC 9715).
	ednsSize = 1232

	// paddingBlock is the length to whose multiples a query is padded (RFC 8467, section 4.1).
	paddingBlock = 128

	// The offsets of the UDP size, the flags and the options' length in an OPT record, and the length of an option's header.
	optSizeAt, optFlagsAt, optLengthAt, optionHeaderLen = 3, 7, 9, 4

	headerLen       = 12
	typeAndClassLen = 4
	// The header's counts of questions, and of answer, authority and additional records.
	questionCountAt, answerCountAt, authorityCountAt, additionalCountAt = 4, 6, 8, 10
)

// Query is a packed message for upstreams, with an id of 0. It never changes.
type Query struct {
	Question dns.Question
	Opcode   int

	wire    []byte
	nameEnd int
	optAt   int // where the OPT record starts, or 0 if there is none
}

// NewQuery packs a client's message, which must have a question. It always has an OPT record
// of our own, without which an upstream could send no extended error.
func NewQuery(client *dns.Msg) (*Query, error) {
	if asked := client.IsEdns0(); client.Opcode == dns.OpcodeQuery && (asked == nil || len(endToEnd(asked.Option)) == 0) {
		return newPlainQuery(client, asked != nil && asked.Do())
	}
	return packQuery(client)
}

func packQuery(client *dns.Msg) (*Query, error) {
	opt := &dns.OPT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT, Class: ednsSize}}
	if asked := client.IsEdns0(); asked != nil {
		opt.SetDo(asked.Do())
		opt.Option = endToEnd(asked.Option)
	}

	m := dns.Msg{
		MsgHdr: dns.MsgHdr{
			Opcode: client.Opcode, RecursionDesired: client.RecursionDesired,
			AuthenticatedData: client.AuthenticatedData, CheckingDisabled: client.CheckingDisabled,
		},
		Question: client.Question[:1],
		Extra:    []dns.RR{opt},
	}
	if client.Opcode != dns.OpcodeQuery {
		// A NOTIFY or UPDATE carries records.
		m.Authoritative, m.Answer, m.Ns = client.Authoritative, client.Answer, client.Ns
		m.Extra = append(withoutOPT(slices.Clone(client.Extra)), opt)
	}
	wire, err := m.Pack()
	if err != nil {
		return nil, err
	}

	q := &Query{Question: client.Question[0], Opcode: client.Opcode, wire: wire, nameEnd: headerLen, optAt: len(wire) - dns.Len(opt)}
	for wire[q.nameEnd] != 0 {
		q.nameEnd += 1 + int(wire[q.nameEnd])
	}
	q.nameEnd++
	return q, nil
}

// newPlainQuery gives what packQuery would for the usual question, in one allocation and a third of the time.
func newPlainQuery(client *dns.Msg, wantsSignatures bool) (*Query, error) {
	const usualLen, optLen = 96, 11
	both := new(struct {
		Query
		room [usualLen]byte
	})
	q, question, wire := &both.Query, client.Question[0], both.room[:]
	if most := headerLen + len(question.Name) + 1 + typeAndClassLen + optLen; most > usualLen {
		wire = make([]byte, most)
	}
	nameEnd, err := dns.PackDomainName(question.Name, wire, headerLen, nil, false)
	if err != nil {
		return nil, err
	}

	bit := func(isSet bool, value uint16) uint16 {
		if isSet {
			return value
		}
		return 0
	}
	be := binary.BigEndian
	be.PutUint16(wire[2:], bit(client.RecursionDesired, 0x100)|bit(client.AuthenticatedData, 0x20)|bit(client.CheckingDisabled, 0x10))
	be.PutUint16(wire[questionCountAt:], 1)
	be.PutUint16(wire[additionalCountAt:], 1)
	wire = be.AppendUint16(be.AppendUint16(wire[:nameEnd], question.Qtype), question.Qclass)
	optAt := len(wire)
	wire = wire[:optAt+optLen]
	be.PutUint16(wire[optAt+1:], dns.TypeOPT)
	be.PutUint16(wire[optAt+optSizeAt:], ednsSize)
	be.PutUint16(wire[optAt+optFlagsAt:], bit(wantsSignatures, 0x8000))
	*q = Query{Question: question, wire: wire, nameEnd: nameEnd, optAt: optAt}
	return q, nil
}

// MustQuery returns a query of our own for a name that is known to be valid.
func MustQuery(name string, qtype uint16, recursionDesired bool) *Query {
	m := new(dns.Msg).SetQuestion(name, qtype)
	m.RecursionDesired = recursionDesired
	q, err := NewQuery(m)
	if err != nil {
		panic(err)
	}
	return q
}

// endToEnd returns the EDNS options but for those that concern only one hop.
func endToEnd(options []dns.EDNS0) (kept []dns.EDNS0) {
	for _, option := range options {
		switch option.Option() {
		case dns.EDNS0COOKIE, dns.EDNS0PADDING, dns.EDNS0TCPKEEPALIVE:
		default:
			kept = append(kept, option)
		}
	}
	return kept
}

func withoutOPT(records []dns.RR) []dns.RR {
	return slices.DeleteFunc(records, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeOPT })
}

// WantsRecursion reports whether RD is set.
func (q *Query) WantsRecursion() bool { return q.wire[2]&1 != 0 }

// Servfail returns a reply of our own, as Accept would return an upstream's.
func (q *Query) Servfail() *dns.Msg {
	const checkingDisabledBit = 0x10
	return &dns.Msg{Question: []dns.Question{q.Question}, MsgHdr: dns.MsgHdr{
		Response: true, Opcode: q.Opcode, Rcode: dns.RcodeServerFailure,
		RecursionDesired: q.WantsRecursion(), CheckingDisabled: q.wire[3]&checkingDisabledBit != 0,
	}}
}

// HasEDNS reports whether the query has an OPT record.
func (q *Query) HasEDNS() bool { return q.optAt > 0 }

// NeedsEDNS reports whether the OPT record carries anything of the client's: the DO bit, or an option.
func (q *Query) NeedsEDNS() bool {
	return countAt(q.wire, q.optAt+optFlagsAt) != 0 || countAt(q.wire, q.optAt+optLengthAt) != 0
}

// WithoutEDNS returns the query for an upstream that rejects OPT records (RFC 6891, section 6.2.2).
func (q *Query) WithoutEDNS() *Query {
	plain := *q
	plain.wire, plain.optAt = slices.Clone(q.wire[:q.optAt]), 0
	binary.BigEndian.PutUint16(plain.wire[additionalCountAt:], uint16(countAt(q.wire, additionalCountAt)-1))
	return &plain
}

// WithOtherAD returns the query with its AD bit flipped.
func (q *Query) WithOtherAD() *Query {
	other := *q
	other.wire = slices.Clone(q.wire)
	other.wire[3] ^= 0x20
	return &other
}

// WithSizeLimit returns a query that offers at most size bytes for a UDP reply.
func (q *Query) WithSizeLimit(size uint16) *Query {
	if !q.HasEDNS() || size >= ednsSize {
		return q
	}
	limited := *q
	limited.wire = slices.Clone(q.wire)
	binary.BigEndian.PutUint16(limited.wire[q.optAt+optSizeAt:], size)
	return &limited
}

// Padded returns a query whose length does not give its name away on an encrypted link (RFC 7830).
func (q *Query) Padded() *Query {
	length := (len(q.wire) + optionHeaderLen + paddingBlock - 1) / paddingBlock * paddingBlock
	if !q.HasEDNS() || length > dns.MaxMsgSize {
		return q
	}
	// The OPT record is the last, so the option goes at the end of the message.
	wire, added := make([]byte, length), length-len(q.wire)
	option := wire[copy(wire, q.wire):]
	binary.BigEndian.PutUint16(option, dns.EDNS0PADDING)
	binary.BigEndian.PutUint16(option[2:], uint16(added-optionHeaderLen))
	binary.BigEndian.PutUint16(wire[q.optAt+optLengthAt:], uint16(countAt(wire, q.optAt+optLengthAt)+added))
	padded := *q
	padded.wire = wire
	return &padded
}

// Append appends the message to dst, with an id.
func (q *Query) Append(dst []byte, id uint16) []byte {
	return append(binary.BigEndian.AppendUint16(dst, id), q.wire[2:]...)
}

// Key is equal for queries that an upstream cannot tell apart but by letter case.
// So it covers RD, AD, CD, DO, the client subnet, and any other option that is passed on.
func (q *Query) Key() string { return q.KeyFor("", q.Question.Qtype) }

// KeyFor returns the Key of the same query for a type, with a scope added.
func (q *Query) KeyFor(scope string, qtype uint16) string {
	key := append(make([]byte, 0, 128), q.wire...)
	binary.BigEndian.PutUint16(key[q.nameEnd:], qtype)
	for i := headerLen; i < q.nameEnd; i++ {
		key[i] = lower(key[i])
	}
	return string(append(key, scope...))
}

// NameInKey returns the name of the question that has a key, in lower case.
func NameInKey(key string) string {
	name, _, _ := dns.UnpackDomainName([]byte(key), headerLen) // it has been packed here
	return name
}

// lower leaves the length bytes of a name alone, since those are below 'A'.
func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

func countAt(wire []byte, offset int) int { return int(binary.BigEndian.Uint16(wire[offset:])) }

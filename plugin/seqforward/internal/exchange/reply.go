package exchange

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Framing says how a packet arrived.
type Framing uint8

// The framings.
const (
	// Stream is a message whose length was sent with it.
	Stream Framing = iota
	// Datagram may have been cut on its way.
	Datagram
	// CutDatagram filled the buffer that it was read into.
	CutDatagram
)

// ID returns a packet's id, and false if it is too short to be a message.
func ID(packet []byte) (uint16, bool) {
	if len(packet) < headerLen {
		return 0, false
	}
	return binary.BigEndian.Uint16(packet), true
}

// Accept returns the reply in packet, or nil if that is not a sound reply to q (RFC 5452, section 9.1).
// The transport has matched the addresses and the id. A reply that is not whole has TC and no records.
func (q *Query) Accept(packet []byte, framing Framing) *dns.Msg {
	const responseBit, opcodeBits, truncatedBit = 0x80, 0x78, 0x02
	if len(packet) < headerLen || packet[2]&responseBit == 0 || packet[2]&opcodeBits != q.wire[2]&opcodeBits {
		return nil
	}
	bare := len(packet) == headerLen || countAt(packet, questionCountAt) == 0
	if !bare && !q.isQuestionOf(packet) {
		return nil
	}

	reply := new(dns.Msg)
	err := reply.Unpack(packet)
	// The library takes a message that ends between two records for a whole one.
	short := len(reply.Answer) < countAt(packet, answerCountAt) || len(reply.Ns) < countAt(packet, authorityCountAt) ||
		len(reply.Extra) < countAt(packet, additionalCountAt)

	switch {
	case framing != Stream && packet[2]&truncatedBit != 0:
		return q.truncated(reply)
	case bare:
		// Some servers refuse with a bare header. That can be an error, but never data.
		if err != nil || Resolves(reply) {
			return nil
		}
		reply.Question, reply.Answer, reply.Ns = []dns.Question{q.Question}, nil, nil
		reply.Extra = slices.DeleteFunc(reply.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeOPT })
		return reply
	case err == nil && !short && framing != CutDatagram:
		return reply
	case err == nil && len(packet) == q.nameEnd+typeAndClassLen && !Resolves(reply):
		return reply // an error that echoes the query's header, with the count of an OPT record that it leaves out
	case framing != Stream && (err == nil || len(packet) >= dns.MinMsgSize):
		// Nothing on the way cuts a datagram below 512 bytes, so a smaller one that does not parse is junk.
		return q.truncated(reply)
	default:
		return nil
	}
}

func (q *Query) isQuestionOf(packet []byte) bool {
	end := q.nameEnd + typeAndClassLen
	if countAt(packet, questionCountAt) != 1 || len(packet) < end {
		return false
	}
	for i := headerLen; i < q.nameEnd; i++ {
		if lower(packet[i]) != lower(q.wire[i]) {
			return false
		}
	}
	return bytes.Equal(packet[q.nameEnd:end], q.wire[q.nameEnd:end])
}

func (q *Query) truncated(partial *dns.Msg) *dns.Msg {
	reply := &dns.Msg{MsgHdr: partial.MsgHdr, Question: []dns.Question{q.Question}}
	reply.Truncated = true
	reply.Rcode &= 0xf // the rest was in the OPT record
	return reply
}

// Resolves reports whether a reply says something about the name, be it a denial, rather than about the server.
func Resolves(reply *dns.Msg) bool {
	return reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError
}

// IsVerdict reports whether a reply's extended error says that the upstream failed on purpose,
// for DNSSEC or policy. To ask another upstream would get round that.
func IsVerdict(reply *dns.Msg) bool {
	opt := reply.IsEdns0()
	return opt != nil && slices.ContainsFunc(opt.Option, func(option dns.EDNS0) bool {
		extended, ok := option.(*dns.EDNS0_EDE)
		return ok && slices.Contains(verdicts, extended.InfoCode)
	})
}

// verdicts are from RFC 8914, section 4, and IANA's later additions.
var verdicts = []uint16{
	dns.ExtendedErrorCodeUnsupportedDNSKEYAlgorithm, dns.ExtendedErrorCodeUnsupportedDSDigestType,
	dns.ExtendedErrorCodeDNSSECIndeterminate, dns.ExtendedErrorCodeDNSBogus,
	dns.ExtendedErrorCodeSignatureExpired, dns.ExtendedErrorCodeSignatureNotYetValid,
	dns.ExtendedErrorCodeDNSKEYMissing, dns.ExtendedErrorCodeRRSIGsMissing,
	dns.ExtendedErrorCodeNoZoneKeyBitSet, dns.ExtendedErrorCodeNSECMissing,
	dns.ExtendedErrorCodeSignatureExpiredBeforeValid, dns.ExtendedErrorCodeUnsupportedNSEC3IterValue,
	dns.ExtendedErrorCodeBlocked, dns.ExtendedErrorCodeCensored, dns.ExtendedErrorCodeFiltered, dns.ExtendedErrorCodeProhibited,
}

// AddressTo makes an accepted reply the one for a client's message: its id, its letter case,
// and an OPT record only if it sent one.
func AddressTo(reply, client *dns.Msg) {
	asked := client.Question[0]
	reply.Id, reply.Question[0] = client.Id, asked
	for _, rr := range reply.Answer {
		if header := rr.Header(); header.Name != asked.Name && strings.EqualFold(header.Name, asked.Name) {
			header.Name = asked.Name
		}
	}

	opt := reply.IsEdns0()
	reply.Extra = slices.DeleteFunc(reply.Extra, func(rr dns.RR) bool {
		// We signed nothing, and the server would try to sign a reply that ends in a TSIG record.
		return rr.Header().Rrtype == dns.TypeOPT || rr.Header().Rrtype == dns.TypeTSIG
	})
	switch {
	case opt != nil && client.IsEdns0() != nil:
		opt.Option = endToEnd(opt.Option)
		reply.Extra = append(reply.Extra, opt)
	case reply.Rcode > 0xf: // such an rcode needs an OPT record
		reply.Rcode = dns.RcodeServerFailure
	}
}

// CapTTLs lowers every TTL in a reply to at most limit, that of a denial too.
func CapTTLs(reply *dns.Msg, limit uint32) {
	for _, section := range [...][]dns.RR{reply.Answer, reply.Ns, reply.Extra} {
		for _, rr := range section {
			if header := rr.Header(); header.Rrtype != dns.TypeOPT {
				header.Ttl = min(header.Ttl, limit)
			}
		}
	}

	// The SOA's TTL alone bounds a denial (RFC 2308, section 5), but some clients read only
	// its minimum. That is lowered as well, unless a signature covers it.
	if slices.ContainsFunc(reply.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeRRSIG }) {
		return
	}
	for _, rr := range reply.Ns {
		if soa, ok := rr.(*dns.SOA); ok {
			soa.Minttl = min(soa.Minttl, limit)
		}
	}
}

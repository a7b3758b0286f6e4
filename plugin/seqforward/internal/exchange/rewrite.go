package exchange

import (
	"slices"
	"strings"

	"github.com/miekg/dns"
)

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
	changeTTLs(reply, func(ttl uint32) uint32 { return min(ttl, limit) })
	capDenial(reply, limit)
}

// capDenial lowers the SOA's minimum, unless a signature covers it. The record's TTL
// alone bounds a denial (RFC 2308, section 5), but some clients read only the minimum.
func capDenial(reply *dns.Msg, limit uint32) {
	if slices.ContainsFunc(reply.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeRRSIG }) {
		return
	}
	for _, rr := range reply.Ns {
		if soa, ok := rr.(*dns.SOA); ok {
			soa.Minttl = min(soa.Minttl, limit)
		}
	}
}

// SetTTLs gives all records one TTL, as CoreDNS's cache does.
func SetTTLs(reply *dns.Msg, ttl uint32) { changeTTLs(reply, func(uint32) uint32 { return ttl }) }

// MarkStale gives a reply that has expired a TTL, which must be above 0 (RFC 8767, section 4), and its extended error.
func MarkStale(reply *dns.Msg, ttl uint32) {
	SetTTLs(reply, max(ttl, 1))
	capDenial(reply, ttl)
	if reply.Rcode == dns.RcodeNameError {
		AddExtendedError(reply, dns.ExtendedErrorCodeStaleNXDOMAINAnswer)
	} else {
		AddExtendedError(reply, dns.ExtendedErrorCodeStaleAnswer)
	}
}

// AddExtendedError gives the reply an OPT record if need be, which AddressTo takes off for a client without one.
func AddExtendedError(reply *dns.Msg, code uint16) {
	if reply.IsEdns0() == nil {
		reply.SetEdns0(ednsSize, false)
	}
	opt := reply.IsEdns0()
	opt.Option = append(opt.Option, &dns.EDNS0_EDE{InfoCode: code})
}

// Age takes the time that a reply has spent in an HTTP cache off its TTLs (RFC 8484, section 5.1).
func Age(reply *dns.Msg, seconds uint32) {
	changeTTLs(reply, func(ttl uint32) uint32 { return ttl - min(ttl, seconds) })
}

func changeTTLs(reply *dns.Msg, change func(uint32) uint32) {
	for _, section := range [...][]dns.RR{reply.Answer, reply.Ns, reply.Extra} {
		for _, rr := range section {
			if header := rr.Header(); header.Rrtype != dns.TypeOPT {
				header.Ttl = change(header.Ttl)
			}
		}
	}
}

// A reply that does not fit is left whole up to maxCachedForUDP, so that a stock cache in front has it for the retry over TCP.
// A larger one is truncated here, which keeps it out of that cache: that bounds the number of its replies, but not their size.
const maxCachedForUDP = 4096

// Fit drops the records that a client can do without, if that makes the reply fit in size bytes.
// The server would drop them too, but with TC, which they do not call for (RFC 2181, section 9).
func Fit(reply, client *dns.Msg, size int) {
	if opt := client.IsEdns0(); opt != nil && reply.IsEdns0() == nil {
		size -= dns.Len(opt) // the server will add it
	}
	if reply.Len() <= size || isReferral(reply) {
		return
	}
	trimmed := *reply
	trimmed.Compress = true
	if trimmed.Len() <= size {
		return
	}
	trimmed.Extra = slices.DeleteFunc(slices.Clone(reply.Extra), func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeOPT })
	if trimmed.Len() > size {
		// What else is in that section is a denial, or the proof of one.
		trimmed.Ns = slices.DeleteFunc(slices.Clone(reply.Ns), isNameServer)
	}
	if length := trimmed.Len(); length <= size {
		reply.Ns, reply.Extra = trimmed.Ns, trimmed.Extra
	} else if length > maxCachedForUDP {
		reply.Truncate(size)
	}
}

// isReferral reports whether the name servers and their glue are what the reply has to say (RFC 9471).
func isReferral(reply *dns.Msg) bool {
	return reply.Rcode == dns.RcodeSuccess && len(reply.Answer) == 0 && soaOf(reply) == nil
}

// isNameServer reports an NS record or its signature.
func isNameServer(rr dns.RR) bool {
	signature, signs := rr.(*dns.RRSIG)
	return rr.Header().Rrtype == dns.TypeNS || signs && signature.TypeCovered == dns.TypeNS
}

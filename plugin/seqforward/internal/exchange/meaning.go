package exchange

import (
	"math"
	"net/netip"
	"slices"

	"github.com/miekg/dns"
)

// Kind is what a reply says about the name.
type Kind uint8

// The kinds.
const (
	// Failure says nothing. That holds for a truncated answer too, which may lack any of its records.
	Failure Kind = iota
	// Positive has records of the type, or a CNAME that the upstream did not follow.
	Positive
	// NoData says that the name has no records of the type.
	NoData
	// NoName is NXDOMAIN, or a block with any rcode.
	NoName
)

// IsDenial reports whether the kind is NoData or NoName.
func (k Kind) IsDenial() bool { return k >= NoData }

// KindOf returns the kind of an accepted reply (RFC 2308, section 2).
func KindOf(reply *dns.Msg) Kind {
	qtype := reply.Question[0].Qtype
	isWanted := func(rr dns.RR) bool { return rr.Header().Rrtype == qtype || qtype == dns.TypeANY }
	switch {
	case reply.Rcode == dns.RcodeNameError, reply.Rcode != dns.RcodeSuccess && hasExtendedError(reply, blocks):
		return NoName
	case reply.Rcode != dns.RcodeSuccess, reply.Truncated:
		return Failure
	case slices.ContainsFunc(reply.Answer, isWanted), reply.Opcode != dns.OpcodeQuery, len(reply.Answer) > 0 && soaOf(reply) == nil:
		return Positive
	default:
		return NoData
	}
}

// The lifetimes, in seconds, of replies that state none (RFC 2308, section 5, and RFC 9520, section 3.2).
const bareDenialTTL, failureTTL = 5, 1

// TTLOf returns for how many seconds a reply of that kind holds.
func TTLOf(reply *dns.Msg, kind Kind) uint32 {
	ttl := uint32(math.MaxInt32)
	changeTTLs(reply, func(own uint32) uint32 {
		ttl = min(ttl, own)
		return own
	})
	switch soa := soaOf(reply); {
	case reply.Truncated:
		return 0
	case !Resolves(reply):
		return failureTTL
	case kind == Positive:
		return ttl
	case soa == nil:
		return min(ttl, bareDenialTTL)
	default:
		return min(ttl, soa.Minttl)
	}
}

func soaOf(reply *dns.Msg) *dns.SOA {
	for _, rr := range reply.Ns {
		if soa, ok := rr.(*dns.SOA); ok {
			return soa
		}
	}
	return nil
}

// sharedAddresses are for carriers' NAT (RFC 6598), and many clouds and VPNs use them as private ones.
var sharedAddresses = netip.MustParsePrefix("100.64.0.0/10")

// HasPrivateAddress reports whether a reply has an address that means nothing on the internet.
func HasPrivateAddress(reply *dns.Msg) bool {
	return slices.ContainsFunc(reply.Answer, func(rr dns.RR) bool {
		var addr netip.Addr
		switch rr := rr.(type) {
		case *dns.A:
			addr, _ = netip.AddrFromSlice(rr.A.To4())
		case *dns.AAAA:
			addr, _ = netip.AddrFromSlice(rr.AAAA)
		}
		return addr.IsPrivate() || addr.IsLinkLocalUnicast() || addr.IsLoopback() || sharedAddresses.Contains(addr)
	})
}

// Resolves reports whether a reply says something about the name, be it a denial, rather than about the server.
func Resolves(reply *dns.Msg) bool {
	return reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError
}

// IsDeliberate reports whether a reply's extended error says that the upstream failed the name on purpose,
// for DNSSEC or policy. To ask another upstream would get round that.
func IsDeliberate(reply *dns.Msg) bool {
	return hasExtendedError(reply, blocks) || reply.Rcode == dns.RcodeServerFailure && hasExtendedError(reply, deliberateServfails)
}

func hasExtendedError(reply *dns.Msg, codes []uint16) bool {
	opt := reply.IsEdns0()
	return opt != nil && slices.ContainsFunc(opt.Option, func(option dns.EDNS0) bool {
		extended, ok := option.(*dns.EDNS0_EDE)
		return ok && slices.Contains(codes, extended.InfoCode)
	})
}

// These are from RFC 8914, section 4, and IANA's later additions.
var (
	// blocks come with any rcode.
	blocks = []uint16{dns.ExtendedErrorCodeBlocked, dns.ExtendedErrorCodeCensored, dns.ExtendedErrorCodeFiltered}
	// Prohibited with REFUSED means that the upstream does not serve us at all, so it counts only with SERVFAIL.
	deliberateServfails = []uint16{
		dns.ExtendedErrorCodeUnsupportedDNSKEYAlgorithm, dns.ExtendedErrorCodeUnsupportedDSDigestType,
		dns.ExtendedErrorCodeDNSSECIndeterminate, dns.ExtendedErrorCodeDNSBogus,
		dns.ExtendedErrorCodeSignatureExpired, dns.ExtendedErrorCodeSignatureNotYetValid,
		dns.ExtendedErrorCodeDNSKEYMissing, dns.ExtendedErrorCodeRRSIGsMissing,
		dns.ExtendedErrorCodeNoZoneKeyBitSet, dns.ExtendedErrorCodeNSECMissing,
		dns.ExtendedErrorCodeSignatureExpiredBeforeValid, dns.ExtendedErrorCodeUnsupportedNSEC3IterValue,
		dns.ExtendedErrorCodeProhibited,
	}
)

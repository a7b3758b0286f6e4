// Package wire reads queries and writes replies as bytes, which is what makes a reused reply cheap.
package wire

import (
	"encoding/binary"

	"github.com/miekg/dns"
)

const (
	// HeaderLen is the length of a message's header (RFC 1035, section 4.1.1).
	HeaderLen = 12

	maxLabelLen = 63
	maxNameLen  = 255
	// questionTailLen is the type and the class.
	questionTailLen = 4
	// optLen is an OPT record with no options (RFC 6891, section 6.1.2).
	optLen = 11
	// optionHeadLen is an option's code and length.
	optionHeadLen = 4

	// MaxKeyLen is the most that AppendKey adds.
	MaxKeyLen = 2 + maxNameLen + questionTailLen + optLen
)

var be = binary.BigEndian

// Header returns the header of a packet that is at least HeaderLen long.
func Header(packet []byte) dns.Header {
	return dns.Header{
		Id: be.Uint16(packet), Bits: be.Uint16(packet[2:]),
		Qdcount: be.Uint16(packet[4:]), Ancount: be.Uint16(packet[6:]), Nscount: be.Uint16(packet[8:]), Arcount: be.Uint16(packet[10:]),
	}
}

// AppendKey appends all that can change the reply to a query: its flags, its question, and its OPT record
// without a cookie's value. It reports false for anything but a plain query, which must take the chain.
//
// A label that has a capital letter is appended in capitals. So the queries under one key differ only
// in labels that can be told from lower-case data wherever a reply echoes them.
func AppendKey(key, query []byte) ([]byte, bool) {
	if len(query) < HeaderLen || !isPlainQuery(Header(query)) {
		return key, false
	}
	key = append(key, query[2:4]...)
	key, rest, ok := appendName(key, query[HeaderLen:])
	if !ok || len(rest) < questionTailLen || !IsCommonType(be.Uint16(rest)) || be.Uint16(rest[2:]) != dns.ClassINET {
		return key, false
	}
	key, rest = append(key, rest[:questionTailLen]...), rest[questionTailLen:]

	if Header(query).Arcount == 0 {
		return key, len(rest) == 0
	}
	if !isPlainOPT(rest) {
		return key, false
	}
	return append(key, rest[:optLen]...), true
}

func isPlainQuery(h dns.Header) bool {
	const responseAndOpcode = 0xf800
	return h.Bits&responseAndOpcode == 0 && h.Qdcount == 1 && h.Ancount == 0 && h.Nscount == 0 && h.Arcount <= 1
}

// IsCommonType leaves out the types that some plugin treats specially, such as HINFO, DS, ANY and transfers.
// The prometheus plugin has a label of its own for each of these.
func IsCommonType(qtype uint16) bool {
	switch qtype {
	case dns.TypeA, dns.TypeAAAA, dns.TypeSRV, dns.TypePTR, dns.TypeCNAME, dns.TypeTXT,
		dns.TypeMX, dns.TypeHTTPS, dns.TypeSVCB, dns.TypeNS, dns.TypeSOA:
		return true
	}
	return false
}

// appendName appends the uncompressed name at the start of data, and returns what follows it.
func appendName(key, data []byte) (_, rest []byte, ok bool) {
	end := 0
	for end < len(data) && data[end] != 0 {
		if data[end] > maxLabelLen {
			return key, nil, false
		}
		end += 1 + int(data[end])
	}
	if end++; end > len(data) || end > maxNameLen {
		return key, nil, false
	}

	key = append(key, data[:end]...)
	// No label's length is the code of a letter, so the usual name needs just this one pass.
	if name := key[len(key)-end:]; hasCapital(name) {
		for at := 0; name[at] != 0; at += 1 + int(name[at]) {
			if label := labelAt(name, at); hasCapital(label) {
				capitalise(label)
			}
		}
	}
	return key, data[end:], true
}

// labelAt returns the text of the label whose length is at that offset.
func labelAt(data []byte, at int) []byte { return data[at+1 : at+1+int(data[at])] }

func hasCapital(text []byte) bool {
	for _, c := range text {
		if c-'A' <= 'Z'-'A' {
			return true
		}
	}
	return false
}

// capitalise changes ASCII letters alone (RFC 4343, section 3).
func capitalise(label []byte) {
	for i, c := range label {
		if c-'a' <= 'z'-'a' {
			label[i] = c - 'a' + 'A'
		}
	}
}

// isPlainOPT reports whether data is one OPT record of version 0, with no option but a cookie.
// CoreDNS neither checks nor returns a cookie.
func isPlainOPT(data []byte) bool {
	if len(data) < optLen {
		return false
	}
	owner, rrtype, version, options := data[0], be.Uint16(data[1:]), data[6], data[optLen:]
	if owner != 0 || rrtype != dns.TypeOPT || version != 0 || int(be.Uint16(data[9:])) != len(options) {
		return false
	}
	isCookie := len(options) >= optionHeadLen && be.Uint16(options) == dns.EDNS0COOKIE &&
		int(be.Uint16(options[2:])) == len(options)-optionHeadLen
	return len(options) == 0 || isCookie
}

// Name returns the name that a packet asks for, escaped as in a zone file, or "" if it has none.
func Name(packet []byte) string {
	name, _, _ := dns.UnpackDomainName(packet, HeaderLen) // an error leaves it empty
	return name
}

package azure

import (
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	apex = "@"
	// RFC 1035, sections 2.3.4 and 3.3
	maxNameLength   = 253
	maxStringLength = 255
)

var domainName = regexp.MustCompile(`^[\w-]{1,63}(\.[\w-]{1,63})*$`)

func isDomainName(name string) bool {
	return len(name) <= maxNameLength && domainName.MatchString(name)
}

// kind is what a field of a record holds.
type kind int

const (
	ipv4 kind = iota
	ipv6
	host
	short
	long
	text
	texts
)

type field struct {
	key  string
	kind kind
}

// recordType says how one of the two DNS services spells a type of record in JSON.
type recordType struct {
	name, key string
	fields    []field // in the order of a zone file
}

var (
	typeNS = &recordType{"NS", "NSRecords", []field{{"nsdname", host}}}

	publicTypes = []*recordType{
		{"A", "ARecords", []field{{"ipv4Address", ipv4}}},
		{"AAAA", "AAAARecords", []field{{"ipv6Address", ipv6}}},
		{"CAA", "caaRecords", []field{{"flags", short}, {"tag", text}, {"value", text}}},
		{"CNAME", "CNAMERecord", []field{{"cname", host}}},
		{"MX", "MXRecords", []field{{"preference", short}, {"exchange", host}}},
		typeNS,
		{"PTR", "PTRRecords", []field{{"ptrdname", host}}},
		{"SOA", "SOARecord", soaFields("minimumTTL")},
		{"SRV", "SRVRecords", []field{{"priority", short}, {"weight", short}, {"port", short}, {"target", host}}},
		{"TXT", "TXTRecords", []field{{"value", texts}}},
	}
	privateTypes = []*recordType{
		likePublic("A", "aRecords"), likePublic("AAAA", "aaaaRecords"), likePublic("CNAME", "cnameRecord"),
		likePublic("MX", "mxRecords"), likePublic("PTR", "ptrRecords"), likePublic("SRV", "srvRecords"),
		likePublic("TXT", "txtRecords"), {"SOA", "soaRecord", soaFields("minimumTtl")},
	}
)

func soaFields(minimum string) []field {
	return []field{
		{"host", host}, {"email", host},
		{"serialNumber", long}, {"refreshTime", long}, {"retryTime", long}, {"expireTime", long}, {minimum, long},
	}
}

func likePublic(name, key string) *recordType {
	return &recordType{name, key, typeAmong(publicTypes, name).fields}
}

// findType returns nil for a type that the service does not have.
func findType(name string, private bool) *recordType {
	if private {
		return typeAmong(privateTypes, name)
	}
	return typeAmong(publicTypes, name)
}

func typeAmong(types []*recordType, name string) *recordType {
	for _, t := range types {
		if strings.EqualFold(t.name, name) {
			return t
		}
	}
	return nil
}

// single reports whether a set has one record and not a list.
func (t *recordType) single() bool { return strings.HasSuffix(t.key, "Record") }

func (t *recordType) check(record object) *problem {
	var keys []string
	for _, f := range t.fields {
		if !f.kind.accepts(record[f.key]) {
			return badRequest("The value '%v' of %s is not valid in a record of type %s.", record[f.key], f.key, t.name)
		}
		keys = append(keys, f.key)
	}
	return checkKeys(record, keys...)
}

func (k kind) accepts(value any) bool {
	switch value := value.(type) {
	case int64:
		return value >= 0 && (k == short && value <= math.MaxUint16 || k == long && value <= math.MaxUint32)
	case string:
		addr, _ := netip.ParseAddr(value)
		return k == ipv4 && addr.Is4() ||
			k == ipv6 && addr.Is6() && addr.Zone() == "" ||
			k == host && (value == "." || isDomainName(strings.TrimSuffix(value, "."))) ||
			k == text && len(value) <= maxStringLength
	case []any:
		return k == texts && len(value) > 0 && !slices.ContainsFunc(value, func(v any) bool { return !text.accepts(v) })
	default:
		return false
	}
}

// format gives a record's fields with spaces between. The strings of a TXT record are joined, and not quoted.
func (t *recordType) format(record object) string {
	words := make([]string, len(t.fields))
	for i, f := range t.fields {
		if parts, ok := record[f.key].([]any); ok {
			words[i] = fmt.Sprint(parts...)
		} else {
			words[i] = fmt.Sprint(record[f.key])
		}
	}
	return strings.Join(words, " ")
}

// parse undoes format. What is wrong with a line is left for check to find.
func (t *recordType) parse(lines ...string) []object {
	records := make([]object, len(lines))
	for i, line := range lines {
		records[i] = object{}
		for j, word := range strings.SplitN(line, " ", len(t.fields)) {
			records[i][t.fields[j].key] = t.fields[j].kind.parse(word)
		}
	}
	return records
}

func (k kind) parse(word string) any {
	if number, err := strconv.ParseInt(word, 10, 64); err == nil && (k == short || k == long) {
		return number
	}
	if k != texts {
		return word
	}
	var parts []any
	for ; len(word) > maxStringLength; word = word[maxStringLength:] {
		parts = append(parts, word[:maxStringLength])
	}
	return append(parts, word)
}

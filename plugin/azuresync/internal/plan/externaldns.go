package plan

import (
	"regexp"
	"slices"
	"strings"
)

// externalDNSMayOwn returns the TXT record by which external-dns may claim a name. Its flags put any
// prefix or suffix on the name's first label, such as "a-api" or "owner.api", so doubt counts against an adoption.
func externalDNSMayOwn(name string, have []Record) (txt string, claimed bool) {
	for _, record := range have {
		if !record.isExternalDNSRegistry() {
			continue
		}
		explainedBy := func(qualifies func(other string) bool) bool {
			return slices.ContainsFunc(have, func(other Record) bool {
				return other.Type != TXT && other.Name != name && qualifies(other.Name) && mentions(record.Name, other.Name)
			})
		}
		if mentions(record.Name, name) {
			// "a-apiserver" speaks of apiserver, and not of api.
			claimed = !explainedBy(func(other string) bool { return strings.Contains(other, name) })
		} else if name == Wildcard && strings.Contains(record.Name, "cname") {
			// A flag replaces the star by any word.
			claimed = !explainedBy(func(string) bool { return true })
		}
		if claimed {
			return record.Name, true
		}
	}
	return "", false
}

func mentions(txt, name string) bool {
	first, rest, nested := strings.Cut(name, ".")
	if nested {
		var below bool
		if txt, below = strings.CutSuffix(txt, "."+rest); !below {
			return false
		}
	}
	return strings.Contains(txt, first)
}

// isExternalDNSRegistry reports whether the record is one in which external-dns notes what it owns.
func (r Record) isExternalDNSRegistry() bool {
	return r.Type == TXT && len(r.Values) > 0 &&
		!slices.ContainsFunc(r.Values, func(value string) bool { return !strings.Contains(value, "heritage=external-dns") })
}

var externalDNSOwner = regexp.MustCompile(`external-dns/owner=([^,"\\]+)`)

// externalDNSRecords returns which of a zone's records are certainly external-dns's, by their index.
// These may go with the zone, so here doubt counts as someone else's.
func externalDNSRecords(have []Record) map[int]bool {
	owned := map[int]bool{}
	for i, txt := range have {
		if !txt.isExternalDNSRegistry() {
			continue
		}
		owned[i] = true
		// "a-x-a-www" could speak of www, and does speak of x-a-www.
		best := -1
		for j, record := range have {
			if txt.registers(record) && (best < 0 || len(record.Name) > len(have[best].Name)) {
				best = j
			}
		}
		if best >= 0 {
			owned[best] = true
		}
	}
	return owned
}

// registers reports whether a TXT record has a name that external-dns gives for the record: the record's own,
// or TYPE-NAME with a prefix that ends in a separator, or with the owner's ID as prefix or suffix.
func (r Record) registers(record Record) bool {
	if r.Name == record.Name {
		return record.givesAddress()
	}
	first, rest, nested := strings.Cut(record.Name, ".")
	name, below := strings.CutSuffix(r.Name, "."+rest)
	if nested && !below {
		return false
	}
	var owner string
	if match := externalDNSOwner.FindStringSubmatch(r.Values[0]); match != nil {
		owner = strings.ToLower(match[1])
	}
	labels := []string{first}
	if first == Wildcard {
		labels = []string{"wildcard", "star", "any"} // the usual values of --txt-wildcard-replacement
	}
	return slices.ContainsFunc(labels, func(label string) bool {
		prefix, suffix, found := strings.Cut(name, strings.ToLower(string(record.Type))+"-"+label)
		const separators = "-._"
		return found && (prefix == "" || prefix == owner || strings.TrimRight(prefix, separators) != prefix) &&
			(suffix == "" || strings.TrimLeft(suffix, separators) == owner)
	})
}

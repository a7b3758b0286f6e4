package plan

import (
	"slices"
	"strings"
)

// externalDNSClaim returns the TXT record by which external-dns may claim a name. Its flags put any
// prefix or suffix on the name's first label, such as "a-api" or "owner.api", so doubt counts as a claim.
func externalDNSClaim(name string, have []Record) (txt string, claimed bool) {
	for _, record := range have {
		if record.Type != TXT || !strings.Contains(strings.Join(record.Values, ""), "heritage=external-dns") {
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

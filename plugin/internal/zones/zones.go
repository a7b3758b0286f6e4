// Package zones matches names against zones without allocating, which CoreDNS's own helpers do for each zone.
package zones

import (
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// Contains reports whether name is at or below zone. Both are fully qualified and in lower case.
func Contains(zone, name string) bool {
	if zone == "." || name == zone {
		return strings.HasSuffix(name, ".")
	}
	// IsFqdn is true if what is left ends in a dot that no backslash escapes.
	rest, found := strings.CutSuffix(name, zone)
	return found && dns.IsFqdn(rest)
}

// List is zones, fully qualified and in lower case.
type List []string

// Contains reports whether a lower-case name is in any of the zones.
func (l List) Contains(name string) bool {
	return slices.ContainsFunc(l, func(zone string) bool { return Contains(zone, name) })
}

// Lower folds case as DNS does (RFC 4343, section 3), and so keeps every offset.
func Lower(name string) string {
	var folded []byte
	for i := range len(name) {
		if c := name[i]; 'A' <= c && c <= 'Z' {
			if folded == nil {
				folded = []byte(name)
			}
			folded[i] = c + 'a' - 'A'
		}
	}
	if folded == nil {
		return name
	}
	return string(folded)
}

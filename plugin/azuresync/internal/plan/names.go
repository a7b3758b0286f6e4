package plan

import (
	"fmt"
	"regexp"
	"strings"
)

// These names have a fixed meaning in a cluster's zone.
const (
	Apex      = "@"
	Wildcard  = "*"
	API       = "api"
	APIServer = "apiserver"
	Ingress   = "ingress"
)

// maxNameLength is that of a name in text, without its final dot (RFC 1035, section 2.3.4).
const maxNameLength = 253

var labelForm = regexp.MustCompile(`^[a-z0-9_]([-a-z0-9_]{0,61}[a-z0-9_])?$`)

// Fold returns a name in lower case, with no final dot.
func Fold(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// CheckName returns an error unless a folded name is a host name.
// Nothing that passes needs escaping in a URL, where the SDK pastes record names as they are.
func CheckName(name string) error {
	if len(name) > maxNameLength {
		return fmt.Errorf("%.60q... is longer than %d characters", name, maxNameLength)
	}
	for label := range strings.SplitSeq(name, ".") {
		if !labelForm.MatchString(label) {
			return fmt.Errorf("%q is not a DNS name", name)
		}
	}
	return nil
}

// Relative returns a folded name as the zone's records spell it, and whether it is in the zone.
func Relative(name, zone string) (string, bool) {
	if name == zone {
		return Apex, true
	}
	return strings.CutSuffix(name, "."+zone)
}

// AtOrBelow reports whether name is parent, or lies under it.
func AtOrBelow(name, parent string) bool {
	_, inside := Relative(name, parent)
	return inside
}

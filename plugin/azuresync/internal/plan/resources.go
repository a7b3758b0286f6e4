// Package plan compares what a cluster should have in Azure with what is there, and returns the
// changes that its ownership marks allow. It does no I/O, and knows neither Azure's SDK nor Kubernetes.
package plan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// GroupID names a resource group.
type GroupID struct{ Subscription, Name string }

func (g GroupID) String() string {
	return "/subscriptions/" + g.Subscription + "/resourceGroups/" + g.Name
}

// Form returns a check that a text matches a pattern. what says what it then is.
func Form(pattern, what string) func(string) error {
	form := regexp.MustCompile(pattern)
	return func(text string) error {
		if !form.MatchString(text) {
			return fmt.Errorf("%q is not %s", text, what)
		}
		return nil
	}
}

const (
	subscriptionForm = `[0-9A-Za-z][-0-9A-Za-z]{0,63}`
	groupForm        = `[-\pL\pN_().]{0,89}[-\pL\pN_()]`
	networkPrefix    = `(?i)^/subscriptions/(` + subscriptionForm + `)/resourceGroups/(` + groupForm + `)/providers/Microsoft\.Network/`
)

// Nothing that passes these checks needs escaping in a URL.
var (
	CheckSubscription = Form("^"+subscriptionForm+"$", "a subscription ID")
	CheckGroupName    = Form("^"+groupForm+"$", "the name of a resource group")
	CheckVNet         = Form(networkPrefix+`virtualNetworks/[-\w.]{1,64}$`,
		"a network's id, such as /subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.Network/virtualNetworks/NAME")
)

// ZoneID names a DNS zone. Name is in lower case, with no final dot.
type ZoneID struct {
	Group   GroupID
	Name    string
	Private bool
}

// String returns the zone's ARM id.
func (z ZoneID) String() string {
	if z.Private {
		return z.Group.String() + "/providers/Microsoft.Network/privateDnsZones/" + z.Name
	}
	return z.Group.String() + "/providers/Microsoft.Network/dnsZones/" + z.Name
}

// Is reports whether both name one zone. Azure ignores case.
func (z ZoneID) Is(other ZoneID) bool { return strings.EqualFold(z.String(), other.String()) }

var publicZoneForm = regexp.MustCompile(networkPrefix + `dnsZones/([^/]+)$`)

// ParsePublicZone reads an ARM id, which must be that of a public zone with the name.
func ParsePublicZone(id, name string) (ZoneID, bool) {
	parts := publicZoneForm.FindStringSubmatch(id)
	if parts == nil || Fold(parts[3]) != name {
		return ZoneID{}, false
	}
	return ZoneID{Group: GroupID{parts[1], parts[2]}, Name: name}, true
}

// FQDN returns the full name of a record, with no final dot.
func (z ZoneID) FQDN(name string) string {
	if name == Apex {
		return z.Name
	}
	return name + "." + z.Name
}

// Group is a resource group.
type Group struct {
	ID       GroupID
	Location string
	Labels   Labels
}

// Zone is a zone without its contents.
type Zone struct {
	ID          ZoneID
	NameServers []string
	Labels      Labels
	ETag        string
}

// Link joins a private zone to a virtual network.
type Link struct {
	Name, VNet string
	// Failed says that Azure could not complete it.
	Failed bool
	Labels Labels
	ETag   string
}

// Type is a record type, as Azure spells it.
type Type string

// These are the types that plans look into.
const (
	A     Type = "A"
	AAAA  Type = "AAAA"
	CNAME Type = "CNAME"
	NS    Type = "NS"
	SOA   Type = "SOA"
	TXT   Type = "TXT"
)

// Record is a record set. Name is relative to the zone, and in lower case.
type Record struct {
	Name   string
	Type   Type
	TTL    int64
	Values []string
	Labels Labels
	ETag   string
}

// givesAddress reports whether a lookup of the record's name for an address would use it.
func (r Record) givesAddress() bool { return r.Type == A || r.Type == AAAA || r.Type == CNAME }

// comesWithZone reports whether Azure made the record with the zone.
func (r Record) comesWithZone() bool { return r.Name == Apex && (r.Type == SOA || r.Type == NS) }

// sameValues ignores order, case and final dots, which Azure keeps as they were sent.
func sameValues(a, b []string) bool { return slices.Equal(canonical(a), canonical(b)) }

func canonical(values []string) []string {
	folded := make([]string, len(values))
	for i, value := range values {
		folded[i] = Fold(value)
	}
	slices.Sort(folded)
	return folded
}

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

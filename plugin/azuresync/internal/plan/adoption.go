package plan

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Namesake is another Cluster with the same name, and so with the same name in the base zone.
type Namesake struct {
	Cluster ClusterKey
	// Rival says that it is living, and could be using the same zone.
	Rival bool
	// SameAPI says that its objects give the same address for the API, as those of a copy do.
	SameAPI bool
}

// Evidence is what a Cluster's objects say about whose its name is.
type Evidence struct {
	// HasAPI is false for a kind that has no api record.
	HasAPI bool
	API    Target
	// Provisioned says that dns-operator-azure would have written for the Cluster.
	Provisioned bool
}

// HasRival reports whether a living Cluster might be the one that the name's DNS serves.
func (c Planner) HasRival() bool {
	return slices.ContainsFunc(c.Namesakes, func(n Namesake) bool { return n.Rival })
}

// WithoutAdoption returns the Planner that goes only by its own marks.
func (c Planner) WithoutAdoption() Planner {
	c.Adopt, c.Former = false, nil
	return c
}

// MayAdopt reports whether the DNS at a Cluster's name is known to be that Cluster's. zone is nil if there is none.
// An api record that leads to the Cluster is proof. A Cluster needs that proof if it is being deleted, or if the marks
// name another namespace. For any other Cluster it is enough that it has no rival.
func (c Planner) MayAdopt(p Parent, zone *Actual, e Evidence) bool {
	var labels Labels
	switch delegation := p.Delegation(); {
	case delegation != nil:
		labels = delegation.Labels
	case zone != nil && !zone.Labels.isVacant():
		labels = zone.Labels
	default:
		return !c.Deleting
	}
	actual := cmp.Or(zone, new(Actual)).Records
	hasTwin := slices.ContainsFunc(c.Namesakes, func(n Namesake) bool { return n.Rival && n.SameAPI })
	proven := e.API.Known() && leadsTo(actual, API, e.API) && !hasTwin

	switch mark, marked := labels.Mark(); {
	case c.ownership(labels) == mine || proven:
		return true
	case c.Deleting:
		return false
	case mark.Cluster == c.Cluster:
		return true
	case marked:
		return !e.HasAPI && !leadsTo(actual, API, Target{}) && !c.HasRival()
	}
	return e.Provisioned && !c.HasRival()
}

// isOutdated reports whether the A record at a name is one of dns-operator-azure's to repair. The operator
// gives api and apiserver one address, so an apiserver that differs from api is someone else's.
func (d *zoneDiff) isOutdated(name string) bool {
	operators := func(name string) []string {
		_, mayBeOwned := externalDNSMayOwn(name, d.zone.Records)
		for _, r := range at(d.zone.Records, name) {
			if r.Type == A && len(r.Values) == 1 && d.ownership(r.Labels) == unmarked && !mayBeOwned {
				return r.Values
			}
		}
		return nil
	}
	if !d.desired.RepairsAPI || name != API && name != APIServer {
		return false
	}
	api, _ := d.desired.find(API)
	old := operators(API)
	return old != nil && !leadsTo(d.zone.Records, API, api.Target) && sameValues(old, operators(name))
}

// externalDNSMayOwn returns the TXT record by which external-dns may claim a name. Its flags put any
// prefix or suffix on the name's first label, such as "a-api" or "owner.api", so doubt counts against an adoption.
func externalDNSMayOwn(name string, actual []Record) (txt string, claimed bool) {
	for _, record := range actual {
		if !record.isExternalDNSRegistry() {
			continue
		}
		explainedBy := func(qualifies func(other string) bool) bool {
			return slices.ContainsFunc(actual, func(other Record) bool {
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
// These may be deleted with the zone, so a record in doubt is left out.
func externalDNSRecords(actual []Record) map[int]bool {
	owned := map[int]bool{}
	for i, txt := range actual {
		if !txt.isExternalDNSRegistry() {
			continue
		}
		owned[i] = true
		// "a-x-a-www" could speak of www, and does speak of x-a-www.
		best := -1
		for j, record := range actual {
			if txt.registers(record) && (best < 0 || len(record.Name) > len(actual[best].Name)) {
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

package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// maxValues is how many records Azure allows in a set.
const maxValues = 20

// Target is where a name leads: to addresses, or else to a folded host name.
// The zero Target is one that is not known now.
type Target struct {
	Addrs []netip.Addr
	Alias string
}

// Known reports whether the target leads anywhere.
func (t Target) Known() bool { return len(t.Addrs) > 0 || t.Alias != "" }

// Want is a name that a zone should have. While its target is unknown, its records stay as they are.
type Want struct {
	Name string
	Target
	// Incomplete says that a part of the target is not known, which may be all of an address family.
	Incomplete bool
}

// Desired is what one Cluster should have in a zone. Where it has api and apiserver, they come first.
type Desired struct {
	Wants []Want
	TTL   int64
	// Partial says that more names may be wanted, so that no name is removed.
	Partial bool
	// RepairsAPI has the records that dns-operator-azure left for the API taken over, although their address is out of date.
	RepairsAPI bool
	// VNet is the network that a private zone should be linked to. While it is empty, links stay as they are.
	VNet string
}

func (w Desired) find(name string) (Want, bool) {
	i := slices.IndexFunc(w.Wants, func(want Want) bool { return want.Name == name })
	if i < 0 {
		return Want{}, false
	}
	return w.Wants[i], true
}

// Peer is another Cluster that wants the same private zone.
type Peer struct {
	Cluster ClusterKey
	Desired Desired
}

// Values returns the target as the values of records, in order.
func (t Target) Values() (values []string) {
	for _, addr := range slices.Compact(slices.SortedFunc(slices.Values(t.Addrs), netip.Addr.Compare)) {
		values = append(values, addr.String())
	}
	if t.Alias != "" {
		return []string{t.Alias}
	}
	return values
}

// sets returns the record sets that give the target, and how many addresses they have no room for.
func (w Want) sets(ttl int64) (sets map[Type]Record, dropped int) {
	sets = map[Type]Record{}
	for _, value := range w.Values() {
		kind := A
		if w.Alias != "" {
			kind = CNAME
		} else if strings.Contains(value, ":") {
			kind = AAAA
		}
		if len(sets[kind].Values) == maxValues {
			dropped++
		} else {
			sets[kind] = Record{Name: w.Name, Type: kind, TTL: ttl, Values: append(sets[kind].Values, value)}
		}
	}
	return sets, dropped
}

// Actual is a zone with its contents.
type Actual struct {
	Zone
	Records []Record

	// The other fields are for a private zone.
	Links []Link
	// Shared says that several Clusters may want the zone. Peers are the others that do.
	Shared bool
	Peers  []Peer
	// Hubs are further networks to link the zone to.
	Hubs []string
}

// After returns the zone as a change leaves it, unless that deletes it.
func (a Actual) After(change Change) Actual {
	if ZoneOf(change) != a.ID {
		return a
	}
	switch c := change.(type) {
	case RecordChange:
		a.Records = c.After(a.Records)
	case ZoneChange:
		a.Zone = *cmp.Or(c.New, c.Old)
	case LinkChange:
		a.Links = slices.DeleteFunc(slices.Clone(a.Links), func(l Link) bool { return l.Name == cmp.Or(c.New, c.Old).Name })
		if c.New != nil {
			a.Links = append(a.Links, *c.New)
		}
	}
	return a
}

// Has reports whether the zone has a record of any type at a full name.
func (a Actual) Has(fqdn string) bool {
	return slices.ContainsFunc(a.Records, func(r Record) bool { return a.ID.FQDN(r.Name) == fqdn })
}

// IsLinked reports whether a network sees the zone. While the network is not known links stay as they are, so any will do.
func (a Actual) IsLinked(vnet string) bool {
	return slices.ContainsFunc(a.Links, func(l Link) bool { return !l.Failed && (vnet == "" || l.isTo(vnet)) })
}

func at(records []Record, name string) (found []Record) {
	for _, record := range records {
		if record.Name == name {
			found = append(found, record)
		}
	}
	return found
}

// HasAPI reports whether a zone's api and apiserver lead to the target, whoever wrote them.
// While the target is not known, the records that they have are held, so any will do.
func HasAPI(actual []Record, api Target) bool {
	return leadsTo(actual, API, api) && leadsTo(actual, APIServer, api)
}

// leadsTo reports whether a name gives the target, or any address if that is not known.
func leadsTo(actual []Record, name string, target Target) bool {
	answers := map[Type]Record{}
	for _, record := range at(actual, name) {
		if record.Type == NS {
			return false
		}
		if record.givesAddress() && len(record.Values) > 0 {
			answers[record.Type] = record
		}
	}
	sets, _ := Want{Name: name, Target: target}.sets(0)
	asWanted := maps.EqualFunc(answers, sets, func(a, b Record) bool { return sameValues(a.Values, b.Values) })
	return len(answers) > 0 && (asWanted || !target.Known())
}

// Restore plans that a name which is still desired gets its old records back, as far as no successor has taken their place.
func (c Planner) Restore(zone Actual, desired Desired, old Want) (changes []Change) {
	if _, wanted := desired.find(old.Name); !wanted && !desired.Partial {
		return nil
	}
	sets, _ := old.sets(desired.TTL)
	for kind, set := range sets {
		inTheWay := func(r Record) bool { return r.Type == kind || r.Type == CNAME || kind == CNAME }
		if set.Labels = set.Labels.with(c.mark()); !slices.ContainsFunc(at(zone.Records, old.Name), inTheWay) {
			changes = append(changes, RecordChange{Zone: zone.ID, New: &set})
		}
	}
	return changes
}

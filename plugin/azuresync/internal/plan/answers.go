package plan

import (
	"maps"
	"slices"
)

// HasAPI reports whether a zone's api and apiserver lead to the target, whoever wrote them.
// While the target is not known, the records that they have are held, so any will do.
func HasAPI(have []Record, api Target) bool {
	return leadsTo(have, API, api) && leadsTo(have, APIServer, api)
}

// leadsTo reports whether a name gives the target, or any address if that is not known.
func leadsTo(have []Record, name string, target Target) bool {
	d := zoneDiff{have: have}
	answers := map[Type]Record{}
	for _, record := range d.at(name) {
		if record.Type == NS {
			return false
		}
		if record.givesAddress() && len(record.Values) > 0 {
			answers[record.Type] = record
		}
	}
	asWanted := maps.EqualFunc(answers, d.sets(Want{Name: name, Target: target}), func(a, b Record) bool { return sameValues(a.Values, b.Values) })
	return len(answers) > 0 && (asWanted || !target.Known())
}

// leadsSomewhere reports whether an alias, followed through the zone as the plan will leave it, reaches an
// address or another zone. A name with no record does neither: the wildcard would catch it, and may lead back.
func (d *zoneDiff) leadsSomewhere(want Want) bool {
	visited := []string{want.Name}
	for alias := want.Alias; ; {
		name, inside := Relative(alias, d.zone.Name)
		if !inside {
			return true
		}
		if slices.Contains(visited, name) {
			return false
		}
		visited = append(visited, name)

		next, exists := d.aliasAfter(name)
		if !exists || next == "" {
			return exists
		}
		alias = next
	}
}

// aliasAfter returns whether a name will give an address, and its alias if that is through a CNAME.
func (d *zoneDiff) aliasAfter(name string) (alias string, exists bool) {
	want, wanted := d.desired.find(name)
	_, hasHeir := d.heirOf(name)
	for _, record := range d.at(name) {
		replaced := d.Owns(record.Labels) && (want.Known() || !wanted && !hasHeir && !d.desired.Partial)
		switch {
		case replaced || record.isVacant() || !record.givesAddress():
		case record.Type == CNAME && len(record.Values) > 0:
			return Fold(record.Values[0]), true
		default:
			return "", true
		}
	}
	return want.Alias, want.Known()
}

// Restore plans that records which made room for others come back, as far as the room is still empty.
func Restore(zone ZoneID, have, displaced []Record) (changes []Change) {
	for _, old := range displaced {
		inTheWay := func(r Record) bool {
			return r.Name == old.Name && (r.Type == old.Type || r.Type == CNAME || old.Type == CNAME)
		}
		if !slices.ContainsFunc(have, inTheWay) {
			changes = append(changes, RecordChange{Zone: zone, New: &old})
		}
	}
	return changes
}

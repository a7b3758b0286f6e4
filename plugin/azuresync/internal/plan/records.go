package plan

import (
	"cmp"
	"slices"
)

// zoneDiff plans the records of one zone for one Cluster.
type zoneDiff struct {
	Planner
	Plan
	zone    Actual
	desired Desired
	// adopted is set once a record without a mark has been taken over.
	adopted bool
}

// Records plans the records of a Cluster's public zone.
func (c Planner) Records(zone ZoneID, actual []Record, desired Desired) Plan {
	return c.diff(Actual{Zone: Zone{ID: zone}, Records: actual}, desired).Plan
}

func (c Planner) diff(zone Actual, desired Desired) *zoneDiff {
	d := &zoneDiff{Planner: c, zone: zone, desired: desired}
	// An outdated apiserver is known only by having api's old address, so it is repaired first.
	wants := slices.Clone(d.desired.Wants)
	if d.isOutdated(APIServer) {
		slices.Reverse(wants[:2])
	}
	var removals Plan
	for _, want := range wants {
		switch {
		case !want.Known():
			d.hold(want.Name)
		case want.Alias == "" || d.leadsSomewhere(want) || want.Name == Wildcard && !d.zone.ID.Private:
			// The target of a public wildcard may be external-dns's to add later.
			d.keep(want)
		case want.Name == Wildcard:
			// Without a record at its target, the wildcard would answer for that name too, and loop.
			for _, record := range d.ownedAt(Wildcard) {
				removals.add(RecordChange{Zone: d.zone.ID, Old: &record})
			}
		default:
			d.hold(want.Name)
			if !slices.ContainsFunc(at(d.zone.Records, want.Name), Record.givesAddress) {
				d.report(AddressUnknown, "%s cannot be a CNAME to %s, which leads to no address in the same zone", d.zone.ID.FQDN(want.Name), want.Alias)
			}
		}
	}
	d.join(removals)

	// In order of names, the wildcard goes before its target.
	for _, record := range slices.SortedFunc(slices.Values(d.zone.Records), func(a, b Record) int { return cmp.Compare(a.Name, b.Name) }) {
		if _, wanted := d.desired.find(record.Name); wanted || !d.Owns(record.Labels) || !record.givesAddress() {
			continue
		}
		switch peer, isWanted := d.peerThatWants(record.Name); {
		case d.desired.Partial:
			d.setMark(record, d.mark())
		case isWanted:
			d.setMark(record, d.markFor(peer))
		default:
			d.add(RecordChange{Zone: d.zone.ID, Old: &record})
		}
	}
	return d
}

func (d *zoneDiff) ownedAt(name string) []Record {
	return slices.DeleteFunc(at(d.zone.Records, name), func(r Record) bool { return !d.Owns(r.Labels) || !r.givesAddress() })
}

func (d *zoneDiff) peerThatWants(name string) (ClusterKey, bool) {
	for _, peer := range d.zone.Peers {
		if _, wanted := peer.Desired.find(name); wanted {
			return peer.Cluster, true
		}
	}
	return ClusterKey{}, false
}

// hold leaves a name's data alone.
func (d *zoneDiff) hold(name string) {
	for _, record := range d.ownedAt(name) {
		d.setMark(record, d.mark())
	}
}

func (d *zoneDiff) setMark(old Record, mark Mark) {
	if present, _ := old.Labels.Mark(); present != mark {
		marked := old
		marked.Labels = old.Labels.with(mark)
		d.add(RecordChange{Zone: d.zone.ID, Old: &old, New: &marked})
	}
}

// keep makes a name lead to its target, unless someone else has it.
func (d *zoneDiff) keep(want Want) {
	missing, dropped := want.sets(d.desired.TTL)
	if dropped > 0 {
		d.notice("%s lacks %d of its addresses: Azure allows %d in a set", d.zone.ID.FQDN(want.Name), dropped, maxValues)
	}
	var surplus []Record
	free := true
	for _, old := range at(d.zone.Records, want.Name) {
		set, wanted := missing[old.Type]
		delete(missing, old.Type)
		equal := wanted && sameValues(old.Values, set.Values)
		outdated := !equal && old.Type == A && d.isOutdated(old.Name)
		switch whose := d.ownership(old.Labels); {
		case wanted && (d.Owns(old.Labels) || old.isVacant() || outdated):
			d.update(old, set)
		case old.isVacant():
			if old.Type == CNAME || want.Alias != "" {
				surplus = append(surplus, old)
			}
		case d.Owns(old.Labels) && old.givesAddress() || outdated:
			surplus = append(surplus, old)
		case equal && whose == sibling && d.zone.Shared:
		case equal && whose == unmarked && d.Adopt:
			if txt, claimed := externalDNSMayOwn(old.Name, d.zone.Records); claimed {
				free = false
				d.report(Conflict, "%s is not adopted: external-dns claims it by the TXT record %s", d.zone.ID.describeRecord(old), d.zone.ID.FQDN(txt))
			} else {
				d.adopted = true
				d.update(old, set)
			}
		case old.givesAddress() || old.Type == NS || want.Alias != "":
			// Other types can stand beside addresses, but nothing beside a CNAME (RFC 2181, section 10.1).
			free = false
			d.report(Conflict, "%s %s%s", d.zone.ID.describeRecord(old), old.Labels.describeOwner(), adoptHint(equal && whose == unmarked))
		}
	}
	if !free {
		return
	}

	// A CNAME and an address cannot overlap. From one address family to the other, there need be no gap.
	var first, last Plan
	for _, old := range surplus {
		if old.Type == CNAME || want.Alias != "" {
			first.add(RecordChange{Zone: d.zone.ID, Old: &old, MakesRoom: true})
		} else if !want.Incomplete {
			last.add(RecordChange{Zone: d.zone.ID, Old: &old})
		}
	}
	d.join(first)
	for _, kind := range []Type{A, AAAA, CNAME} {
		if set, found := missing[kind]; found {
			set.Labels = set.Labels.with(d.mark())
			d.add(RecordChange{Zone: d.zone.ID, New: &set})
		}
	}
	d.join(last)
}

func adoptHint(adoptable bool) string {
	if adoptable {
		return "; its data is as wanted, so adopt can take it over"
	}
	return ""
}

func (d *zoneDiff) update(old, set Record) {
	if d.ownership(old.Labels) != mine || old.TTL != set.TTL || !sameValues(old.Values, set.Values) {
		set.Labels = old.Labels.with(d.mark())
		d.add(RecordChange{Zone: d.zone.ID, Old: &old, New: &set})
	}
}

// leadsSomewhere reports whether an alias, followed through the zone as the plan will leave it, reaches an
// address or another zone. A name with no record does neither: the wildcard would catch it, and may lead back.
func (d *zoneDiff) leadsSomewhere(want Want) bool {
	visited := []string{want.Name}
	for alias := want.Alias; ; {
		name, inside := Relative(alias, d.zone.ID.Name)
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
	_, wantedByPeer := d.peerThatWants(name)
	for _, record := range at(d.zone.Records, name) {
		replaced := d.Owns(record.Labels) && (want.Known() || !wanted && !wantedByPeer && !d.desired.Partial)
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

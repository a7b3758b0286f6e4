package plan

import "slices"

// delegationTTL is that of the NS records in the base zone.
const delegationTTL = 3600

// Parent is what the base zone holds at, above and below one name.
type Parent struct {
	Zone ZoneID
	Name string
	// Records may hold others too.
	Records []Record
}

// Concerns reports whether a record of the base zone bears on the delegation of name.
func (r Record) Concerns(name string) bool {
	return AtOrBelow(r.Name, name) || r.Type == NS && AtOrBelow(name, r.Name)
}

// Delegation returns the NS record at the name, whoever has it, or nil. One that was emptied is none.
func (p Parent) Delegation() *Record {
	if record := p.recordSet(); record != nil && !record.isVacant() {
		return record
	}
	return nil
}

func (p Parent) recordSet() *Record {
	for _, record := range p.Records {
		if record.Name == p.Name && record.Type == NS {
			return &record
		}
	}
	return nil
}

// leadsTo reports whether the name is delegated to the zone, which may be nil.
func (p Parent) leadsTo(zone *Zone) bool {
	delegation := p.Delegation()
	return delegation != nil && zone != nil && sameValues(delegation.Values, zone.NameServers)
}

func (p Parent) namesAnyServerOf(zone Zone) bool {
	delegation, servers := p.Delegation(), canonical(zone.NameServers)
	return delegation != nil && slices.ContainsFunc(delegation.Values, func(server string) bool { return slices.Contains(servers, Fold(server)) })
}

// HasUnmarkedDelegation reports whether the name is delegated by someone who leaves no mark, such as dns-operator-azure.
func (p Parent) HasUnmarkedDelegation() bool {
	delegation := p.Delegation()
	return delegation != nil && Planner{}.ownership(delegation.Labels) == unmarked
}

// HoldsDelegation reports whether the name's delegation is the Cluster's.
func (c Planner) HoldsDelegation(p Parent) bool {
	delegation := p.Delegation()
	return delegation != nil && c.Owns(delegation.Labels)
}

// DelegatedZone returns the zone in the mark of the Cluster's delegation.
func (c Planner) DelegatedZone(p Parent) (ZoneID, bool) {
	if !c.HoldsDelegation(p) {
		return ZoneID{}, false
	}
	mark, _ := p.Delegation().Labels.Mark()
	return ParsePublicZone(mark.Zone, p.Zone.FQDN(p.Name))
}

// Excluded reports whether the name's delegation is marked for someone else, so that no zone can matter.
func (c Planner) Excluded(p Parent) bool {
	delegation := p.Delegation()
	return delegation != nil && c.isOthers(delegation.Labels)
}

// CheckParent returns a Problem if the name is someone else's, in which case nothing may be written
// under it anywhere. zone is the Cluster's zone of that name, or nil.
func (c Planner) CheckParent(p Parent, zone *Zone) error {
	if zone != nil && c.isOthers(zone.Labels) {
		return NameTaken.With("%s %s", zone.ID.describe(), zone.Labels.holder())
	}
	if c.HoldsDelegation(p) || p.leadsTo(zone) && p.HasUnmarkedDelegation() {
		return nil
	}
	for _, record := range p.Records {
		if record.Concerns(p.Name) && !record.isVacant() {
			return NameTaken.With("%s in the base zone %s", p.Zone.describeRecord(record), record.Labels.holder())
		}
	}
	return nil
}

// NewZone returns the change that creates a zone.
func (c Planner) NewZone(id ZoneID) ZoneChange {
	return ZoneChange{New: &Zone{ID: id, Labels: c.stamp(nil)}}
}

func (c Planner) stampZone(old Zone) ZoneChange { return relabelZone(old, c.stamp(old.Labels)) }

func markZone(old Zone, mark Mark) ZoneChange { return relabelZone(old, old.Labels.with(mark)) }

func relabelZone(old Zone, labels Labels) ZoneChange {
	relabelled := old
	relabelled.Labels = labels
	return ZoneChange{Old: &old, New: &relabelled}
}

// isCAPZs is false for a zone with a mark, to which a policy may have copied the tags of CAPZ's group.
func (z Zone) isCAPZs() bool {
	return z.Labels.hasPrefix(capzTagPrefix) && !z.Labels.hasPrefix(keyPrefix)
}

// Delegate plans the delegation to a zone, once CheckParent has passed.
func (c Planner) Delegate(p Parent, zone Zone) (plan Plan) {
	for _, record := range p.Records {
		if record.Concerns(p.Name) && !record.isVacant() && (record.Name != p.Name || record.Type != NS) {
			plan.report(Conflict, "%s in the base zone %s, and overlaps the delegation of %s",
				p.Zone.describeRecord(record), record.Labels.holder(), zone.ID.Name)
		}
	}

	old := p.recordSet()
	adopting := old != nil && !old.isVacant() && !c.Owns(old.Labels)
	if adopting && !c.Adopt {
		plan.report(Conflict, "%s %s%s", p.Zone.describeRecord(*old), old.Labels.holder(), adoptHint(true))
		return plan
	}
	// The zone is marked first: once the delegation is, nothing shows that they went together.
	if whose := c.ownership(zone.Labels); !zone.isCAPZs() && (whose == inherited || whose == unmarked && adopting || zone.Labels.isVacant()) {
		plan.add(c.stampZone(zone))
	}

	mark := c.mark()
	mark.Zone = zone.ID.String()
	delegation := Record{Name: p.Name, Type: NS, TTL: delegationTTL, Values: zone.NameServers, Labels: Labels{}.with(mark)}
	if old != nil {
		delegation.Labels = old.Labels.with(mark)
		if marked, _ := c.DelegatedZone(p); marked.Is(zone.ID) && c.ownership(old.Labels) == mine && old.TTL == delegationTTL && p.leadsTo(&zone) {
			return plan
		}
	}
	plan.add(RecordChange{Zone: p.Zone, Old: old, New: &delegation})
	return plan
}

// LeadsToServers reports whether the name is delegated to exactly these name servers, whoever wrote that.
func (p Parent) LeadsToServers(servers []string) bool {
	return len(servers) > 0 && p.leadsTo(&Zone{NameServers: servers})
}

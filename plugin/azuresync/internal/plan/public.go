package plan

import (
	"slices"
	"strings"
	"time"
)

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

// LeadsTo reports whether the name is delegated to exactly the zone's name servers, whoever wrote that.
func (p Parent) LeadsTo(zone Zone) bool {
	delegation := p.Delegation()
	return delegation != nil && len(zone.NameServers) > 0 && sameValues(delegation.Values, zone.NameServers)
}

func (p Parent) namesAnyServerOf(zone Zone) bool {
	delegation, servers := p.Delegation(), canonical(zone.NameServers)
	return delegation != nil && slices.ContainsFunc(delegation.Values, func(server string) bool { return slices.Contains(servers, Fold(server)) })
}

// HasUnmarkedDelegation reports whether the name is delegated by someone who leaves no mark, such as dns-operator-azure.
func (p Parent) HasUnmarkedDelegation() bool {
	delegation := p.Delegation()
	return delegation != nil && !delegation.Labels.hasMarkKey()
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

// DelegatedForOther reports whether the name's delegation is marked for someone else, so that no zone can matter.
func (c Planner) DelegatedForOther(p Parent) bool {
	delegation := p.Delegation()
	return delegation != nil && c.isOthers(delegation.Labels)
}

// CheckParent returns a Problem if the name is someone else's, in which case nothing may be written
// under it anywhere. zone is the Cluster's zone of that name, or nil.
func (c Planner) CheckParent(p Parent, zone *Actual) error {
	if zone != nil && c.isOthers(zone.Labels) {
		return NameTaken.With("%s %s", zone.ID.describe(), zone.Labels.describeOwner())
	}
	if c.HoldsDelegation(p) || zone != nil && p.LeadsTo(zone.Zone) && p.HasUnmarkedDelegation() {
		return nil
	}
	for _, record := range p.Records {
		if record.Concerns(p.Name) && !record.isVacant() {
			return NameTaken.With("%s in the base zone %s", p.Zone.describeRecord(record), record.Labels.describeOwner())
		}
	}
	return nil
}

// NewZone returns the change that creates a zone.
func (c Planner) NewZone(id ZoneID) ZoneChange {
	return ZoneChange{New: &Zone{ID: id, Labels: c.markAndTag(nil)}}
}

func (c Planner) markAndTagZone(old Zone) ZoneChange {
	return relabelZone(old, c.markAndTag(old.Labels))
}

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
				p.Zone.describeRecord(record), record.Labels.describeOwner(), zone.ID.Name)
		}
	}

	old := p.recordSet()
	adopting := old != nil && !old.isVacant() && !c.Owns(old.Labels)
	if adopting && !c.Adopt {
		plan.report(Conflict, "%s %s%s", p.Zone.describeRecord(*old), old.Labels.describeOwner(), adoptHint(true))
		return plan
	}
	// The unmarked delegation is the proof that the zone may be adopted. So the zone is marked first, in case the work is cut short.
	if whose := c.ownership(zone.Labels); !zone.isCAPZs() && (whose == inherited || whose == unmarked && adopting || zone.Labels.isVacant()) {
		plan.add(c.markAndTagZone(zone))
	}

	mark := c.mark()
	mark.Zone = zone.ID.String()
	delegation := Record{Name: p.Name, Type: NS, TTL: delegationTTL, Values: zone.NameServers, Labels: Labels{}.with(mark)}
	if old != nil {
		delegation.Labels = old.Labels.with(mark)
		if marked, _ := c.DelegatedZone(p); marked.Is(zone.ID) && c.ownership(old.Labels) == mine && old.TTL == delegationTTL && p.LeadsTo(zone) {
			return plan
		}
	}
	plan.add(RecordChange{Zone: p.Zone, Old: old, New: &delegation})
	return plan
}

// This is the one rule for deleting a public zone or a delegation:
//
//   - the Cluster itself is being deleted,
//   - the thing has that Cluster's mark, which MayAdopt lets it put there only on proof, and
//   - nothing of anyone else's goes with it.
//
// The one exception is a delegation whose zone has stayed missing, and cannot be made again.

const (
	// RemakeAfter is how long a zone must stay missing to be made again. Azure's 404s can pass, and its listings lag behind a move.
	RemakeAfter = 5 * time.Second
	// DanglingAfter is how long a zone must stay missing for its delegation to go.
	DanglingAfter = 3 * time.Minute
	// leastMisses keeps two answers that are far apart from counting as a long absence.
	leastMisses = 3
)

// Absence is an unbroken run of searches for a delegation's zone that found none.
type Absence struct {
	First, Last time.Time
	Misses      int
}

// Missed returns the Absence after one more such search.
func (a Absence) Missed(now time.Time) Absence {
	if a.Misses == 0 {
		a.First = now
	}
	return Absence{First: a.First, Last: now, Misses: a.Misses + 1}
}

// Lasted reports whether the zone has stayed missing for so long.
func (a Absence) Lasted(d time.Duration) bool {
	return a.Misses >= leastMisses && a.Last.Sub(a.First) >= d
}

// Undelegate plans the removal of the Cluster's delegation. zone is the Absence of a zone that cannot be made again.
func (c Planner) Undelegate(p Parent, zone Absence) (plan Plan) {
	if c.HoldsDelegation(p) && (c.Deleting || zone.Lasted(DanglingAfter)) {
		plan.add(RecordChange{Zone: p.Zone, Old: p.Delegation()})
	}
	return plan
}

// RemovePublic plans the clean-up of a public zone. A zone that must stay loses only the Cluster's records.
func (c Planner) RemovePublic(p Parent, zone Actual) (plan Plan) {
	if !c.Deleting {
		return plan
	}
	var ofExternalDNS, ofOthers []string
	registered := externalDNSRecords(zone.Records)
	for i, record := range zone.Records {
		switch {
		case c.Owns(record.Labels) || record.comesWithZone() || record.isVacant():
		case registered[i] && c.ownership(record.Labels) == unmarked:
			ofExternalDNS = append(ofExternalDNS, zone.ID.describeRecord(record))
		default:
			ofOthers = append(ofOthers, zone.ID.describeRecord(record))
		}
	}

	plan = c.diff(zone, Desired{}).Plan
	switch {
	case !c.Owns(zone.Labels):
	case p.namesAnyServerOf(zone.Zone):
		plan.notice("%s is kept: someone else's delegation leads to it, and would invite a takeover without it", zone.ID.describe())
	case len(ofOthers) > 0:
		slices.Sort(ofOthers)
		plan.notice("%s is kept for someone else's records: %s", zone.ID.describe(), strings.Join(ofOthers, "; "))
	default:
		return Plan{Changes: []Change{ZoneChange{Old: &zone.Zone, Takes: ofExternalDNS}}}
	}
	return plan
}

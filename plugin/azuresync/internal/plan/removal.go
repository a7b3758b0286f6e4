package plan

import (
	"slices"
	"strings"
	"time"
)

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
func (c Planner) RemovePublic(p Parent, zone Zone, have []Record) (plan Plan) {
	if !c.Deleting {
		return plan
	}
	var ofExternalDNS, ofOthers []string
	registered := externalDNSRecords(have)
	for i, record := range have {
		switch {
		case c.Owns(record.Labels) || record.comesWithZone() || record.isVacant():
		case registered[i] && c.ownership(record.Labels) == unmarked:
			ofExternalDNS = append(ofExternalDNS, zone.ID.describeRecord(record))
		default:
			ofOthers = append(ofOthers, zone.ID.describeRecord(record))
		}
	}

	plan = c.Records(zone.ID, have, Desired{})
	switch {
	case !c.Owns(zone.Labels):
	case p.namesAnyServerOf(zone):
		plan.notice("%s is kept: someone else's delegation leads to it, and would invite a takeover without it", zone.ID.describe())
	case len(ofOthers) > 0:
		slices.Sort(ofOthers)
		plan.notice("%s is kept for someone else's records: %s", zone.ID.describe(), strings.Join(ofOthers, "; "))
	default:
		return Plan{Changes: []Change{ZoneChange{Old: &zone, Takes: ofExternalDNS}}}
	}
	return plan
}

// DeletesZone reports whether the plan ends with the deletion of a zone.
func (p Plan) DeletesZone() bool {
	if len(p.Changes) == 0 {
		return false
	}
	last, isZone := p.Changes[len(p.Changes)-1].(ZoneChange)
	return isZone && last.New == nil
}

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
	// Served says that dns-operator-azure would have written for the Cluster.
	Served bool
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
// An api record that leads to the Cluster is proof. One that is being deleted, or has another namespace than
// the marks, needs that. For any other it is enough that no rival is in sight.
func (c Planner) MayAdopt(p Parent, zone *Zone, have []Record, e Evidence) bool {
	var labels Labels
	switch delegation := p.Delegation(); {
	case delegation != nil:
		labels = delegation.Labels
	case zone != nil && !zone.Labels.isVacant():
		labels = zone.Labels
	default:
		return !c.Deleting
	}
	hasTwin := slices.ContainsFunc(c.Namesakes, func(n Namesake) bool { return n.Rival && n.SameAPI })
	proven := e.API.Known() && leadsTo(have, API, e.API) && !hasTwin

	switch mark, marked := labels.Mark(); {
	case c.ownership(labels) == mine || proven:
		return true
	case c.Deleting:
		return false
	case mark.Cluster == c.Cluster:
		return true
	case marked:
		return !e.HasAPI && !leadsTo(have, API, Target{}) && !c.HasRival()
	}
	return e.Served && !c.HasRival()
}

// isOutdated reports whether the A record at a name is one of dns-operator-azure's to repair. The operator
// gives api and apiserver one address, so an apiserver that differs from api is someone else's.
func (d *zoneDiff) isOutdated(name string) bool {
	operators := func(name string) []string {
		_, mayBeOwned := externalDNSMayOwn(name, d.have)
		for _, r := range d.at(name) {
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
	return old != nil && !leadsTo(d.have, API, api.Target) && sameValues(old, operators(name))
}

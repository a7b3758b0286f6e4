package plan

import (
	"maps"
	"strings"
)

// vacantKey takes the place of the mark on a record or zone that a lock kept from being deleted. Any Cluster may use that again.
const vacantKey = keyPrefix + "vacant"

func (l Labels) vacated() Labels {
	labels := l.unmarked()
	labels[vacantKey] = markFormat
	return labels
}

// unmarked returns a copy with no mark, nor the key that stands in for one.
func (l Labels) unmarked() Labels {
	labels := Labels{}
	maps.Copy(labels, l)
	maps.DeleteFunc(labels, func(key, _ string) bool { return isMarkKey(key) || strings.EqualFold(key, vacantKey) })
	return labels
}

func (l Labels) isVacant() bool {
	return l.get(vacantKey) == markFormat && Claim{}.standing(l) == unmarked
}

// isVacant is false once someone has put data into the record.
func (r Record) isVacant() bool { return len(r.Values) == 0 && r.Labels.isVacant() }

// Emptying returns the update that does for a deletion which a lock forbids. There is none for a record that makes room for another.
func (c RecordChange) Emptying() (RecordChange, bool) {
	if c.New != nil || c.MakesRoom {
		return RecordChange{}, false
	}
	emptied := *c.Old
	emptied.Values, emptied.Labels = nil, c.Old.Labels.vacated()
	return RecordChange{Zone: c.Zone, Old: c.Old, New: &emptied}, true
}

// Vacate returns the change that gives up a zone which a lock keeps.
func Vacate(zone Zone) ZoneChange { return relabelZone(zone, zone.Labels.vacated()) }

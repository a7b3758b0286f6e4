package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Change is one write to Azure. Its text is a line of a diff, which starts with +, ~ or -.
type Change interface {
	fmt.Stringer
	Action() Action
}

// In these changes Old is nil for a creation and New for a deletion. Each is made on the
// condition that the resource is still as Old says: absent, or with that ETag.
type (
	// RecordChange writes a record set.
	RecordChange struct {
		Zone     ZoneID
		Old, New *Record
		// MakesRoom says that a deletion is for the sake of a record that cannot stand beside this one.
		MakesRoom bool
	}
	// ZoneChange creates a zone, changes its tags, or deletes it with its records.
	ZoneChange struct {
		Old, New *Zone
		// Takes describes the records of external-dns that go with a deleted zone.
		Takes []string
	}
	// LinkChange creates a link, changes its tags, or deletes it.
	LinkChange struct {
		Zone     ZoneID
		Old, New *Link
	}
)

// Resource groups have no ETag.
type (
	// GroupCreation makes a resource group. There is no change that deletes one: that would delete
	// all in it, and Azure lists only what the caller may read.
	GroupCreation struct{ Group }
	// TagChange sets some of a resource group's tags or removes them, and leaves the others.
	TagChange struct {
		Group  GroupID
		Tags   Labels
		Remove bool
	}
)

// After returns the records as the change leaves them.
func (c RecordChange) After(records []Record) []Record {
	changed := cmp.Or(c.New, c.Old)
	records = slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return r.Name == changed.Name && r.Type == changed.Type })
	if c.New != nil {
		records = append(records, *c.New)
	}
	return records
}

// After returns a group's tags as the change leaves them.
func (c TagChange) After(tags Labels) Labels {
	if c.Remove {
		return retagging{removed: c.Tags}.after(tags)
	}
	return retagging{set: c.Tags}.after(tags)
}

// ZoneOf returns the zone that a change writes to, or none for a resource group's.
func ZoneOf(change Change) (zone ZoneID) {
	switch c := change.(type) {
	case RecordChange:
		return c.Zone
	case LinkChange:
		return c.Zone
	case ZoneChange:
		return cmp.Or(c.New, c.Old).ID
	}
	return zone
}

// Action is what a Change does.
type Action string

// These are the actions.
const (
	Create Action = "create"
	Update Action = "update"
	Delete Action = "delete"
)

func actionOf[T any](before, after *T) Action {
	switch {
	case before == nil:
		return Create
	case after == nil:
		return Delete
	default:
		return Update
	}
}

// Action implements Change.
func (c RecordChange) Action() Action { return actionOf(c.Old, c.New) }

// Action implements Change.
func (c ZoneChange) Action() Action { return actionOf(c.Old, c.New) }

// Action implements Change.
func (c LinkChange) Action() Action { return actionOf(c.Old, c.New) }

// Action implements Change.
func (GroupCreation) Action() Action { return Create }

// Action implements Change.
func (c TagChange) Action() Action {
	if c.Remove {
		return Delete
	}
	return Update
}

func (c RecordChange) String() string {
	switch {
	case c.Old == nil:
		return "+ " + c.Zone.describeRecord(*c.New)
	case c.New == nil:
		return "- " + c.Zone.describeRecord(*c.Old)
	case c.New.isVacant():
		return "~ " + c.Zone.describeRecord(*c.Old) + ": emptied"
	case c.Old.isVacant():
		return "~ " + c.Zone.describeRecord(*c.New) + ", was empty"
	case c.Old.TTL == c.New.TTL && sameValues(c.Old.Values, c.New.Values):
		return "~ " + c.Zone.describeRecord(*c.New) + markedFor(c.New.Labels)
	default:
		return fmt.Sprintf("~ %s, was %d %s", c.Zone.describeRecord(*c.New), c.Old.TTL, strings.Join(c.Old.Values, " "))
	}
}

func (c ZoneChange) String() string {
	switch {
	case c.Old == nil:
		return "+ " + c.New.ID.describe()
	case c.New == nil:
		return "- " + c.Old.ID.describe()
	default:
		return "~ " + c.New.ID.describe() + relabelled(c.Old.Labels, c.New.Labels)
	}
}

func (c LinkChange) String() string {
	describe := func(link *Link) string {
		return fmt.Sprintf("link %s from %s to %s", link.Name, c.Zone.describe(), link.VNet)
	}
	switch {
	case c.Old == nil:
		return "+ " + describe(c.New)
	case c.New == nil:
		return "- " + describe(c.Old)
	default:
		return "~ " + describe(c.New) + relabelled(c.Old.Labels, c.New.Labels)
	}
}

func (c GroupCreation) String() string {
	return fmt.Sprintf("+ resource group %s in %s", c.ID, c.Location)
}

func (c TagChange) String() string {
	sign := "~"
	if c.Remove {
		sign = "-"
	}
	return fmt.Sprintf("%s tags %s on resource group %s", sign, c.Tags.describe(), c.Group.Name)
}

// OnlyMarks reports whether a change says whose something is, and alters nothing else.
func OnlyMarks(change Change) bool {
	sameTags := func(a, b Labels) bool { return len(a.except(b))+len(b.except(a)) == 0 && !b.isVacant() }
	switch c := change.(type) {
	case RecordChange:
		return c.Action() == Update && c.Old.TTL == c.New.TTL && sameValues(c.Old.Values, c.New.Values)
	case ZoneChange:
		return c.Action() == Update && sameTags(c.Old.Labels, c.New.Labels)
	case LinkChange:
		return c.Action() == Update && sameTags(c.Old.Labels, c.New.Labels)
	}
	return false
}

// relabelled says what happens to the tags of a zone or link.
func relabelled(before, after Labels) (text string) {
	old, _ := before.Mark()
	if mark, _ := after.Mark(); after.isVacant() {
		return ": given up"
	} else if mark != old {
		text = markedFor(after)
	}
	if set := after.except(before); len(set) > 0 {
		text += ": tags " + set.describe()
	}
	if was := before.except(after); len(was) > 0 {
		text += ": had the tags " + was.describe()
	}
	return cmp.Or(text, ": its tags are noted")
}

func markedFor(labels Labels) string {
	mark, _ := labels.Mark()
	return fmt.Sprintf(": marked for %s of %s", mark.Cluster, mark.Owner)
}

func (z ZoneID) describe() string {
	if z.Private {
		return fmt.Sprintf("private zone %s in %s", z.Name, z.Group.Name)
	}
	return fmt.Sprintf("zone %s in %s", z.Name, z.Group.Name)
}

func (z ZoneID) describeRecord(r Record) string {
	text := fmt.Sprintf("%s %d %s %s", z.FQDN(r.Name), r.TTL, r.Type, strings.Join(r.Values, " "))
	if z.Private {
		text += " (private, in " + z.Group.Name + ")"
	}
	return text
}

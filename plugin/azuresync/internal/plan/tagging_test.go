package plan

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

func taggedWith(option, additional Labels) Planner {
	c := me
	c.Tagging, _ = NewTagging(option, additional)
	return c
}

func numbered(prefix string, n int) Labels {
	labels := Labels{}
	for i := range n {
		labels[fmt.Sprintf("%s%02d", prefix, i)] = "v"
	}
	return labels
}

func TestTheDigestsAreAStoredFormat(t *testing.T) {
	if got := taggedWith(Labels{"A": "b"}, nil).markAndTag(nil)["fleetdns_tagged"]; got != "ca978112:3e23e816" {
		t.Errorf("got %s", got)
	}
}

func TestOnlyAChangedTagIsWritten(t *testing.T) {
	have := taggedWith(Labels{"same": "1", "changed": "1", "dropped": "1", "taken": "1", "deleted": "1"}, nil).markAndTag(nil)
	maps.Copy(have, Labels{"same": "policy", "taken": "policy", "added": "policy"})
	delete(have, "deleted")

	c := taggedWith(Labels{"same": "1", "changed": "1", "deleted": "1"}, Labels{"CHANGED": "2", "new": "1"})
	after := c.markAndTag(have)
	if !c.needsTags(have) || c.needsTags(after) {
		t.Error("it is not written exactly once")
	}
	if got := relabelled(have, after); got != `: tags changed="2" new="1": had the tags changed="1" dropped="1"` {
		t.Errorf("got %s", got)
	}
	maps.DeleteFunc(after, func(key, _ string) bool { return strings.HasPrefix(key, keyPrefix) })
	if got := fmt.Sprint(after); got != "map[added:policy changed:2 new:1 same:policy taken:policy]" {
		t.Errorf("got %s", got)
	}
}

func TestTagsKeepToAzuresLimits(t *testing.T) {
	additional := numbered("a", 50)
	maps.Copy(additional, Labels{"0": "", "FleetDNS_owner": "x", "Long": strings.Repeat("x", 257)})
	tagging, notices := NewTagging(Labels{"z": "1"}, additional)
	c := me
	c.Tagging = tagging
	labels := c.markAndTag(nil)
	if len(labels) != 15 || labels["z"] != "1" || !c.Owns(labels) || len(labels[taggedKey]) > maxTagValue || len(notices) != 4 {
		t.Errorf("got %v and %q", labels, notices)
	}

	for others := range 13 {
		zone := Zone{Labels: numbered("other", others).with(me.mark())}
		zone.Labels = c.markAndTag(zone.Labels)
		if again := c.TagZone(zone); len(zone.Labels) != 15 && others != 11 || len(again.Extras) > 0 || (len(again.Notices) > 0) != (others > 0) {
			t.Errorf("beside %d others: got %v, and then %+v", others, zone.Labels, again)
		}
	}
}

func TestAHubsLinkGoesEvenIfTheOwnNetworkIsUnknown(t *testing.T) {
	p := Actual{Zone: Zone{ID: private}, Hubs: []string{"failed"}, Links: []Link{
		{Name: "rg-vnet-link", VNet: "own", Labels: marks["mine"]},
		{Name: "1-hub-link", VNet: "old", Labels: marks["mine"]},
		{Name: "2-hub-link", VNet: "theirs", Labels: marks["foreign"]},
		{Name: "3-hub-link", VNet: "failed", Failed: true, Labels: marks["mine"]},
	}}
	got := me.KeepPrivate(p, Desired{})
	expect(t, "changes", got, "")
	expect(t, "extras", Plan{Changes: got.Extras}, "-link:old -link:failed +link:failed")
}

func TestAHubsLinkIsNeverAdopted(t *testing.T) {
	p := Actual{Zone: Zone{ID: private}, Records: records("unmarked api A 1.1.1.1"), Hubs: []string{"hub"}, Links: []Link{{VNet: "own"}, {VNet: "hub"}}}
	w := desired("api 1.1.1.1")
	w.VNet = "own"
	expect(t, "changes", adopter.KeepPrivate(p, w), "~zone ~link:own ~api/A")
}

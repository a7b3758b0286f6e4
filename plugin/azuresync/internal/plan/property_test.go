package plan

import (
	"cmp"
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000") // a flag on the command line comes later
	os.Exit(m.Run())
}

// TestPlansAreSafeAndSettle applies plans to arbitrary zones, under Azure's rules.
func TestPlansAreSafeAndSettle(t *testing.T) {
	names := []string{"api", "ingress", "gw", "*"}
	rapid.Check(t, func(t *rapid.T) {
		pick := func(label string, options ...string) string { return rapid.SampledFrom(options).Draw(t, label) }
		var have, wanted []string
		for _, name := range names {
			for set := range strings.SplitSeq(pick("sets", "", "A 1.1.1.1", "A 2.2.2.2,AAAA ::1", "A 1.1.1.1,TXT x", "TXT x", "CNAME lb.test", "CNAME ingress.z", "CNAME gw.z"), ",") {
				if set != "" {
					have = append(have, pick("mark", slices.Sorted(maps.Keys(marks))...)+" "+name+" "+set)
				}
			}
			targets := []string{"none", "", "1.1.1.1", "1.1.1.1 ::1", "lb.test", "ingress.z", "gw.z"}
			if name == Wildcard {
				targets = []string{"", "ingress.z", "gw.z"}
			}
			if target := pick("target", targets...); target != "none" {
				wanted = append(wanted, name+" "+target)
			}
		}
		planner := rapid.SampledFrom([]Planner{me, adopter}).Draw(t, "planner")
		zone := rapid.SampledFrom([]ZoneID{public, private}).Draw(t, "zone")
		desired := desired(strings.Join(wanted, ";"))
		desired.Partial = rapid.Bool().Draw(t, "partial")

		state := records(strings.Join(have, ";"))
		// A CNAME to a name that the first plan gives an address may take a second.
		for range 2 {
			for _, change := range planner.Records(zone, state, desired).Changes {
				checkChange(t, planner, desired, state, change.(RecordChange))
				state = change.(RecordChange).After(state)
			}
		}
		if again := planner.Records(zone, state, desired); len(again.Changes) > 0 {
			t.Fatalf("it goes on with %s", again.Changes)
		}
	})
}

func checkChange(t *rapid.T, planner Planner, desired Desired, state []Record, c RecordChange) {
	record := cmp.Or(c.Old, c.New)
	want, wanted := desired.find(record.Name)
	adoption := c.Old != nil && c.New != nil && planner.Adopt && len(c.Old.Labels) == 0 && sameValues(c.Old.Values, c.New.Values)
	switch {
	case c.Old != nil && !planner.Owns(c.Old.Labels) && !adoption:
		t.Fatalf("%s touches someone else's record", c)
	case c.New != nil && planner.ownership(c.New.Labels) != mine:
		t.Fatalf("%s leaves no mark", c)
	case c.New == nil && (wanted && !want.Known() || !wanted && desired.Partial):
		t.Fatalf("%s follows from something that is not known", c)
	}
	for _, present := range state {
		if c.Old == nil && present.Name == record.Name && (present.Type == record.Type || present.Type == CNAME || record.Type == CNAME ||
			present.givesAddress() && !planner.Owns(present.Labels)) {
			t.Fatalf("%s clashes with %v", c, present)
		}
	}
}

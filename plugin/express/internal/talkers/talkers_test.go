package talkers

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
)

func TestTheHeaviestStandOutFromACrowd(t *testing.T) {
	looping, guessing := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::2")
	var tally Tally
	for i := range 10_000 {
		tally.Add(netip.AddrFrom4([4]byte{10, 1, byte(i >> 8), byte(i)}), "quiet.test.", 1)
		tally.Add(looping, "DB.test.", 3)
		tally.Add(looping, "cache.test.", 1)
		tally.Add(guessing, fmt.Sprint("n", i, ".example.test."), 2)
	}
	got := tally.Heaviest(3, 3)
	want := []Talker{{looping, 40_000, []string{"db.test.", "cache.test."}}, {guessing, 20_000, []string{"*.example.test."}}}
	same := func(a, b Talker) bool {
		return a.Source == b.Source && a.Count == b.Count && slices.Equal(a.Names, b.Names)
	}
	if !slices.EqualFunc(got, want, same) {
		t.Errorf("got %v, want %v", got, want)
	}
	if len(tally.sources) > trackedSources {
		t.Errorf("%d sources are tracked", len(tally.sources))
	}
}

package convert

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// The compiler makes each option name a rule. This test finds one that is called Unchanged although stock lacks it.
func TestStockKnowsEveryOptionThatRevertLeaves(t *testing.T) {
	for _, opening := range []string{ourRecords + " a.test", ourForward + " . 127.0.0.1"} {
		with := func(option string) string { return fmt.Sprintf(". {\n%s {\n%s\n}\n}\n", opening, option) }
		isUnknownToStock := func(option string) bool {
			reverted, _ := direction(ToStock).of(t, with(option))
			return strings.Contains(fmt.Sprint(setUp(reverted)), "unknown property")
		}
		if !isUnknownToStock("no_such_option 1") {
			t.Fatalf("%s: an option that stock lacks goes unnoticed", opening)
		}

		_, list, found := strings.Cut(fmt.Sprint(setUp(with("no_such_option"))), "the options are ")
		if !found {
			t.Fatalf("%s does not list its options", opening)
		}
		for name := range strings.SplitSeq(list, ", ") {
			// A bad option follows, so that stock stops before it connects to anything.
			reverted, _ := direction(ToStock).of(t, with(name+" 1\nend_of_options"))
			if err := setUp(reverted); strings.Contains(fmt.Sprint(err), "unknown property '"+name+"'") {
				t.Errorf("-revert leaves %s in %s, and stock says: %v", name, opening, err)
			}
		}
	}
}

func TestNotesOnCacheNameOnlyWhatItStored(t *testing.T) {
	const kubeadm = "cache 30 {|disable success cluster.local|disable denial cluster.local|}"
	for _, c := range []struct{ zones, cache, stored string }{
		{"cluster.local in-addr.arpa ip6.arpa", kubeadm, "in-addr.arpa, ip6.arpa"},
		{"cluster.local", kubeadm, ""},
		{"cluster.local", "cache 30", "cluster.local"},
		{"cluster.local", "cache 30 {|disable success cluster.local|}", "cluster.local"},
		{"cluster.local", "cache 30 {|disable success|disable denial|}", ""},
		{"cluster.local", "cache 30 example.org", ""},
		{"cluster.local", "", ""},
	} {
		for directive, rewrite := range map[string]direction{stockRecords: toOurs, ourRecords: ToStock} {
			text := strings.ReplaceAll(fmt.Sprintf(". {|%s %s|%s|}", directive, c.zones, c.cache), "|", "\n")
			_, notes := rewrite.of(t, text)
			notes = slices.DeleteFunc(notes, func(n conf.Note) bool { return !strings.Contains(n.Text, "cache") })
			if c.stored == "" && len(notes) > 0 {
				t.Errorf("%s\ngot %q, want no note on cache", text, notes)
			}
			if c.stored != "" && (len(notes) != 1 || !strings.Contains(notes[0].Text, "records in "+c.stored+" ")) {
				t.Errorf("%s\ngot %q, want one note, for %s", text, notes, c.stored)
			}
		}
	}
}

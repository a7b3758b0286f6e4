package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

var (
	me      = Planner{Owner: "mc", Cluster: ClusterKey{Namespace: "org", Name: "a"}}
	adopter = Planner{Owner: "mc", Cluster: me.Cluster, Adopt: true, Former: []string{"old"}}
	other   = ClusterKey{Namespace: "org", Name: "b"}

	group   = GroupID{"sub", "rg"}
	public  = ZoneID{Group: group, Name: "z"}
	private = ZoneID{Group: group, Name: "z", Private: true}
)

// marks are what the first word of a record stands for.
var marks = map[string]Labels{
	"unmarked":  nil,
	"mine":      Labels{}.with(me.mark()),
	"inherited": Labels{}.with(Mark{Owner: "old", Cluster: me.Cluster}),
	"sibling":   Labels{}.with(me.markFor(other)),
	"foreign":   Labels{}.with(Mark{Owner: "x", Cluster: me.Cluster}),
	"future":    {formatKey: "2", ownerKey: "mc", clusterKey: "org/a"},
}

// records reads "MARK NAME TYPE VALUE...", separated by semicolons.
func records(text string) (list []Record) {
	for line := range strings.SplitSeq(text, ";") {
		if f := strings.Fields(line); len(f) > 0 {
			list = append(list, Record{Name: f[1], Type: Type(f[2]), TTL: 300, Values: f[3:], Labels: marks[f[0]], ETag: line})
		}
	}
	return list
}

// desired reads "NAME TARGET...", separated by semicolons.
func desired(text string) Desired {
	w := Desired{TTL: 300}
	for line := range strings.SplitSeq(text, ";") {
		f := strings.Fields(line)
		if len(f) == 0 {
			continue
		}
		want := Want{Name: f[0]}
		for _, target := range f[1:] {
			if addr, err := netip.ParseAddr(target); err == nil {
				want.Addrs = append(want.Addrs, addr)
			} else {
				want.Alias = target
			}
		}
		w.Wants = append(w.Wants, want)
	}
	return w
}

// brief gives each change as its sign and subject, with the Cluster if it is marked for another, and then each problem's reason.
func brief(plan Plan) string {
	var words []string
	heir := func(labels Labels) string {
		if mark, _ := labels.Mark(); mark.Cluster != me.Cluster {
			return ">" + mark.Cluster.Name
		}
		return ""
	}
	for _, change := range plan.Changes {
		word := change.String()[:1]
		switch c := change.(type) {
		case RecordChange:
			if c.New == nil {
				word += c.Old.Name + "/" + string(c.Old.Type)
			} else {
				word += c.New.Name + "/" + string(c.New.Type) + heir(c.New.Labels)
			}
		case ZoneChange:
			if word += "zone"; c.New != nil {
				word += heir(c.New.Labels)
			}
		case LinkChange:
			if c.New == nil {
				word += "link:" + c.Old.VNet
			} else {
				word += "link:" + c.New.VNet + heir(c.New.Labels)
			}
		case TagChange:
			word = strings.Replace(word, "~", "+", 1) + strings.TrimPrefix(fmt.Sprint(c.Tags), "map")
		case GroupCreation:
			word += "group"
		}
		words = append(words, word)
	}
	for _, problem := range plan.Problems {
		words = append(words, string(problem.Reason))
	}
	return strings.Join(append(words, slices.Repeat([]string{"notice"}, len(plan.Notices))...), " ")
}

func expect(t *testing.T, about any, plan Plan, want string) {
	t.Helper()
	if got := brief(plan); got != want {
		t.Errorf("%v\n got %s\nwant %s", about, got, want)
	}
}

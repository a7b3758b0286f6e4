package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
)

// Plan is what a writer would do now. Its JSON form is the output of -json.
type Plan struct {
	// Clusters are in order of namespace and name.
	Clusters []Cluster `json:"clusters"`
	// Errors concern no one Cluster.
	Errors []string `json:"errors"`
	Total  Total    `json:"total"`

	// Status is that of each base domain after the changes.
	Status []reconcile.Status `json:"-"`
}

// Cluster is a Cluster's part of a Plan.
type Cluster struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	State     State  `json:"state"`
	// Changes are in the order in which each zone gets them.
	Changes  []Change `json:"changes"`
	Problems []Remark `json:"problems"`
	Notices  []Remark `json:"notices"`
}

// State says how a Cluster is handled.
type State string

// These are the states.
const (
	Active      State = "active"
	Deleting    State = "deleting"
	Paused      State = "paused"
	NotSelected State = "not selected"
	Released    State = "released"
	// Vanished is for what a Cluster that no longer exists has left.
	Vanished State = "vanished"
)

// Change is one write.
type Change struct {
	// Base is empty for a finalizer, which serves all base domains.
	Base   string      `json:"baseDomain,omitempty"`
	Action plan.Action `json:"action"`
	// Text is a line of a diff.
	Text string `json:"text"`
	// Marking says that only a mark or a finalizer changes.
	Marking bool `json:"marking"`
	// Takes are the records of external-dns that go with a zone.
	Takes []string `json:"takes,omitempty"`

	// order is that of the zones, which are worked on side by side.
	order string
}

// Remark is a problem or a notice.
type Remark struct {
	Reason  plan.Reason `json:"reason"`
	Message string      `json:"message"`
	// Error says that a part of the Cluster could not be checked.
	Error bool `json:"error"`
}

// Total counts the changes, and the Clusters with any.
type Total struct {
	Create int `json:"create"`
	Update int `json:"update"`
	Delete int `json:"delete"`
	Mark   int `json:"mark"`

	Changed  int `json:"clustersWithChanges"`
	Problems int `json:"clustersWithProblems"`
	Errors   int `json:"errors"`
}

func (t *Total) add(c Cluster) {
	for _, change := range c.Changes {
		switch {
		case change.Marking:
			t.Mark++
		case change.Action == plan.Create:
			t.Create++
		case change.Action == plan.Update:
			t.Update++
		default:
			t.Delete++
		}
	}
	for _, problem := range c.Problems {
		if problem.Error {
			t.Errors++
		}
	}
	t.Changed += min(len(c.Changes), 1)
	t.Problems += min(len(c.Problems), 1)
}

// ExitStatus is 1 if something could not be checked, or else 2 if there are changes.
func (p *Plan) ExitStatus() int {
	switch {
	case p.Total.Errors > 0:
		return 1
	case p.Total.Changed > 0:
		return 2
	}
	return 0
}

// String gives the Plan for a person to read.
func (p *Plan) String() string {
	var lines []string
	for _, c := range p.Clusters {
		lines = append(lines, c.lines()...)
	}
	for _, message := range p.Errors {
		lines = append(lines, "Error: "+message)
	}
	if len(p.Clusters) > 0 {
		lines = append(lines, "", p.Total.describe(len(p.Clusters)))
	}
	// Azure's records and the objects' fields are anyone's text, and must not steer a terminal.
	for i := range lines {
		lines[i] = strings.Map(func(r rune) rune {
			if !unicode.IsPrint(r) {
				return unicode.ReplacementChar
			}
			return r
		}, lines[i])
	}
	return cmp.Or(strings.Join(lines, "\n"), "There are no Clusters.") + "\n"
}

var headings = map[State]string{
	Deleting: ": is being deleted", Paused: ": skipped, since it is paused", NotSelected: ": skipped, since no selector takes it",
	Released: ": under release", Vanished: ": no longer exists",
}

func (c Cluster) lines() []string {
	lines := []string{c.Namespace + "/" + c.Name + headings[c.State]}
	if c.State == Active && len(c.Changes)+len(c.Problems) == 0 {
		lines[0] += ": in sync"
	}
	var marks, added, removed int
	for _, change := range c.Changes {
		switch {
		case !change.Marking:
			lines = append(lines, "  "+change.Text)
		case change.Action == plan.Update:
			marks++
		case change.Action == plan.Create:
			added++
		default:
			removed++
		}
		for _, record := range change.Takes {
			lines = append(lines, "  - "+record+" (external-dns's; goes with the zone)")
		}
	}
	if marking := join(count(marks, "mark", " set"), count(added, "finalizer", " added"), count(removed, "finalizer", " removed")); marking != "" {
		lines = append(lines, "  ~ marking: "+marking)
	}
	for _, problem := range c.Problems {
		lines = append(lines, fmt.Sprintf("  ! %s: %s", problem.Reason, problem.Message))
	}
	for _, notice := range c.Notices {
		lines = append(lines, fmt.Sprintf("  # %s: %s", notice.Reason, notice.Message))
	}
	return lines
}

func (t Total) describe(clusters int) string {
	text := "No changes in " + count(clusters, "Cluster", ".")
	if t.Changed > 0 {
		text = fmt.Sprintf("Plan: %d to create, %d to change, %d to delete and %d to mark, in %d of %s", t.Create, t.Update, t.Delete, t.Mark, t.Changed, count(clusters, "Cluster", "."))
	}
	if t.Problems > 0 {
		text += " " + count(t.Problems, "Cluster", " would still have problems.")
	}
	if t.Errors > 0 {
		text = "The plan is incomplete after " + count(t.Errors, "error", ". ") + text
	}
	return text
}

// count is empty for none.
func count(n int, noun, rest string) string {
	switch n {
	case 0:
		return ""
	case 1:
		return "1 " + noun + rest
	}
	return fmt.Sprintf("%d %ss%s", n, noun, rest)
}

func join(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

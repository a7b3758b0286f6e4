//go:build linux

package cluster

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The prober's clients. The two C libraries open a socket for each question, and each has a program of its name.
const (
	Glibc = "glibc"
	Musl  = "musl"
	// Socket sends all its questions from one UDP port, as some proxies do. So it meets every time
	// what the C libraries meet only when they happen to get a port that they have had before.
	Socket = "socket"
)

// Stall is the time from which a lookup counts as stalled. musl asks again after 2.5 s, and glibc after 5 s.
const Stall = 2400 * time.Millisecond

// Lookup is a line of a prober's log.
type Lookup struct {
	Node   string
	Client string
	Name   string
	Start  time.Time
	Took   time.Duration
	// Fault is empty if the answer was right.
	Fault string
}

func (l Lookup) String() string {
	return fmt.Sprintf("%s %s %s: %s took %s. %s", l.Start.Format("15:04:05.000"), l.Node, l.Client, l.Name, l.Took.Round(time.Millisecond), l.Fault)
}

func (l Lookup) end() time.Time { return l.Start.Add(l.Took) }

// Lookups is what the probers saw in some time.
type Lookups []Lookup

// By returns the lookups of some clients.
func (all Lookups) By(clients ...string) Lookups {
	return all.Where(func(l Lookup) bool { return slices.Contains(clients, l.Client) })
}

// Failed returns the lookups that got a wrong answer or none.
func (all Lookups) Failed() Lookups { return all.Where(func(l Lookup) bool { return l.Fault != "" }) }

// Stalled returns the lookups that had to ask again.
func (all Lookups) Stalled() Lookups {
	return all.Where(func(l Lookup) bool { return l.Took >= Stall })
}

// Trouble returns the time from the start of the first lookup that failed or stalled to the end of the last.
func (all Lookups) Trouble() time.Duration {
	bad := slices.Concat(all.Failed(), all.Stalled())
	if len(bad) == 0 {
		return 0
	}
	first := slices.MinFunc(bad, func(a, b Lookup) int { return a.Start.Compare(b.Start) })
	last := slices.MaxFunc(bad, func(a, b Lookup) int { return a.end().Compare(b.end()) })
	return last.end().Sub(first.Start)
}

// Where returns the lookups that pass a test.
func (all Lookups) Where(keep func(Lookup) bool) Lookups {
	return slices.DeleteFunc(slices.Clone(all), func(l Lookup) bool { return !keep(l) })
}

// String lists the first few.
func (all Lookups) String() string {
	const shown = 10
	var text strings.Builder
	for _, lookup := range all[:min(len(all), shown)] {
		fmt.Fprintln(&text, lookup)
	}
	if len(all) > shown {
		fmt.Fprintf(&text, "and %d more\n", len(all)-shown)
	}
	return text.String()
}

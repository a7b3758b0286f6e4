package admin

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// listedRows is more than a person reads, so that a row which is large only over all replicas is still found.
const listedRows, listedParts = 50, 3

func countsOf(traffic oncall.Traffic) api.Counts {
	counts := api.Counts{Seconds: traffic.Span.Round(time.Millisecond).Seconds(), Stale: traffic.Stale, Shed: traffic.Shed}
	for _, s := range traffic.Samples {
		counts.Questions += s.Weight
		switch {
		case s.IsDenied():
			counts.Denied += s.Weight
		case s.HasFailed():
			counts.Failed += s.Weight
		}
		if s.Reused {
			counts.Reused += s.Weight
		}
	}
	return counts
}

func topOf(traffic oncall.Traffic) api.Top {
	where := func(keep func(oncall.Sample) bool) []api.Row {
		return nameRows(slices.DeleteFunc(slices.Clone(traffic.Samples), func(s oncall.Sample) bool { return !keep(s) }))
	}
	return api.Top{
		Counts: countsOf(traffic), Clients: clientRows(traffic.Samples), Names: nameRows(traffic.Samples),
		Denials:  where(func(s oncall.Sample) bool { return s.IsDenied() }),
		Failures: where(func(s oncall.Sample) bool { return s.HasFailed() }),
		Slow:     where(func(s oncall.Sample) bool { return s.Took >= oncall.Slow }),
	}
}

func nameRows(samples []oncall.Sample) []api.Row {
	rows := []api.Row{}
	for _, g := range largest(listedRows, samples, bySiblings) {
		rows = append(rows, api.Row{Tally: g.Tally, SlowestMillis: api.Millis(g.slowest), Names: g.parts(byName), Clients: g.parts(byClient)})
	}
	return rows
}

func clientRows(samples []oncall.Sample) []api.Row {
	rows := []api.Row{}
	for _, client := range largest(listedRows, samples, byClient) {
		row := api.Row{Tally: client.Tally, SlowestMillis: api.Millis(client.slowest)}
		for _, siblings := range largest(listedParts, client.samples, bySiblings) {
			if names := siblings.parts(byName); len(names) == 1 {
				siblings.Tally = names[0]
			}
			row.Names = append(row.Names, siblings.Tally)
		}
		rows = append(rows, row)
	}
	return rows
}

func byClient(s oncall.Sample) string { return s.Client.String() }

func byName(s oncall.Sample) string { return zones.Lower(s.Name) }

// bySiblings is equal for the names that differ only in their first label.
func bySiblings(s oncall.Sample) string {
	parent, _ := dns.NextLabel(s.Name, 0)
	return "*." + zones.Lower(s.Name[min(parent, len(s.Name)):])
}

// group is the samples that have one key, which is its Name.
type group struct {
	api.Tally
	slowest time.Duration
	samples []oncall.Sample
}

// largest returns at most so many groups, the largest first.
func largest(most int, samples []oncall.Sample, keyOf func(oncall.Sample) string) []group {
	byKey := map[string]group{}
	for _, s := range samples {
		key := keyOf(s)
		g := byKey[key]
		byKey[key] = group{api.Tally{Name: key, Questions: g.Questions + s.Weight}, max(g.slowest, s.Took), append(g.samples, s)}
	}
	groups := slices.SortedFunc(maps.Values(byKey), func(a, b group) int {
		return cmp.Or(cmp.Compare(b.Questions, a.Questions), cmp.Compare(a.Name, b.Name))
	})
	return groups[:min(most, len(groups))]
}

func (g group) parts(keyOf func(oncall.Sample) string) (tallies []api.Tally) {
	for _, part := range largest(listedParts, g.samples, keyOf) {
		tallies = append(tallies, part.Tally)
	}
	return tallies
}

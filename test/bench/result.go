package main

import (
	"fmt"
	"slices"
	"strings"
)

// result is one quantity, of which less is better, for ours and for others.
type result struct {
	title, unit string
	// series are in the order of their first value, so ours is first.
	series      []series
	comparisons []comparison
	note        string
}

// series has a value for each round.
type series struct {
	name   string
	values []float64
}

func (r *result) add(name string, value float64) {
	i := slices.IndexFunc(r.series, func(s series) bool { return s.name == name })
	if i < 0 {
		i, r.series = len(r.series), append(r.series, series{name: name})
	}
	r.series[i].values = append(r.series[i].values, value)
}

func (r result) values(name string) []float64 {
	for _, s := range r.series {
		if s.name == name {
			return s.values
		}
	}
	return nil
}

// comparing adds the comparisons, and one with -before, leaving out those whose other side did not take part.
func (r result) comparing(comparisons ...comparison) result {
	r.comparisons = slices.DeleteFunc(append(comparisons, better(beforeName, noTarget)), func(c comparison) bool {
		return c.other != "" && r.values(c.other) == nil
	})
	if len(r.comparisons) == 0 {
		r.comparisons = []comparison{atMost(noTarget)}
	}
	return r
}

// comparison sets ours against another series, or against none.
type comparison struct {
	other string
	// gain makes the ratio the other's over ours, and the target its least. Otherwise the target is the most.
	gain   bool
	target float64
	// noRatio is for figures that may be zero.
	noRatio bool
}

const noTarget = 0

func better(other string, times float64) comparison {
	return comparison{other: other, gain: true, target: times}
}
func within(other string, times float64) comparison { return comparison{other: other, target: times} }
func beside(other string) comparison                { return comparison{other: other, noRatio: true} }
func atMost(limit float64) comparison               { return comparison{target: limit} }

const (
	tableHeader = "| Measure | Ours | Against | Ratio | Target | Result |\n|---|---|---|---|---|---|\n"
	tableLegend = "Figures are medians of the rounds, with the lowest and the highest. Ratios are taken within each round.\n"
)

// cells returns the table's last four.
func (r result) cells(c comparison) (against, ratio, target, outcome string) {
	ours, other := r.values(oursName), r.values(c.other)
	var met bool
	switch {
	case c.other == "":
		target, met = fmt.Sprintf("at most %g %s", c.target, r.unit), summarize(ours).median <= c.target
	case c.noRatio:
	case c.gain:
		s := summarize(ratios(other, ours))
		ratio, target, met = s.in(" times ours"), fmt.Sprintf("at least %gx", c.target), s.median >= c.target
	default:
		s := summarize(ratios(ours, other))
		ratio, target, met = "ours is "+s.in(" times that"), fmt.Sprintf("at most %gx", c.target), s.median <= c.target
	}
	if c.other != "" {
		against = c.other + ": " + summarize(other).in(" "+r.unit)
	}
	switch {
	case c.target == noTarget:
		return against, ratio, "", ""
	case met:
		return against, ratio, target, "met"
	}
	return against, ratio, target, "**missed**"
}

func tableLines(results []result) string {
	var text strings.Builder
	for _, r := range results {
		title, ours := r.title, summarize(r.values(oursName)).in(" "+r.unit)
		for _, c := range r.comparisons {
			against, ratio, target, outcome := r.cells(c)
			fmt.Fprintf(&text, "| %s |\n", strings.Join([]string{title, ours, against, ratio, target, outcome}, " | "))
			title, ours = "", ""
		}
	}
	return text.String()
}

func notes(results []result) string {
	var text strings.Builder
	for _, r := range results {
		if r.note != "" {
			fmt.Fprintln(&text, r.note)
		}
	}
	return text.String()
}

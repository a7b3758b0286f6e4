package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// summary is the median of some rounds, with the lowest and the highest.
type summary struct{ median, low, high float64 }

func summarize(values []float64) summary {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	return summary{(sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[0], sorted[n-1]}
}

func (s summary) String() string { return s.in("") }

func (s summary) in(unit string) string {
	if s.low == s.high {
		return number(s.median) + unit
	}
	return fmt.Sprintf("%s%s (%s to %s)", number(s.median), unit, number(s.low), number(s.high))
}

// number has about three digits.
func number(x float64) string {
	decimals := 2
	if x >= 100 {
		decimals = 0
	} else if x >= 10 {
		decimals = 1
	}
	return strconv.FormatFloat(x, 'f', decimals, 64)
}

// ratios divides round by round, so that whatever slowed a whole round cancels out.
func ratios(above, below []float64) []float64 {
	quotients := make([]float64, len(above))
	for i := range above {
		quotients[i] = above[i] / below[i]
	}
	return quotients
}

// percentile is by nearest rank, so it is always a value that was seen.
func percentile(values []float64, percent float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[int(math.Ceil(percent*float64(len(sorted))/100))-1]
}

//go:build !race

package clusterrecords

import "testing"

func TestAllocationBudgets(t *testing.T) {
	s := newHotServer(t)
	for _, hot := range hotAnswers {
		if got := testing.AllocsPerRun(100, s.asker(t, hot.question, hot.answers)); int(got) > hot.budget {
			t.Errorf("%s makes %v allocations, and the budget is %d", hot.name, got, hot.budget)
		}
	}
}

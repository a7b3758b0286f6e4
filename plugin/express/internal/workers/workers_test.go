package workers

import (
	"sync"
	"testing"
	"testing/synctest"
)

type task func()

func (t task) Run() { t() }

// The bubble fails the test if a worker is left at its end.
func TestWorkersAreUsedAgainAndEndWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := New()
		defer pool.Close()
		together := func(count int) {
			var begun sync.WaitGroup
			begun.Add(count)
			for range count {
				pool.Go(task(func() { begun.Done(); begun.Wait() }))
			}
			synctest.Wait()
		}
		expectIdle := func(want int) {
			t.Helper()
			if len(pool.idle) != want {
				t.Errorf("%d workers are idle, want %d", len(pool.idle), want)
			}
		}

		together(3 * maxWaiting) // tasks that wait do not hold up new ones
		pool.Trim()
		expectIdle(3 * maxWaiting)
		together(5)
		pool.Trim()
		expectIdle(5)
		pool.Trim()
		expectIdle(0)

		gate := make(chan struct{})
		defer close(gate)
		pool.Go(task(func() { <-gate }))
		pool.Close()
	})
}

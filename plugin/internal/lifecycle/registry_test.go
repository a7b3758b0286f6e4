package lifecycle

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

func TestFindPrefersTheNewest(t *testing.T) {
	var r Registry[string, int]
	expect := func(key string, want int) {
		t.Helper()
		if got, found := r.Find(key); got != want || found != (want != 0) {
			t.Errorf("under %q: got %d, %t; want %d", key, got, found, want)
		}
	}
	expect("a", 0)
	removeOld, removeNew := r.Add(1, "a", "b", "a"), r.Add(2, "a")
	expect("a", 2)
	expect("b", 1)
	if got, _ := r.FindFunc("a", func(n int) bool { return n != 2 }); got != 1 {
		t.Errorf("with the newest declined, got %d", got)
	}
	if all := r.All(); !slices.Equal(all, []int{1, 2}) {
		t.Errorf("all are %v", all)
	}

	// A reload that fails leaves the old value to be found by the next one.
	removeNew()
	removeNew()
	expect("a", 1)
	removeOld()
	if len(r.byKey) > 0 || len(r.All()) > 0 {
		t.Errorf("%v and %v are left", r.byKey, r.All())
	}
}

// worker counts how many of its runs are under way.
type worker struct{ running, runs atomic.Int32 }

func (w *worker) run(ctx context.Context) {
	w.runs.Add(1)
	w.running.Add(1)
	<-ctx.Done()
	w.running.Add(-1)
}

func TestShareRunsUntilTheLastRelease(t *testing.T) {
	var r Registry[string, *worker]
	first, spare, other := new(worker), new(worker), new(worker)
	_, releaseFirst := r.Share("a", first, (*worker).run)
	shared, releaseSecond := r.Share("a", spare, (*worker).run)
	apart, releaseOther := r.Share("b", other, (*worker).run)
	defer releaseOther()
	if shared != first || apart != other {
		t.Fatal("values are not shared by key")
	}

	for range 2 {
		if releaseFirst() {
			t.Error("it stopped while it had another holder")
		}
	}
	if !releaseSecond() || first.running.Load() != 0 {
		t.Error("the last release did not wait for it to stop")
	}
	if first.runs.Load() != 1 || spare.runs.Load() != 0 {
		t.Errorf("the first ran %d times, and the spare %d", first.runs.Load(), spare.runs.Load())
	}
	if _, found := r.Find("a"); found {
		t.Error("it is found after it has stopped")
	}
}

func TestOneValueRunsUnderAKey(t *testing.T) {
	var r Registry[string, *worker]
	var holders sync.WaitGroup
	w := new(worker)
	for range 8 {
		holders.Go(func() {
			for range 200 {
				_, release := r.Share("a", w, (*worker).run)
				if running := w.running.Load(); running > 1 {
					t.Errorf("%d run at once", running)
				}
				release()
			}
		})
	}
	holders.Wait()
	if w.running.Load() != 0 {
		t.Error("it runs with no holder")
	}
}

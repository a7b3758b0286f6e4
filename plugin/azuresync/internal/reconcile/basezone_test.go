package reconcile

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

func TestMain(m *testing.M) {
	// With the race detector, Go 1.26 can crash when two threads fire one bubble's timers.
	runtime.GOMAXPROCS(1)
	os.Exit(m.Run())
}

func TestTheFleetSharesItsListings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var listings, changes atomic.Int32
		var down atomic.Bool
		b := newBaseZone(plan.ZoneID{}, func(context.Context) ([]plan.Record, error) {
			listings.Add(1)
			if time.Sleep(time.Second); down.Load() {
				return nil, errors.New("down")
			}
			return []plan.Record{{Name: "a", Type: plan.NS, ETag: "1"}}, nil
		}, func(_, changed []plan.Record) { changes.Add(int32(len(changed))) })
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { b.run(ctx, time.Hour, time.Minute) })
		defer running.Wait()
		defer cancel()
		askAll := func(since time.Time, wantListings int32) {
			t.Helper()
			var asking sync.WaitGroup
			for range 100 {
				asking.Go(func() {
					if parent, err := b.parent(ctx, "a", since); err != nil || parent.Delegation() == nil {
						t.Errorf("got %v, %v", parent, err)
					}
				})
			}
			if asking.Wait(); listings.Load() != wantListings {
				t.Errorf("%d listings, want %d", listings.Load(), wantListings)
			}
		}

		askAll(time.Time{}, 1)
		askAll(time.Now().Add(-time.Nanosecond), 2)

		// A write of ours that a listing under way has missed is neither lost nor taken for someone else's.
		time.Sleep(time.Hour - time.Second/2)
		b.note(plan.RecordChange{New: &plan.Record{Name: "b", Type: plan.NS, ETag: "2"}})
		time.Sleep(time.Second)
		if b.cached("b").Delegation() == nil || changes.Load() != 0 || listings.Load() != 3 {
			t.Errorf("got %v after %d listings, with %d changes", b.cached("b"), listings.Load(), changes.Load())
		}

		down.Store(true)
		if parent, err := b.parent(ctx, "a", time.Now().Add(-time.Nanosecond)); err == nil || parent.Delegation() == nil {
			t.Errorf("a failed listing gives %v, %v", parent, err)
		}
		askAll(time.Time{}, 4)
	})
}

func TestResyncsAreOnePeriodApartAndSpreadOverIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Controller{cfg: Config{Resync: time.Minute}, started: time.Now()}
		seconds := map[int]bool{}
		for name := range rune(200) {
			j := job{cluster: plan.ClusterKey{Name: string(name)}}
			wait := time.Until(c.nextResync(j))
			seconds[c.nextResync(j).Second()] = true
			time.Sleep(wait)
			if next := time.Until(c.nextResync(j)); wait <= 0 || wait > time.Minute || next != time.Minute {
				t.Fatalf("the first resync is after %s, and the next after %s", wait, next)
			}
		}
		if len(seconds) < 30 {
			t.Errorf("200 Clusters use only %d seconds of the minute", len(seconds))
		}
	})
}

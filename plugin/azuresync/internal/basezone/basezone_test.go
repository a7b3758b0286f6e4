package basezone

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

	"k8s.io/client-go/util/workqueue"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

func TestMain(m *testing.M) {
	// With the race detector, Go 1.26 can crash when two threads fire one bubble's timers.
	runtime.GOMAXPROCS(1)
	os.Exit(m.Run())
}

// slowZone takes a second to list its one delegation.
type slowZone struct {
	azure.Client
	listings atomic.Int32
	down     atomic.Bool
}

func (z *slowZone) Records(context.Context, plan.ZoneID) ([]plan.Record, error) {
	z.listings.Add(1)
	if time.Sleep(time.Second); z.down.Load() {
		return nil, errors.New("down")
	}
	return []plan.Record{{Name: "a", Type: plan.NS, ETag: "1"}}, nil
}

func (*slowZone) Apply(context.Context, plan.Change) error { return nil }

func TestTheFleetSharesItsListings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var zone slowZone
		var changes atomic.Int32
		cache := New(plan.ZoneID{}, func() (azure.Client, error) { return &zone, nil })
		backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[plan.ZoneID](time.Minute, time.Minute)
		go cache.Run(t.Context(), time.Hour, backoff, func(changed []plan.Record) { changes.Add(int32(len(changed))) })

		askAll := func(ask func(context.Context, string) (plan.Parent, error), wantListings int32) {
			t.Helper()
			var asking sync.WaitGroup
			for range 100 {
				asking.Go(func() {
					if parent, err := ask(t.Context(), "a"); err != nil || parent.Delegation() == nil {
						t.Errorf("got %v, %v", parent, err)
					}
				})
			}
			if asking.Wait(); zone.listings.Load() != wantListings {
				t.Errorf("%d listings, want %d", zone.listings.Load(), wantListings)
			}
		}
		askAll(cache.Parent, 1)

		// A listing that is under way will not do for those who ask for a fresh one, and they all share the next.
		time.Sleep(time.Hour - time.Second/2)
		askAll(cache.Relist, 3)

		// A write of ours that a listing under way has missed is neither lost nor taken for someone else's.
		time.Sleep(time.Hour - time.Second/2)
		if err := cache.Apply(t.Context(), plan.RecordChange{New: &plan.Record{Name: "b", Type: plan.NS, ETag: "2"}}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		if cache.Cached("b").Delegation() == nil || changes.Load() != 0 || zone.listings.Load() != 4 {
			t.Errorf("got %v after %d listings, with %d changes", cache.Cached("b"), zone.listings.Load(), changes.Load())
		}

		zone.down.Store(true)
		if parent, err := cache.Relist(t.Context(), "a"); err == nil || parent.Delegation() == nil {
			t.Errorf("a failed listing gives %v, %v", parent, err)
		}
		askAll(cache.Parent, 5)
	})
}

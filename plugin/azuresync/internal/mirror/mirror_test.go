package mirror

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fleetdns/fleetdns/test/apitest"
)

// rig is a Mirror of the names of Services, but for those that are called "ignored".
type rig struct {
	*apitest.Script
	*Mirror[string]
	t       *testing.T
	changes atomic.Int32
}

func newRig(t *testing.T) *rig {
	clog.Discard()
	r := &rig{Script: apitest.NewScript(t), t: t}
	r.Mirror = New(func(u *unstructured.Unstructured) *string {
		if u.GetName() == "ignored" {
			return nil
		}
		return new(u.GetName())
	}, func() { r.changes.Add(1) })

	client, err := NewClient(r.Config, &http.Client{Transport: r.Config.Transport})
	if err != nil {
		t.Fatal(err)
	}
	source := Source{Client: client, Kind: "Service"}
	source.Resource.Version, source.Resource.Resource = "v1", "services"
	apitest.Go(t, func(ctx context.Context) { r.Follow(ctx, source) })
	return r
}

// sync lists "a" and "b" at version 10, and opens a watch.
func (r *rig) sync() apitest.Call {
	r.Version.Store(10)
	// A cache that lags could omit an object.
	r.Next(apitest.PagedList, "!resourceVersion").Page(10, "", apitest.Service("a", 1), apitest.Service("b", 2), apitest.Service("ignored", 3))
	watch := r.NextWatch(10)
	watch.Send("")
	r.expect("[a b] true <nil>")
	return watch
}

// expect checks the items, Synced and Err.
func (r *rig) expect(want string) {
	r.t.Helper()
	synctest.Wait()
	state, names := r.State(), []string{}
	for _, name := range state.Items {
		names = append(names, *name)
	}
	slices.Sort(names)
	if got := fmt.Sprintf("%v %t %v", names, state.Synced, state.Err); !strings.HasPrefix(got, want) {
		r.t.Fatalf("the state is %q, want %q", got, want)
	}
}

func TestOnlyRealChangesAreAnnounced(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r := newRig(t)
		r.expect("[] false <nil>")
		watch, a := r.sync(), Key{Namespace: "ns", Name: "a"}
		before, changes := r.State(), r.changes.Load()

		watch.Event("MODIFIED", apitest.Service("a", 11))
		watch.Event("DELETED", apitest.Service("ignored", 12))
		if r.changes.Load() != changes {
			t.Error("an event that changed nothing was announced")
		}
		watch.Event("DELETED", apitest.Service("b", 13))
		watch.Event("ADDED", apitest.Service("c", 14))
		r.expect("[a c] true <nil>")
		if r.changes.Load() != changes+2 || len(before.Items) != 2 || before.Items[Key{Namespace: "ns", Name: "b"}] == nil {
			t.Errorf("two changes were announced %d times, and left the earlier State at %v", r.changes.Load()-changes, before.Items)
		}

		watch.Event("ERROR", apitest.HistoryGone)
		r.Next(apitest.PagedList).Page(20, "", apitest.Service("a", 11), apitest.Service("d", 15))
		r.expect("[a d] true <nil>")
		if r.State().Items[a] != before.Items[a] {
			t.Error("an item that stayed the same has moved")
		}
	})
}

func TestErrSaysWhyChangesAreNotArriving(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r := newRig(t)
		r.Next(apitest.PagedList).Refuse(http.StatusForbidden)
		synctest.Wait()
		if state := r.State(); state.Synced || !apierrors.IsForbidden(state.Err) {
			t.Errorf("after a refused list the state is %v", state)
		}
		r.sync()

		afterStall := r.NextWatch(10)
		r.expect("[a b] true the watch has stalled")
		afterStall.Event("MODIFIED", apitest.Service("a", 10))
		r.expect("[a b] true <nil>")

		changes := r.changes.Load()
		r.Break(apitest.Refusing)
		time.Sleep(time.Minute)
		r.expect("[a b] true dial tcp: connection refused")
		if count := r.changes.Load() - changes; count != 1 {
			t.Errorf("one outage was announced %d times", count)
		}
		r.Break(apitest.Working)
		r.NextWatch(10).Event("MODIFIED", apitest.Service("a", 10))
		r.expect("[a b] true <nil>")
	})
}

func TestRetrySlowsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var attempts []time.Time
		const lastRetry = 30 * time.Second
		Retry(ctx, lastRetry, func() bool {
			attempts = append(attempts, time.Now())
			return false
		})
		n := len(attempts)
		if first, last := attempts[1].Sub(attempts[0]), attempts[n-1].Sub(attempts[n-2]); first > time.Second || last < lastRetry || last > 2*lastRetry {
			t.Errorf("the pause grows from %s to %s", first, last)
		}
	})
}

package kubewatch

import (
	"net/http"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/apitest"
)

// awaitRelist serves quiet watches from the version, as a restored API server does, until a list is asked for.
func (r *rig) awaitRelist(open apitest.Call) apitest.Call {
	for open.URL.Query().Has("watch") && !open.URL.Query().Has("sendInitialEvents") {
		timeout, _ := time.ParseDuration(open.URL.Query().Get("timeoutSeconds") + "s") // endOnTime checks the form
		open.Send("")
		select {
		case <-open.Context().Done():
		case <-time.After(timeout):
		}
		open.End()
		open = r.Next()
	}
	if open.URL.Query().Has("resourceVersion") {
		r.t.Errorf("%s does not ask for the current state", open.URL)
	}
	return open
}

func TestRestoreIsNoticedWhileTheWatchStaysOpen(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		watch.Event("ADDED", apitest.Service("b", 101))
		// The backup lacks only that last change.
		restored := time.Now()

		r.awaitRelist(watch).Page(100, "", apitest.Service("a", 90))
		if took := time.Since(restored); took > checkInterval {
			t.Errorf("the restore was noticed after %s", took)
		}
		watch = r.openWatch(100)
		r.expect("a")
		for range 5 {
			r.endOnTime(watch)
			watch = r.openWatch(100)
		}
		r.expectReports(0, Rollback{From: 101, To: 100})
	})
}

func TestRestoreIsNoticedAtOnceAfterABrokenWatch(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r := newRig(t, Options{StartFromCache: true, StreamLists: true})
		r.Next(apitest.StreamedList).EndOfList(100)
		r.openWatch(100)
		r.Break(apitest.Refusing)
		// The outage ends just after a regular check, so the next one cannot find the restore first.
		time.Sleep(3*checkInterval + time.Second)
		r.Version.Store(50)
		r.Break(apitest.Working)

		resumed := r.NextWatch(100)
		opened := time.Now()
		list := r.awaitRelist(resumed)
		if took := time.Since(opened); took > time.Second {
			t.Errorf("the restore was noticed %s after the watch had resumed", took)
		}
		list.Event("ADDED", apitest.Service("old", 40))
		list.EndOfList(51)
		r.openWatch(51)
		r.expect("old")
		r.expectReports(0, Rollback{From: 100, To: 50})
	})
}

func TestRestoreThatAListFindsIsReported(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		watch.Event("ERROR", apitest.HistoryGone)
		r.Version.Store(50)
		tooNew := r.Next(apitest.PagedList, "resourceVersion=100&")
		tooNew.Response.Header().Set("Retry-After", "1")
		tooNew.Refuse(http.StatusGatewayTimeout)
		r.Next(apitest.PagedList, "!resourceVersion").Page(50, "", apitest.Service("old", 40))
		r.endOnTime(r.openWatch(50))
		r.endOnTime(r.openWatch(50))
		r.openWatch(50)
		r.expect("old")
		r.expectReports(0, Rollback{From: 100, To: 50})
	})
}

func TestLostChangesAreNotReplayed(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		watch.Event("ADDED", apitest.Service("lost", 150))
		r.awaitRelist(watch).Page(100, "", apitest.Service("a", 90))

		// This API server has run on through the restore, so only its lists are right.
		r.openWatch(100).Event("ADDED", apitest.Service("lost", 150))
		r.expect("a (stale)")
		r.Version.Store(102)
		r.Next(apitest.PagedList).Page(101, "", apitest.Service("a", 90), apitest.Service("b", 101))

		// Once it has been restarted, one event is checked.
		watch, checks := r.openWatch(101), r.Checks.Load()
		watch.Event("ADDED", apitest.Service("c", 102))
		watch.Event("ADDED", apitest.Service("d", 103))
		r.expect("a b c d")
		if count := r.Checks.Load() - checks; count != 1 {
			t.Errorf("two events cost %d checks", count)
		}
		r.expectReports(0, Rollback{From: 150, To: 100})
	})
}

func TestStuckCacheDelaysChangesForALimitedTime(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		r.Version.Store(200)
		stuck := time.Now()
		r.awaitRelist(watch).Page(200, "", apitest.Service("b", 150))
		if took := time.Since(stuck); took < minLag || took > maxLag+time.Minute {
			t.Errorf("the list came after %s", took)
		}
		r.openWatch(200)
		r.expect("b")
		r.expectReports(0)
	})
}

func TestChecksAreFewAndRaiseNoFalseAlarm(t *testing.T) {
	const watches = 40
	for name, c := range map[string]struct {
		etcd int64
		// event, if set, is the type of one in each watch.
		event string
	}{
		"quiet":                 {etcd: 100},
		"quiet, behind etcd":    {etcd: 5000},
		"quiet, with etcd down": {etcd: 0},
		"with bookmarks":        {etcd: 5000, event: "BOOKMARK"},
	} {
		t.Run(name, func(t *testing.T) {
			apitest.Run(t, func(t *testing.T) {
				r, watch := newSyncedRig(t)
				r.Version.Store(c.etcd)
				began, version := time.Now(), 100
				for range watches {
					if c.event != "" {
						version++
						watch.Event(c.event, apitest.Service("a", version))
					}
					r.endOnTime(watch)
					watch = r.openWatch(version)
					r.expect("a")
				}

				// The first comes early.
				least := int32(time.Since(began) / checkInterval)
				most := least + 1
				if c.event != "" {
					least, most = 0, 0
				}
				if got := r.Checks.Load(); got < least || got > most {
					t.Errorf("the version was asked for %d times in %s, want %d to %d", got, time.Since(began), least, most)
				}
				r.expectReports(0)
			})
		})
	}
}

func TestBusyKindIsNeverChecked(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		for version := 101; version < 200; version++ {
			time.Sleep(stallGrace - time.Second)
			watch.Event("MODIFIED", apitest.Service("a", version))
		}
		if checks := r.Checks.Load(); checks > 0 {
			t.Errorf("the version was asked for %d times", checks)
		}
	})
}

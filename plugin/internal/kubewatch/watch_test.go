package kubewatch

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/apitest"
)

func TestStalledWatchIsResumedWithoutAList(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, stalled := newSyncedRig(t)
		stalled.Event("ADDED", apitest.Service("b", 101))
		stalled.Send(`{"type": "DELETED", "obj`)
		r.Version.Store(102)
		since := time.Now()

		// A watch that only opens does not end the outage, which counts from the last event.
		r.Next("resourceVersion=101&timeoutSeconds=3&").Send("")
		if took := time.Since(since); took > 25*time.Second {
			t.Errorf("the stall was noticed after %s", took)
		}
		<-stalled.Context().Done()
		resumed := r.Next("resourceVersion=101&timeoutSeconds=3&")
		if age := r.reflector.DownFor(); age != time.Since(since) {
			t.Errorf("after %s the data is said to be %s old", time.Since(since), age)
		}
		resumed.Event("DELETED", apitest.Service("a", 102))
		r.expect("b")
		r.expectReports(2)
	})
}

func TestWatchResumesAfterAnyBrokenConnection(t *testing.T) {
	outage := func(network apitest.Network, status int32) func(*rig, apitest.Call) {
		return func(r *rig, _ apitest.Call) {
			r.FailWith.Store(status)
			r.Break(network)
			time.Sleep(time.Minute)
			r.expect("a (stale)")
			r.FailWith.Store(0)
			r.Break(apitest.Working)
		}
	}
	for name, fault := range map[string]func(*rig, apitest.Call){
		"ended early":           func(_ *rig, watch apitest.Call) { watch.End() },
		"closed between events": func(r *rig, _ apitest.Call) { r.Break(apitest.Working) },
		"closed within an event": func(r *rig, watch apitest.Call) {
			watch.Send(`{"type": "DELETED", "obj`)
			r.Break(apitest.Working)
		},
		"garbled":              func(_ *rig, watch apitest.Call) { watch.Send("<html>") },
		"then refused":         outage(apitest.Refusing, 0),
		"then dropped":         outage(apitest.Dropping, 0),
		"then closed at once":  outage(apitest.Closing, 0),
		"then 502":             outage(apitest.Working, http.StatusBadGateway),
		"then 503":             outage(apitest.Working, http.StatusServiceUnavailable),
		"then 429 with no end": outage(apitest.Working, http.StatusTooManyRequests),
	} {
		// client-go treats a watch that ends within a second differently.
		for _, age := range []time.Duration{0, 5 * time.Second} {
			t.Run(name+" after "+age.String(), func(t *testing.T) {
				apitest.Run(t, func(t *testing.T) {
					r, watch := newSyncedRig(t)
					time.Sleep(age)
					fault(r, watch)
					r.Version.Store(101)
					r.NextWatch(100).Event("ADDED", apitest.Service("b", 101))
					r.expect("a b")
					r.expectReports(0)
				})
			})
		}
	}
}

func TestListGetsPastAnEventThatCannotBeDecoded(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		for range maxEmptyWatches {
			watch.Event("ADDED", `{"apiVersion": "v1", "kind": "Service", "spec": 7}`)
			watch = r.NextWatch(100)
		}
		watch.Event("ADDED", `{"apiVersion": "v1", "kind": "Service", "spec": 7}`)
		r.Next(apitest.PagedList).Page(105, "", apitest.Service("b", 105))
		r.openWatch(105)
		r.expect("b")
	})
}

func TestDataIsCurrentWithinTenSecondsOfAnyOutage(t *testing.T) {
	for _, length := range []time.Duration{time.Second, 7 * time.Second, 29 * time.Second, 3 * time.Minute, 20 * time.Minute} {
		for _, last := range []apitest.Network{apitest.Working, apitest.Refusing, apitest.Dropping, apitest.Closing} {
			apitest.Run(t, func(t *testing.T) {
				r, _ := newSyncedRig(t)
				r.FailWith.Store(http.StatusBadGateway)
				// Faults in a row must not add up to a longer wait.
				for version := 100; version < 103; version++ {
					for _, network := range []apitest.Network{apitest.Refusing, apitest.Working, last} {
						r.FailWith.Store(http.StatusBadGateway)
						r.Break(network)
						time.Sleep(length / 3)
					}
					r.FailWith.Store(0)
					r.Version.Store(int64(version + 1))
					r.Break(apitest.Working)
					back := time.Now()

					r.NextWatch(version).Event("ERROR", apitest.HistoryGone)
					r.Next(apitest.PagedList).Page(version+1, "", apitest.Service("b", version))
					r.openWatch(version + 1)
					r.expect("b")
					if took := time.Since(back); took > 10*time.Second {
						t.Errorf("after an outage of %s that ended in state %d, catching up took %s", length, last, took)
					}
				}
			})
		}
	}
}

func TestRenewalIsNoOutageUnlessItHangs(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		r.endOnTime(watch)
		next := r.NextWatch(100)
		r.expect("a")
		time.Sleep(renewalTakes)
		r.expect("a (stale)")
		next.Send("")
		r.expect("a")
		r.expectReports(0)
	})
}

func TestStreamedListOutlastsATimeout(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r := newRig(t, Options{StreamLists: true})
		list := r.Next(apitest.StreamedList)
		if seconds := list.URL.Query().Get("timeoutSeconds"); len(seconds) < len("300") {
			t.Errorf("a list of any size is given %s s", seconds)
		}
		for _, name := range []string{"a", "b", "c"} {
			list.Event("ADDED", apitest.Service(name, 8))
			time.Sleep(respondTimeout - time.Second)
		}
		r.expect("unsynced")
		list.EndOfList(9)
		r.NextWatch(9).Event("DELETED", apitest.Service("c", 10))
		r.expect("a b")
		r.expectReports(0)
	})
}

func TestSilenceBeforeTheListIsWhole(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r := newRig(t, Options{StreamLists: true})
		r.Next(apitest.StreamedList).Event("ADDED", apitest.Service("a", 5))
		r.Next(apitest.PagedList).Send(`{"items": [`)
		stalled := time.Now()
		r.expect("unsynced")
		r.Next(apitest.StreamedList) // gets no response at all
		if took := time.Since(stalled); took > 25*time.Second {
			t.Errorf("a page that stalled was given up after %s", took)
		}
		r.Next(apitest.PagedList).Page(7, "", apitest.Service("b", 6))
		r.openWatch(7)
		r.expect("b")
	})
}

func TestConnectionThatNeverOpensIsGivenUp(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, _ := newSyncedRig(t)
		r.Break(apitest.Dropping)
		time.Sleep(connectTimeout + 2*time.Second)
		r.locked(func() {
			if len(r.failures) != 1 || !errors.Is(r.failures[0], errNoConnection) {
				t.Errorf("got %v", r.failures)
			}
		})
	})
}

func TestOnlyTheFirstListMayBeOlderThanTheStore(t *testing.T) {
	const fromCache = "resourceVersion=0&"
	apitest.Run(t, func(t *testing.T) {
		r := newRig(t, Options{StartFromCache: true, StreamLists: true})
		r.Next(apitest.StreamedList, fromCache).Refuse(http.StatusUnprocessableEntity)
		r.Next(apitest.PagedList, fromCache).Refuse(http.StatusInternalServerError)
		r.Next(apitest.StreamedList, fromCache).Refuse(http.StatusUnprocessableEntity)
		// A server without a cache gives pages all the same.
		r.Next(apitest.PagedList, fromCache).Page(7, "more", apitest.Service("a", 6))
		r.Next("continue=more", "!resourceVersion").Page(7, "", apitest.Service("b", 7))

		r.NextWatch(7).Event("ERROR", apitest.HistoryGone)
		r.Next(apitest.StreamedList, "resourceVersion=7&resourceVersionMatch=NotOlderThan").Refuse(http.StatusUnprocessableEntity)
		r.Next(apitest.PagedList, "resourceVersion=7&resourceVersionMatch=NotOlderThan")
		r.expect("a b (stale)")
	})
	apitest.Run(t, func(t *testing.T) {
		r := newRig(t, Options{})
		r.Next(apitest.PagedList, "!resourceVersion").Page(7, "")
		r.NextWatch(7).Event("ERROR", apitest.HistoryGone)
		r.Next(apitest.PagedList, "!resourceVersion")
	})
}

func TestWatchThatOpensAndIsRefusedDoesNotEndAnOutage(t *testing.T) {
	const busy = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 429, "reason": "TooManyRequests"}`
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		began := time.Now()
		for range 5 {
			watch.Event("ERROR", busy)
			watch = r.openWatch(100)
		}
		watch.Event("ERROR", apitest.HistoryGone)
		r.Next(apitest.PagedList).Refuse(http.StatusInternalServerError)
		list := r.Next(apitest.PagedList)
		if age := r.reflector.DownFor(); age != time.Since(began) {
			t.Errorf("after %s the data is said to be %s old", time.Since(began), age)
		}
		r.locked(func() {
			if len(r.failures) != 6 {
				t.Errorf("want five watches and a list to be reported, got %v", r.failures)
			}
		})
		list.Page(100, "", apitest.Service("b", 100))
		r.openWatch(100)
		r.expect("b")
	})
}

func TestQuietWatchEndsAnOutageOnceItHasLasted(t *testing.T) {
	apitest.Run(t, func(t *testing.T) {
		r, watch := newSyncedRig(t)
		watch.End()
		r.openWatch(100)
		r.expect("a (stale)")
		time.Sleep(provenAfter)
		r.expect("a")
	})
}

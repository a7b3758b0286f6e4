package reconcile

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

func TestOnlyAChangeThatMattersCostsARequest(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		before := len(r.azure.times(""))
		r.fleet.annotate("a", "note", "1")
		r.fleet.annotate("mc", "note", "1")
		time.Sleep(resync/2 - time.Nanosecond)
		if after := len(r.azure.times("")); after != before {
			r.Errorf("%d requests at rest", after-before)
		}
		r.fleet.setAddress("a", "10.0.0.2")
		r.expect("a.test ns", "api.a.test 10.0.0.2")
	})
}

func TestResyncsComeNeitherSoonNorLateAndAreSpreadOut(t *testing.T) {
	withRig(t, func(r *rig) {
		const clusters = 60
		for i := range clusters {
			r.fleet.create(fmt.Sprint("c", i), "10.0.0.1", "1")
		}
		r.start()
		time.Sleep(4 * resync)

		moments := map[time.Time]bool{}
		for i := range clusters {
			listings := slices.Compact(r.azure.times(fmt.Sprint("list c", i, ".")))
			between := gaps(listings)
			if len(between) < 4 || slices.Min(between) < resync/2 || slices.Max(between) > resync || between[3] != resync {
				r.Errorf("c%d is read at intervals of %v", i, between)
			}
			moments[listings[len(listings)-1].Truncate(resync/10)] = true
		}
		// By chance alone, this fails less than once in 10^15 runs.
		if len(moments) <= 5 {
			r.Errorf("the fleet is read in only %d tenths of the period", len(moments))
		}
	})
}

func TestAFailureIsRetriedWithABackOffThatEventsDoNotCutShort(t *testing.T) {
	withRig(t, func(r *rig) {
		r.azure.on("+ api.a.test", failWith(azure.Denied))
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		for i := range 200 {
			r.fleet.annotate("a", "note", fmt.Sprint(i))
			time.Sleep(time.Second)
		}
		r.expectReason("a", "AzureDenied")
		const want = "[250ms 500ms 1s 2s 4s 8s 16s 32s 1m0s 1m0s]"
		if got := fmt.Sprint(gaps(r.azure.times("+ api.a.test"))); got != want {
			r.Errorf("the attempts are %s apart, want %s", got, want)
		}

		r.azure.on("", nil)
		time.Sleep(lastRetry)
		r.expectReason("a", readyReason)
	})
}

func TestALastingFailureWaitsForTheResync(t *testing.T) {
	withRig(t, func(r *rig) {
		r.azure.on("+ api.a.test", failWith(azure.Lasting))
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		r.azure.on("", nil)
		time.Sleep(resync/2 - time.Nanosecond)
		r.expectReason("a", "AzureError")
		time.Sleep(resync)
		r.expectReason("a", readyReason)
	})
}

func TestALostRaceIsAProblemOnlyIfItRepeats(t *testing.T) {
	withRig(t, func(r *rig) {
		r.azure.on("+ api.a.test", failWith(azure.Stale))
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		for retry := range quietRaces {
			r.expectReason("a", "")
			time.Sleep(firstRetry << retry)
		}
		r.expectReason("a", "AzureError")
	})
}

func TestAJobThatHangsHoldsUpNoOther(t *testing.T) {
	withRig(t, func(r *rig) {
		r.azure.on("get private a.", hang)
		r.fleet.create("a", "10.0.0.1", "1")
		r.fleet.annotate("a", apiLink, "10.9.0.1")
		r.start()
		r.fleet.setAddress("a", "10.0.0.2")
		r.fleet.create("b", "10.0.0.3", "1")
		r.expect("a.test ns", "api.a.test 10.0.0.2", "b.test ns", "api.b.test 10.0.0.3")
		r.expectReason("a", "")
		time.Sleep(syncTimeout)
		r.expectReason("a", "AzureError")
	})
}

func TestChangesDuringARunAreMergedIntoOneMore(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		r.azure.on("list a.", func(context.Context) error {
			time.Sleep(time.Second)
			return nil
		})
		for i := 2; i <= 20; i++ {
			r.fleet.setAddress("a", fmt.Sprint("10.0.0.", i))
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		r.expect("a.test ns", "api.a.test 10.0.0.20")
		if writes := len(r.azure.times("~ api.a.test")); writes != 2 {
			r.Errorf("%d writes, want one for the first change and one for the rest", writes)
		}
	})
}

func TestAPassingRefusalIsRetriedWithin15Seconds(t *testing.T) {
	for _, prefix := range []string{"+ api.a.test", "+ a.test", "+ zone", "list a."} {
		withRig(t, func(r *rig) {
			r.azure.on(prefix, failWith(azure.Transient))
			r.fleet.create("a", "10.0.0.1", "1")
			r.start()
			time.Sleep(resync)
			if longest := slices.Max(gaps(r.azure.times(prefix))); longest > 12*time.Second {
				r.Errorf("%q waited %s", prefix, longest)
			}
		})
	}
}

func TestAChangeGoesBeforeRoutineChecks(t *testing.T) {
	withRig(t, func(r *rig) {
		const clusters = 4 * routineRuns
		for i := range clusters {
			r.fleet.create(fmt.Sprint("c", i), "10.0.0.1", "1")
		}
		r.start()()

		r.azure.on("list c", func(context.Context) error {
			time.Sleep(time.Second)
			return nil
		})
		before := len(r.azure.times("list c"))
		r.start()
		if began := len(r.azure.times("list c")) - before; began > routineRuns {
			r.Errorf("%d checks began at once", began)
		}
		for i := range clusters / 2 {
			r.fleet.setAddress(fmt.Sprint("c", i), "10.0.0.2")
		}
		// One that was being checked needs a second read.
		time.Sleep(2*time.Second + startingTurn)
		if writes := len(r.azure.times("~ api.")); writes != clusters/2 {
			r.Errorf("%d of %d changes have landed", writes, clusters/2)
		}
	})
}

func TestTheResyncAnnotationChecksAClusterNow(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		for _, value := range []string{"1", "2"} {
			time.Sleep(time.Second)
			r.azure.change(func() { r.azure.zones[zoneOf("a")].Records, r.azure.zones[base].Records = nil, nil })
			r.fleet.edit("a", func(cluster *capi.Cluster, _ *capi.Infra) {
				cluster.Object, _, _ = cluster.Edited(capi.Annotate(capi.ResyncAnnotation, value))
			})
			r.expect("a.test ns", "api.a.test 10.0.0.1")
			if got := r.controller.Status()[0].Clusters[0].LastGood; !got.Equal(time.Now()) {
				r.Errorf("the last good check was %s ago", time.Since(got))
			}
		}

		good := time.Now()
		r.azure.on("list a.", failWith(azure.Denied))
		time.Sleep(2 * resync)
		if got := r.controller.Status()[0].Clusters[0].LastGood; !got.Equal(good) {
			r.Errorf("a check that failed, %s later, counts as good", got.Sub(good))
		}
	})
}

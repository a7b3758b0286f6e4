package reconcile

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
)

func TestAClusterFromCreationToDeletion(t *testing.T) {
	withRig(t, func(r *rig) {
		r.azure.on("+", func(context.Context) error {
			if !r.cluster("a").IsGuarded() {
				r.Error("a write came before the finalizers")
			}
			return nil
		})
		r.start()
		r.fleet.create("a", "10.0.0.1", "1")
		r.fleet.annotate("a", apiLink, "10.9.0.1")
		r.expect("a.test ns", "api.a.test 10.0.0.1", "api.a.test 10.9.0.1")
		r.expectReason("a", readyReason)

		r.fleet.delete("a")
		r.expect()
		r.expectReason("a", "gone")
		if !r.fleet.hasEvent("Changed") || !r.fleet.hasEvent("CleanedUp") {
			r.Error("an Event is missing")
		}
	})
}

func TestAWriteThatHasWaitedIsWithheld(t *testing.T) {
	for name, stop := range map[string]func(*rig, bool){
		"paused":  func(r *rig, stopped bool) { r.fleet.pause("a", stopped) },
		"deposed": func(r *rig, stopped bool) { r.deposed.Store(stopped) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.azure.on("+ api.a.test", func(context.Context) error {
					stop(r, true)
					return nil
				})
				r.fleet.create("a", "10.0.0.1", "1")
				r.start()
				time.Sleep(resync)
				r.expect("a.test ns")
				r.expectReason("a", "")

				r.azure.on("", nil)
				stop(r, false)
				time.Sleep(lastRetry)
				r.expect("a.test ns", "api.a.test 10.0.0.1")
			})
		})
	}
}

func TestCleanUpTimesOutOnlyOnceTheDelegationIsGone(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		r.azure.on("- a.test", failWith(azure.Denied))
		r.fleet.delete("a")
		time.Sleep(2 * deleteTimeout)
		r.expectReason("a", "BaseZoneUnavailable")

		r.azure.on("- zone", hang)
		time.Sleep(leastCleanUp - time.Second)
		r.expect("api.a.test 10.0.0.1")
		if r.cluster("a") == nil {
			r.Fatal("a clean-up that began late was cut short")
		}
		time.Sleep(lastRetry + time.Second)
		r.expectReason("a", "gone")
		if !r.fleet.hasEvent("Leaked") {
			r.Error("the leak is not reported")
		}
	})
}

func TestAVanishedClusterIsAnOrphanUntilOneOfItsNameComes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		r.fleet.vanish("a")
		r.expect("a.test ns", "api.a.test 10.0.0.1")
		if status := r.controller.Status()[0]; len(status.Orphans) != 1 || len(status.Clusters) != 0 {
			r.Errorf("got %+v", status)
		}

		r.fleet.create("a", "10.0.0.2", "2")
		r.expect("a.test ns", "api.a.test 10.0.0.2")
		if status := r.controller.Status()[0]; len(status.Orphans) != 0 || !r.cluster("a").IsGuarded() {
			r.Errorf("got %+v", status)
		}
	})
}

// panicky selects every Cluster, but panics in one call. Every job asks the selector, in several places.
type panicky struct {
	labels.Selector
	callsLeft *atomic.Int32
}

func (p panicky) Matches(labels.Labels) bool {
	if p.callsLeft.Add(-1) == 0 {
		panic("an odd object")
	}
	return true
}

func TestAPanicAnywhereCostsOnlyARetry(t *testing.T) {
	for call, panicked := int32(1), true; panicked; call++ {
		withRig(t, func(r *rig) {
			selector := panicky{callsLeft: new(atomic.Int32)}
			selector.callsLeft.Store(call)
			r.cfg.Selector = selector
			r.fleet.create("a", "10.0.0.1", "1")
			r.start()
			time.Sleep(time.Second)
			r.expect("a.test ns", "api.a.test 10.0.0.1")
			r.expectReason("a", readyReason)
			if status := r.controller.Status()[0]; len(status.Clusters) != 1 {
				r.Errorf("after a panic in call %d, got %+v", call, status)
			}
			panicked = selector.callsLeft.Load() <= 0
		})
	}
}

func TestTheFleetConvergesAfterChurnAndFaults(t *testing.T) {
	for seed := range uint64(3) {
		withRig(t, func(r *rig) {
			var requests atomic.Int64
			r.azure.on("", func(context.Context) error {
				n := requests.Add(1)
				time.Sleep(time.Duration(n%5) * 100 * time.Millisecond)
				if n%13 == 0 {
					return &azure.Error{Kind: azure.Transient}
				}
				return nil
			})
			r.start()
			churn(r, rand.New(rand.NewPCG(seed, 0)))
			r.azure.on("", nil)
			time.Sleep(2 * resync)

			var want []string
			clusters := r.fleet.Snapshot().Clusters
			for key, cluster := range clusters {
				if key.Name == "mc" {
					continue
				}
				r.expectReason(key.Name, readyReason)
				want = append(want, key.Name+".test ns", "api."+key.Name+".test "+cluster.Infra.Azure.PrivateIPs[0])
				if addr := cluster.Infra.Annotations[apiLink]; addr != "" {
					want = append(want, "api."+key.Name+".test "+addr)
				}
			}
			r.expect(want...)
			if states := len(r.controller.allStates()); states != len(clusters) {
				r.Errorf("seed %d: %d states for %d Clusters", seed, states, len(clusters))
			}
		})
	}
}

// churn changes a few Clusters at random while it scrapes the status, and leaves none paused.
func churn(r *rig, random *rand.Rand) {
	names := []string{"a", "b", "c", "d"}
	for step := range 300 {
		name, addr := names[random.IntN(len(names))], fmt.Sprint("10.0.0.", 1+random.IntN(200))
		switch choice := random.IntN(8); {
		case r.cluster(name) == nil:
			r.fleet.create(name, addr, types.UID(fmt.Sprint(step)))
		case choice == 0:
			r.fleet.delete(name)
		case choice <= 2:
			r.fleet.pause(name, choice == 1 && random.IntN(2) == 0)
		case choice <= 4:
			r.fleet.annotate(name, apiLink, []string{"", addr}[choice-3])
		default:
			r.fleet.setAddress(name, addr)
		}
		for _, zone := range r.controller.Status()[0].Zones {
			zone.Addresses()
		}
		time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
	}
	for _, name := range names {
		r.fleet.pause(name, false)
	}
	synctest.Wait()
}

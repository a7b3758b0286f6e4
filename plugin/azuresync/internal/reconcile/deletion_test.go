package reconcile

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

func TestADelegationGoesOnlyAfterItsZoneHasStayedMissing(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"cannot be made":           func(*rig) {},
		"orphan":                   func(r *rig) { r.fleet.vanish("a") },
		"no infrastructure object": func(r *rig) { r.fleet.deleteInfra("a") },
		"orphan of a former owner": func(r *rig) {
			r.fleet.vanish("a")
			r.cfg.Owner, r.cfg.Adopt, r.cfg.Former = "new", true, []string{"mc"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.fleet.create("a", "10.0.0.1", "1")
				stop := r.start()
				lose(r)
				synctest.Wait()
				stop()
				r.azure.on("+ zone", failWith(azure.Missing))
				r.azure.change(func() { delete(r.azure.zones, zoneOf("a")) })
				r.start()
				time.Sleep(plan.DanglingAfter - time.Second)
				r.expect("a.test ns")

				// Anything but a 404 begins the count anew.
				r.azure.on("search", failWith(azure.Transient))
				time.Sleep(lastRetry + time.Second)
				r.azure.on("+ zone", failWith(azure.Missing))
				time.Sleep(plan.DanglingAfter - time.Second)
				r.expect("a.test ns")
				time.Sleep(resync + 2*lastRetry)
				r.expect()
			})
		})
	}
}

func TestAZoneThatIsListedIsNeverMissing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.fleet.create("orphan", "10.0.0.2", "2")
		r.start()
		r.fleet.vanish("orphan")
		r.azure.change(func() {
			r.azure.intercept = func(_ context.Context, text string) error {
				if strings.HasPrefix(text, "search") || strings.HasPrefix(text, "list test") {
					return nil
				}
				return errMissing
			}
		})
		time.Sleep(time.Hour)
		if writes := len(r.azure.times("- ")) + len(r.azure.times("+ zone")); writes != 2 {
			r.Errorf("%d deletions and creations of zones, want only the first two", writes)
		}
	})
}

// narrowRoles is an Azure in which only the base zone's credential may read the base zone's group, and it may read no other.
type narrowRoles struct {
	fakeClient
	isBase bool
}

func (n narrowRoles) Client(credential azure.Credential, _ string) (azure.Client, error) {
	return narrowClient{n.fakeClient, credential.ClientID == ""}, nil
}

type narrowClient narrowRoles

func (c narrowClient) isHidden(zone plan.Zone) bool { return (zone.ID.Group == base.Group) != c.isBase }

func (c narrowClient) Zone(ctx context.Context, id plan.ZoneID) (plan.Zone, error) {
	if c.isHidden(plan.Zone{ID: id}) {
		return plan.Zone{}, &azure.Error{Kind: azure.Denied}
	}
	return c.fakeClient.Zone(ctx, id)
}

func (c narrowClient) ZonesNamed(ctx context.Context, name string) ([]plan.Zone, error) {
	zones, err := c.fakeClient.ZonesNamed(ctx, name)
	return slices.DeleteFunc(zones, c.isHidden), err
}

func TestAZoneThatIsMovedOutOfItsIdentitysSightKeepsItsDelegation(t *testing.T) {
	withRig(t, func(r *rig) {
		r.cfg.Azure = narrowRoles{fakeClient: fakeClient{fakeAzure: r.azure}}
		r.fleet.create("a", "10.0.0.1", "1")
		r.fleet.create("orphan", "10.0.0.2", "2")
		r.start()
		r.fleet.vanish("orphan")
		r.azure.change(func() {
			for _, id := range []plan.ZoneID{zoneOf("a"), zoneOf("orphan")} {
				zone := r.azure.zones[id]
				delete(r.azure.zones, id)
				zone.ID.Group = base.Group
				r.azure.zones[zone.ID] = zone
			}
			r.azure.audit = func(change plan.Change) { r.Errorf("%s was written", change) }
		})
		time.Sleep(time.Hour)
		if message := r.cluster("a").Infra.Condition.Message; !strings.Contains(message, base.Group.String()) {
			r.Errorf("the condition does not say where the zone is: %s", message)
		}
	})
}

func TestAPauseDoesNotCountAsAZonesAbsence(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		r.azure.on("+ zone", failWith(azure.Missing))
		r.azure.change(func() { delete(r.azure.zones, zoneOf("a")) })
		r.fleet.setAddress("a", "10.0.0.2")
		time.Sleep(time.Second)
		r.fleet.pause("a", true)
		time.Sleep(time.Hour)
		r.fleet.pause("a", false)
		time.Sleep(plan.DanglingAfter - time.Second)
		r.expect("a.test ns")
		time.Sleep(lastRetry)
		r.expect()
	})
}

func TestADeletionWaitsForTheListingOfADomainThatTheClusterHasLeft(t *testing.T) {
	for outage, left := range map[time.Duration][]string{time.Minute: nil, leastCleanUp + time.Second: {"a.other ns", "api.a.other 10.0.0.1"}} {
		withRig(t, func(r *rig) {
			other := r.cfg
			other.Base = "other"
			r.azure.zones[plan.ZoneID{Group: base.Group, Name: other.Base}] = new(plan.Actual)
			r.fleet.create("a", "10.0.0.1", "1")
			r.start(other)()

			other.Selector = labels.Nothing()
			r.azure.on("list other", failWith(azure.Transient))
			r.fleet.delete("a")
			r.start(other)
			time.Sleep(outage)
			r.azure.on("", nil)
			time.Sleep(lastRetry)
			r.expect(left...)
			r.expectReason("a", "gone")
		})
	}
}

func TestAPassing404DoesNotLeaveTheOperatorsDelegationBehind(t *testing.T) {
	for misses := 1; misses <= 3; misses++ {
		withRig(t, func(r *rig) {
			(&history{rig: r, machines: map[string]*machine{}}).createUnderOperator("a", false)
			r.fleet.edit("a", func(cluster *capi.Cluster, _ *capi.Infra) { cluster.Finalizers = []string{capi.OperatorFinalizer} })
			r.fleet.delete("a")
			r.azure.on("list a.test", func(context.Context) error {
				if len(r.azure.times("list a.test")) <= misses {
					return errMissing
				}
				return nil
			})
			r.cfg.Adopt = true
			r.start()
			time.Sleep(lastRetry)
			r.expectReason("a", "gone")
			r.expect()
		})
	}
}

func TestAZoneStaysWhileItsDelegationOnlySeemsGone(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		r.azure.on("delegation", func(context.Context) error {
			r.azure.on("- a.test", failWith(azure.Transient))
			return errMissing
		})
		r.fleet.delete("a")
		time.Sleep(2 * deleteTimeout)
		r.expect("a.test ns", "api.a.test 10.0.0.1")
	})
}

func TestARecordComesBackWhenItsSuccessorIsRefused(t *testing.T) {
	for _, kind := range []azure.Kind{azure.Lasting, azure.Transient, azure.Denied} {
		withRig(t, func(r *rig) {
			r.fleet.create("a", "", "1", outsideAzure("10.0.0.1"))
			r.start()
			r.azure.on("+ api.a.test 300 CNAME", failWith(kind))
			r.fleet.setAddress("a", "lb.example")
			r.expect("a.test ns", "api.a.test 10.0.0.1")

			// If that is refused too, the next attempt still knows it.
			r.azure.on("+ api.a.test", failWith(kind))
			time.Sleep(resync)
			r.azure.on("+ api.a.test 300 CNAME", failWith(kind))
			time.Sleep(resync)
			r.expect("a.test ns", "api.a.test 10.0.0.1")

			r.azure.on("", nil)
			time.Sleep(resync)
			r.expect("a.test ns", "api.a.test lb.example")
		})
	}
}

func TestTwoWritersNeverFight(t *testing.T) {
	for name, differ := range map[string]func(*Config){
		"another owner": func(cfg *Config) { cfg.Owner = "second" },
		"another base":  func(cfg *Config) { cfg.Base = "other" },
		"the same work": func(*Config) {},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.azure.zones[plan.ZoneID{Group: base.Group, Name: "other"}] = new(plan.Actual)
				r.fleet.create("a", "10.0.0.1", "1")
				r.start()
				first, before := r.controller, r.fleet.patches
				r.cfg.Lease = keyOf("second")
				differ(&r.cfg)
				r.start()
				time.Sleep(resync)
				r.expect("a.test ns", "api.a.test 10.0.0.1")
				if got := first.Status()[0].Clusters[0].Reason + " " + r.controller.Status()[0].Clusters[0].Reason; got != readyReason+" OtherWriter" {
					r.Errorf("the writers report %s", got)
				}
				if patches := r.fleet.patches - before; patches > 2 || patches > 0 && name != "the same work" {
					r.Errorf("%d patches", patches)
				}
			})
		})
	}
}

func TestAWriterWithANewLeaseCarriesOn(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()()
		r.cfg.Lease = keyOf("renamed")
		r.start()
		r.fleet.setAddress("a", "10.0.0.2")
		r.expect("a.test ns", "api.a.test 10.0.0.2")
	})
}

func TestABaseZoneThatCouldNotBeListedIsTriedAgainSoon(t *testing.T) {
	withRig(t, func(r *rig) {
		r.azure.on("list "+base.Name, failWith(azure.Transient))
		r.start()
		time.Sleep(10 * time.Minute)
		if tries := r.azure.times("list " + base.Name); len(tries) < 2 || tries[len(tries)-1].Sub(tries[len(tries)-2]) > lastQuickRetry {
			r.Errorf("it was listed at %v", tries)
		}
	})
}

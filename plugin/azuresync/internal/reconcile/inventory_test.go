package reconcile

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

const ingressLink = string(intent.IngressZone)

func (r *rig) has(id plan.ZoneID) (exists bool) {
	synctest.Wait()
	r.azure.change(func() { exists = r.azure.zones[id] != nil })
	return exists
}

// expectEnd checks that a Cluster has gone, and with which Event.
func (r *rig) expectEnd(name, event string) {
	r.Helper()
	r.expectReason(name, "gone")
	for _, reason := range []string{"CleanedUp", "Leaked"} {
		if r.fleet.hasEvent(reason) != (reason == event) {
			r.Errorf("the Events are %q, want %s", r.fleet.reasons, event)
		}
	}
}

func TestTheInventoryIsStoredAsDocumented(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "", "1", outsideAzure("10.0.0.1"))
		r.start()
		r.azure.on("+ api.a.test 300 CNAME", hang)
		r.fleet.setAddress("a", "lb.example")
		synctest.Wait()
		const want = `{"test=mc":{"/subscriptions/sub/resourcegroups/a/providers/microsoft.network/dnszones/a.test":{"kind":"public"},` +
			`"api":{"kind":"record","values":["10.0.0.1"]}}}`
		if got := r.cluster("a").Annotations[capi.InventoryAnnotation]; got != want {
			r.Errorf("got %s", got)
		}
	})
}

func TestASuccessorFinishesOrUndoesAReplacement(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*rig)
		want      string
	}{
		"nothing is in the way": {func(*rig) {}, "lb.example"},
		"the CNAME is refused":  {func(r *rig) { r.azure.on("+ api.a.test 300 CNAME", failWith(azure.Lasting)) }, "10.0.0.1"},
		"the target is unknown": {func(r *rig) { r.fleet.setAddress("a", "") }, "10.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.fleet.create("a", "", "1", outsideAzure("10.0.0.1"))
				crash := r.start()
				r.azure.on("+ api.a.test", hang)
				r.fleet.setAddress("a", "lb.example")
				r.expect("a.test ns")
				crash()
				r.expect("a.test ns")

				r.azure.on("", nil)
				test.meanwhile(r)
				r.start()
				r.expect("a.test ns", "api.a.test "+test.want)
			})
		})
	}
}

func TestAnEditedInventoryWritesNothingOdd(t *testing.T) {
	for _, stored := range []string{
		"{", "null", `{"test=mc":null}`,
		`{"test=mc":{"../../x":{"kind":"record","values":["10.6.6.6"]},"www":{"kind":"record","values":["/"]}}}`,
	} {
		withRig(t, func(r *rig) {
			r.fleet.create("a", "", "1", outsideAzure("10.0.0.1"), func(cluster *capi.Cluster, _ *capi.Infra) {
				cluster.Annotations = map[string]string{capi.InventoryAnnotation: stored}
			})
			r.start()
			r.expectReason("a", readyReason)
			if len(r.azure.times("+ ../"))+len(r.azure.times("+ www")) > 0 || strings.Contains(r.cluster("a").Annotations[capi.InventoryAnnotation], "record") {
				r.Errorf("%s has been used", stored)
			}
		})
	}
}

func TestASuccessorAwaitsAPrivateZoneThatIsBeingCreated(t *testing.T) {
	withRig(t, func(r *rig) {
		zone := plan.ZoneID{Group: plan.GroupID{Subscription: "sub", Name: "mc"}, Name: "a.test", Private: true}
		r.azure.on("+ private zone", hang)
		r.fleet.create("a", "10.0.0.1", "1")
		r.fleet.annotate("a", apiLink, "10.9.0.1")
		r.start()()
		r.fleet.delete("a")
		r.start()

		time.Sleep(30 * time.Second)
		r.azure.change(func() { r.azure.make(plan.Planner{Owner: "mc", Cluster: plan.ClusterKey(keyOf("a"))}.NewZone(zone)) })
		time.Sleep(lastQuickRetry)
		if r.expectEnd("a", "CleanedUp"); r.has(zone) {
			r.Error("the zone is left behind")
		}
	})
}

func TestWithoutItsAzureClusterAZoneGoesOrIsReported(t *testing.T) {
	for address, event := range map[string]string{"": "CleanedUp", "10.9.0.1": "Leaked"} {
		withRig(t, func(r *rig) {
			r.fleet.create("a", "10.0.0.1", "1")
			r.fleet.annotate("a", ingressLink, address)
			crash := r.start()
			r.fleet.deleteInfra("a")
			synctest.Wait()
			crash()

			// The process dies between the delegation and the zone.
			r.azure.on("- zone", hang)
			r.fleet.delete("a")
			r.start()()
			r.expect("api.a.test 10.0.0.1")
			r.azure.on("", nil)
			r.start()
			r.expect()
			r.expectEnd("a", event)
		})
	}
}

// blind is an Azure in which no identity may read the group vault.
type blind struct{ fakeClient }

func (b blind) Client(azure.Credential, string) (azure.Client, error) { return b, nil }

func (b blind) ZonesNamed(ctx context.Context, name string) ([]plan.Zone, error) {
	zones, err := b.fakeClient.ZonesNamed(ctx, name)
	return slices.DeleteFunc(zones, func(zone plan.Zone) bool { return zone.ID.Group.Name == "vault" }), err
}

func TestAZoneThatNoIdentityCanSeeIsNotReplacedNorLostInSilence(t *testing.T) {
	withRig(t, func(r *rig) {
		r.cfg.Azure = blind{fakeClient{fakeAzure: r.azure}}
		r.fleet.create("a", "10.0.0.1", "1")
		r.start()
		r.azure.change(func() {
			zone := r.azure.zones[zoneOf("a")]
			delete(r.azure.zones, zone.ID)
			zone.ID.Group.Name = "vault"
			r.azure.zones[zone.ID] = zone
		})
		time.Sleep(time.Hour)
		r.expect("a.test ns", "api.a.test 10.0.0.1")
		if message := r.cluster("a").Infra.Condition.Message; r.has(zoneOf("a")) || !strings.Contains(message, "its name servers still answer") {
			r.Errorf("the zone is replaced, or the condition does not explain it: %s", message)
		}

		r.fleet.delete("a")
		time.Sleep(deleteTimeout)
		r.expect("api.a.test 10.0.0.1")
		r.expectEnd("a", "Leaked")
	})
}

func TestTheConditionDoesNotWaitForAHub(t *testing.T) {
	withRig(t, func(r *rig) {
		r.cfg.Links = []string{"hub"}
		r.azure.change(func() {
			r.azure.intercept = func(ctx context.Context, text string) error {
				if strings.HasSuffix(text, " to hub") {
					return hang(ctx)
				}
				return nil
			}
		})
		r.fleet.create("a", "10.0.0.1", "1")
		r.fleet.annotate("a", apiLink, "10.9.0.1")
		r.start()
		r.expectReason("a", readyReason)
		if message := r.cluster("a").Infra.Condition.Message; !strings.HasSuffix(message, "the rest is being synced") {
			r.Errorf("with the hub unlinked, the condition says %q", message)
		}
	})
}

package reconcile

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

func (f *fakeFleet) setHook(name string, hook capi.Hook) {
	f.edit(name, func(cluster *capi.Cluster, _ *capi.Infra) { cluster.Hook = hook })
}

func TestDeleteTimeoutLeavesOutTheHookAcrossARestart(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.azure.on("- zone", failWith(azure.Denied))
		stop := r.start()
		r.expect("a.test ns", "api.a.test 10.0.0.1")

		r.fleet.setHook("a", capi.HookBlocks)
		r.fleet.delete("a")
		time.Sleep(3 * deleteTimeout)
		r.expect("a.test ns", "api.a.test 10.0.0.1")

		r.fleet.setHook("a", capi.HookPassed)
		time.Sleep(deleteTimeout / 3)
		stop()
		synctest.Wait()
		r.start()
		time.Sleep(2*deleteTimeout/3 - time.Second)
		r.expectReason("a", "AzureDenied")
		time.Sleep(2 * time.Second)
		r.expectReason("a", "gone")
	})
}

// An earlier release cleans up during the wait, and removes the finalizers.
func TestNothingIsWrittenForAWaitingClusterWithoutFinalizer(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fleet.create("a", "10.0.0.1", "1")
		r.fleet.edit("a", func(cluster *capi.Cluster, _ *capi.Infra) {
			cluster.Hook, cluster.Deleted, cluster.Finalizers = capi.HookBlocks, time.Now(), []string{"another"}
		})
		r.start()
		r.expect()
		r.expectReason("a", "")
	})
}

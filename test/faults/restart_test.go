//go:build linux

package faults

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

func TestFaultRestartWhileTheAPIServerIsOutOfReach(t *testing.T) {
	t.Parallel()
	newDrill(t, e2e.API).restartFromSnapshot()
}

func TestFaultRestartedReplicaStaysReadyThroughTheAPIServersReturn(t *testing.T) {
	t.Parallel()
	d, file := newDrill(t, e2e.OwnAPIServer(t)), filepath.Join(t.TempDir(), "snapshot")
	r := d.addReplica()
	corefile := d.corefile(r, "snapshot "+file)
	first := e2e.Start(t, corefile)
	first.Await(d.ns.FQDN("db")+" A", dbAddrs...)
	first.Signal(syscall.SIGTERM)
	first.AwaitExit()

	d.api.Kill(t)
	r.Start(e2e.Binary, corefile)
	r.AwaitLog("will keep trying", 1)
	defer d.keepAsking()()
	d.api.Restart(t)
	d.servedService()
	r.awaitMetric(e2e.Positive, e2e.SyncedMetric)
}

// restartFromSnapshot kills a replica again and again while it is cut off. It has
// processes of its own, since the drill's replicas must not miss a question.
func (d *drill) restartFromSnapshot() {
	doomed, file := d.servedService(), filepath.Join(d.t.TempDir(), "snapshot")
	r := new(replica)
	r.proxy, r.kubeconfig = d.api.NewUser(d.t, kubeapi.StockRole...).NewSecureProxy(d.t)
	start := func() { r.Process = e2e.Start(d.t, d.corefile(r, "snapshot "+file)) }
	start()
	coredns.Eventually(d.t, func() error {
		_, err := os.Stat(file)
		return err
	})

	restore := r.proxy.Cut()
	d.api.MustDelete(d.t, doomed)
	for range 2 {
		r.Kill()
		start()
		r.Expect(d.ns.FQDN(doomed.Name)+" A", doomed.Spec.ClusterIP)
		r.Expect(d.ns.FQDN("db")+" A", dbAddrs...)
		r.Expect(d.ns.FQDN("absent")+" A", "NXDOMAIN")
	}

	defer r.Kill()
	defer r.KeepAsking(d.ns.FQDN("web")+" A", d.web.Spec.ClusterIP)()
	restore()
	r.Await(d.ns.FQDN(doomed.Name)+" A", "NXDOMAIN")
	if !r.Ready() {
		d.t.Error("not ready after the sync that replaced the snapshot")
	}
}

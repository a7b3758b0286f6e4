//go:build linux

package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
)

const rollbacksMetric = "coredns_clusterrecords_apiserver_rollbacks_total"

// addServedCluster has the replica answer for a Cluster API cluster, and returns that with the question for it.
func (d *drill) addServedCluster(r *replica, addr string) (cluster fleet.Cluster, question string) {
	if err := fleet.Install(d.api, "v1beta2"); err != nil {
		d.t.Fatal(err)
	}
	f := fleet.New(d.t, d.api, "v1beta2", azure.Options{})
	r.azuresync = f.Stanza(d.api.NewUser(d.t, fleet.ServeOnlyRole...).Kubeconfig, "serve only")
	return f.VSphere("edge", addr, nil), "api.edge." + fleet.Base + " A"
}

func TestFaultEtcdIsRestored(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.OwnAPIServer(t))
	direct, behindBalancer := d.addReplica(), d.addProxiedReplica()
	cluster, question := d.addServedCluster(direct, "192.0.2.30")
	d.start()
	direct.Await(question, "192.0.2.30")
	for _, r := range d.replicas {
		if count := r.metric(rollbacksMetric, `resource="services"`); count != 0 {
			t.Errorf("%v rollbacks before the restore", count)
		}
	}

	d.endure(func() {
		d.restoreEtcd(func() {
			cluster.Patch("spec: {controlPlaneEndpoint: {host: 192.0.2.31}}")
			direct.Await(question, "192.0.2.31")
			// This replica's watches stay open through it all.
			behindBalancer.proxy.Stall()
		})
		direct.Await(question, "192.0.2.30")
		direct.AwaitLog("Listing Cluster.cluster.x-k8s.io in the management cluster again: the resource version has gone back", 1)
		direct.awaitMetric(e2e.Positive, "coredns_azuresync_apiserver_rollbacks_total", `kind="Cluster.cluster.x-k8s.io"`)
	})
}

// restoreEtcd takes the cluster back to before some changes. It calls lastly just before the API server
// is killed, and returns how long the replicas took to catch up once that was back.
func (d *drill) restoreEtcd(lastly func()) time.Duration {
	const warning = "Listing services again: the resource version has gone back"
	revived := d.servedService()
	backup := d.api.BackUp(d.t)
	d.api.MustDelete(d.t, revived)
	lost := d.servedService()
	d.await(d.ns.FQDN(revived.Name)+" A", "NXDOMAIN")
	counts, warnings := map[*replica]float64{}, map[*replica]int{}
	for _, r := range d.replicas {
		counts[r], warnings[r] = r.metric(rollbacksMetric, `resource="services"`), strings.Count(r.Log(), warning)
	}

	lastly()
	d.api.Kill(d.t)
	d.api.Restore(d.t, backup)
	d.api.Restart(d.t)
	back := time.Now()
	d.await(d.ns.FQDN(revived.Name)+" A", revived.Spec.ClusterIP)
	d.await(d.ns.FQDN(lost.Name)+" A", "NXDOMAIN")
	d.servedService()
	took := time.Since(back).Round(time.Millisecond)
	d.t.Logf("caught up with the restore %s after the API server's return", took)

	for _, r := range d.replicas {
		r.AwaitLog(warning, warnings[r]+1)
		counted, logged := r.metric(rollbacksMetric, `resource="services"`)-counts[r], strings.Count(r.Log(), warning)-warnings[r]
		if counted != 1 || logged != 1 {
			d.t.Errorf("%s counted one restore %v times, and logged it %d times", r.Addr, counted, logged)
		}
		r.awaitMetric(e2e.Zero, e2e.UnreachableMetric)
	}
	return took
}

// TestFaultEtcdIsRestoredUnderOpenWatches leaves the API server running, so no watch breaks or stalls.
func TestFaultEtcdIsRestoredUnderOpenWatches(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.OwnAPIServer(t, withoutWatchCache...))
	r := d.addReplica()
	d.start()
	backup := d.api.BackUp(t)
	lost := d.servedService()

	d.api.Restore(t, backup)
	restored := time.Now()
	d.await(d.ns.FQDN(lost.Name)+" A", "NXDOMAIN")
	t.Logf("caught up %s after the restore", time.Since(restored).Round(time.Millisecond))
	r.awaitMetric(e2e.Positive, rollbacksMetric, `resource="services"`)
	d.servedService()
}

func TestFaultStartWhileEtcdIsDown(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.OwnAPIServer(t))
	r := d.addReplica()
	_, question := d.addServedCluster(r, "192.0.2.30")
	// Once one replica has seen everything, so has the API server's cache.
	d.start()
	r.Await(question, "192.0.2.30")
	late := d.addReplica()
	late.azuresync = r.azuresync

	thaw := d.api.FreezeEtcd(t)
	late.Start(e2e.Binary, d.corefile(late))
	late.Await(d.ns.FQDN("db")+" A", dbAddrs...)
	late.Await(d.ns.FQDN("web")+" A", d.web.Spec.ClusterIP)
	late.Await(question, "192.0.2.30")
	if !late.Ready() {
		t.Error("not ready while etcd is down")
	}
	thaw()
	d.servedService()
}

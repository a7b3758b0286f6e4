//go:build linux

package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	coordination "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/azure"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/fleet"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

func TestFaultFiftyReloads(t *testing.T) {
	t.Parallel()
	// On the shared server, other tests' CRDs and Clusters would give azuresync reasons to list.
	d := newDrill(t, e2e.OwnAPIServer(t))
	r := d.addProxiedReplica()
	// No resync comes within half of this, so a request to Azure can only be a reload's doing.
	f, fleetProxy := d.addAzuresync(r, "resync 1h")
	d.start()
	d.awaitAzuresync(r)
	awaitWatchesOfAllKinds(t, fleetProxy)

	holder := func() string {
		lease := new(coordination.Lease)
		if err := d.api.Get(t.Context(), client.ObjectKey{Namespace: f.Label, Name: "azuresync"}, lease); err != nil {
			t.Fatal(err)
		}
		return fmt.Sprint(*lease.Spec.HolderIdentity, " since ", lease.Spec.AcquireTime)
	}
	d.endure(func() {
		held, requests, fleetRequests, azureRequests := holder(), len(r.proxy.Requests()), len(fleetProxy.Requests()), len(f.Azure.Requests())
		d.reload(r, 50, func() {
			if r.metric(e2e.LeaderMetric) != 1 {
				t.Error("the Lease is not held after a reload")
			}
		})
		if lists := append(listsSince(r.proxy, requests), listsSince(fleetProxy, fleetRequests)...); len(lists) > 0 {
			t.Errorf("the reloads listed %v again", lists)
		}
		if again := f.Azure.Requests()[azureRequests:]; len(again) > 0 {
			t.Errorf("the reloads made %d requests to Azure, first %s %s", len(again), again[0].Method, again[0].Path)
		}
		if now := holder(); now != held || strings.Count(r.Log(), "Holding the Lease") != 1 {
			t.Errorf("the Lease was held by %s, and is now by %s", held, now)
		}
	})
}

// addAzuresync gives the replica a fleet to keep, which it reaches through the proxy.
func (d *drill) addAzuresync(r *replica, options ...string) (*fleet.Fleet, *kubeapi.Proxy) {
	if err := fleet.Install(d.api, "v1beta2"); err != nil {
		d.t.Fatal(err)
	}
	f := fleet.New(d.t, d.api, "v1beta2", azure.Options{})
	proxy, kubeconfig := d.api.NewUser(d.t, fleet.WriterRole...).NewSecureProxy(d.t)
	r.Env, r.azuresync = append(r.Env, f.Env()...), f.Stanza(kubeconfig, append(options, "serve")...)
	return f, proxy
}

func (d *drill) awaitAzuresync(r *replica) {
	r.AwaitMetric(e2e.Positive, e2e.LeaderMetric)
	r.AwaitMetric(e2e.Positive, "coredns_azuresync_cluster_ready")
	r.Await("api.mc."+fleet.Base+" A", fleet.ManagementAddr)
}

// awaitWatchesOfAllKinds covers those that no Cluster names, for which readiness does not wait.
func awaitWatchesOfAllKinds(t *testing.T, proxy *kubeapi.Proxy) {
	t.Helper()
	for _, crd := range fleet.SmallCRDs("v1beta2") {
		isWatch := func(r kubeapi.Request) bool {
			return r.Resource == crd.Spec.Names.Plural && r.Query.Has("watch") && !r.Lists()
		}
		coredns.Eventually(t, func() error {
			if !slices.ContainsFunc(proxy.Requests(), isWatch) {
				return fmt.Errorf("%s is not watched", crd.Name)
			}
			return nil
		})
	}
}

// reload does so many, of which two in five are broken, while an upstream is down. It calls check after each.
func (d *drill) reload(r *replica, count int, check func()) {
	d.flaky.Set(upstream.Silent)
	coredns.Eventually(d.t, func() error { return r.Check(d.unique("n")+".flaky.test A", e2e.SecondSays) })
	r.awaitMetric(e2e.Positive, e2e.StateMetric, e2e.ToLabel(d.flaky), `state="down"`)

	_, takenPort, _ := strings.Cut(d.flaky.Addr, ":")
	breakages := [][2]string{
		{"loadbalance", "loadbalanse"},
		{"cache 30", "cache 30 {"},
		{"pods verified", "pods secure"},
		{r.kubeconfig, "/no/such/kubeconfig"},
		{"resource_group", "resource_grupe"},
		{"patience 1500ms", "policy fastest"},
		// This one fails only when it comes to listen, after all plugins have started.
		{".:{dns} {", "taken.test:" + takenPort + " {\nbind 127.0.0.1\nwhoami\n}\n.:{dns} {"},
	}
	for i := range count {
		ttl := uint32(10 + i)
		corefile := d.corefile(r, fmt.Sprint("ttl ", ttl))
		broken := i%5 == 1 || i%5 == 2
		func() {
			r.reloading.Lock()
			defer r.reloading.Unlock()
			if breakage := breakages[i%len(breakages)]; broken {
				r.FailToReload(strings.Replace(corefile, breakage[0], breakage[1], 1))
			} else {
				r.Reload(corefile)
			}
		}()

		if answer := r.Ask(d.ns.FQDN("web") + " A").Answer; len(answer) != 1 || (answer[0].Header().Ttl == ttl) == broken {
			d.t.Errorf("after reload %d to a TTL of %d (broken: %v) the answer is %v", i, ttl, broken, answer)
		}
		if r.metric(e2e.StateMetric, e2e.ToLabel(d.flaky), `state="down"`) != 1 {
			d.t.Errorf("reload %d forgot that an upstream is down", i)
		}
		r.Expect("api.mc."+fleet.Base+" A", fleet.ManagementAddr)
		check()
	}

	d.flaky.Set(upstream.Answering(e2e.FirstSays))
	coredns.EventuallyAfter(d.t, longestBackOff, func() error { return r.Check(d.unique("n")+".flaky.test A", e2e.FirstSays) })
}

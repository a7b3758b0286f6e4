//go:build linux

package faults

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	discovery "k8s.io/api/discovery/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

var (
	withWatchCache = []string{"watch-cache=true"}
	// On such a server watches depend on etcd's history, and lists come in pages.
	withoutWatchCache = []string{"watch-cache=false", "feature-gates=WatchList=false"}
)

func TestFaultAPIServerIsKilled(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.OwnAPIServer(t))
	d.addReplica()        // finds the port closed
	d.addProxiedReplica() // gets 502
	d.start()
	d.endure(func() { d.killAPIServer(withWatchCache) })
}

// killAPIServer returns how long the replicas took to catch up once it was back. That depends on the
// machine, so only the soak judges it. The watches' own tests bound their back-off in virtual time.
func (d *drill) killAPIServer(restartFlags []string) time.Duration {
	doomed := d.servedService()
	d.api.Kill(d.t)
	d.api.Erase(d.t, "services/specs/"+d.ns.Name+"/"+doomed.Name)
	for _, r := range d.replicas {
		r.awaitMetric(func(seconds float64) bool { return seconds > 3 }, e2e.UnreachableMetric)
		r.Expect(d.ns.FQDN(doomed.Name)+" A", doomed.Spec.ClusterIP)
	}

	d.api.Restart(d.t, restartFlags...)
	back := time.Now()
	d.servedService()
	d.await(d.ns.FQDN(doomed.Name)+" A", "NXDOMAIN")
	for _, r := range d.replicas {
		r.awaitMetric(e2e.Zero, e2e.UnreachableMetric)
	}
	took := time.Since(back).Round(time.Millisecond)
	d.t.Logf("caught up %s after the API server's return", took)
	return took
}

// listsSince returns the resources that were listed, or streamed, after the first so many requests.
func listsSince(proxy *kubeapi.Proxy, count int) (resources []string) {
	for _, request := range proxy.Requests()[count:] {
		if request.Lists() {
			resources = append(resources, request.Resource)
		}
	}
	return resources
}

func TestFaultWatchStalls(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.API)
	stalled, frozen, sound := d.addProxiedReplica(), d.addProxiedReplica(), d.addProxiedReplica()
	d.start()
	var atStart []int
	for _, r := range d.replicas {
		atStart = append(atStart, len(r.proxy.Requests()))
	}

	d.endure(func() {
		d.stallWatches(map[*replica]func(){stalled: func() { stalled.proxy.Stall() }, frozen: frozen.proxy.Freeze})
		// Each of the four kinds, quiet or not, gets to the end of a term.
		e2e.AwaitRequests(t, sound.proxy, atStart[2]+4)
	})
	for i, r := range d.replicas {
		if lists := listsSince(r.proxy, atStart[i]); len(lists) > 0 {
			t.Errorf("%s listed %v again", r.Addr, lists)
		}
	}
	if strings.Contains(sound.Log(), "stalled") {
		t.Error("a quiet watch was taken for a stalled one")
	}
}

// stallWatches does to each replica what silences its watches.
func (d *drill) stallWatches(silencers map[*replica]func()) {
	const warning = "has stalled, with nothing received for"
	doomed := d.servedService()
	warnings, releases := map[*replica]int{}, map[*replica]func(){}
	for r, silence := range silencers {
		// Holding up the next watch makes the repair wait until the test has seen the damage.
		warnings[r], releases[r] = strings.Count(r.Log(), warning), r.proxy.Hold()
		silence()
	}
	began := time.Now()
	d.api.MustDelete(d.t, doomed)
	added := d.ns.Service(d.unique("s"))

	for r := range silencers {
		r.AwaitLog(warning, warnings[r]+1)
		r.awaitMetric(func(seconds float64) bool { return seconds > 3 }, e2e.UnreachableMetric)
		releases[r]()
	}
	d.await(d.ns.FQDN(added.Name)+" A", added.Spec.ClusterIP)
	d.await(d.ns.FQDN(doomed.Name)+" A", "NXDOMAIN")
	d.t.Logf("repaired %s after the stall began", time.Since(began).Round(time.Millisecond))
	for r := range silencers {
		r.awaitMetric(e2e.Zero, e2e.UnreachableMetric)
	}
}

func TestFaultHistoryIsCompacted(t *testing.T) {
	t.Parallel()
	d := newDrill(t, e2e.OwnAPIServer(t, withoutWatchCache...))
	r, wide := d.addProxiedReplica(), d.wideService()
	d.start()
	d.endure(func() { d.compactHistory(r, wide) })
}

// wideService creates the headless Service "wide", whose slices take two pages to list.
func (d *drill) wideService() (all []*discovery.EndpointSlice) {
	d.ns.Service("wide", e2e.Headless)
	for i := range 510 {
		slice := d.namedSlice(fmt.Sprintf("wide-%03d", i), "wide", e2e.Endpoint(fmt.Sprintf("10.61.%d.%d", i/250, 1+i%250)))
		d.api.MustCreate(d.t, slice)
		all = append(all, slice)
	}
	return all
}

func (d *drill) compactHistory(r *replica, wide []*discovery.EndpointSlice) {
	// served checks for the addresses that the slices have at the time of its call.
	served := func() func() error {
		var addrs []string
		for _, slice := range wide {
			addrs = append(addrs, slice.Endpoints[0].Addresses[0])
		}
		return func() (err error) {
			r.betweenReloads(func(tcp coredns.Client) { err = tcp.Check(d.ns.FQDN("wide")+" A", addrs...) })
			return err
		}
	}
	before, doomed := served(), d.servedService()
	coredns.Eventually(d.t, before)

	releaseAll, endWatches := r.proxy.Hold(), r.proxy.Stall()
	d.api.MustDelete(d.t, doomed)
	for _, slice := range []*discovery.EndpointSlice{wide[0], wide[len(wide)-1]} { // one on each page
		addr := &slice.Endpoints[0].Addresses[0]
		*addr = strings.NewReplacer("10.61.", "10.62.", "10.62.", "10.61.").Replace(*addr)
		d.api.MustUpdate(d.t, slice)
	}
	d.api.Compact(d.t)

	isLaterPage := func(request kubeapi.Request) bool { return request.Query.Has("continue") }
	sent, releasePage := len(r.proxy.Requests()), r.proxy.HoldIf(isLaterPage)
	releaseAll()
	endWatches()
	coredns.Eventually(d.t, func() error {
		if !slices.ContainsFunc(r.proxy.Requests()[sent:], isLaterPage) {
			return errors.New("the slices are not being listed again")
		}
		return nil
	})
	if err := before(); err != nil {
		d.t.Errorf("half way through the list: %v", err)
	}
	r.awaitMetric(e2e.Positive, e2e.UnreachableMetric)

	releasePage()
	after := served()
	coredns.Eventually(d.t, func() error {
		if before() == nil {
			return errors.New("the changes that were compacted away are not served")
		}
		return nil
	})
	if err := after(); err != nil {
		d.t.Errorf("the first answer that differs: %v", err)
	}
	d.await(d.ns.FQDN(doomed.Name)+" A", "NXDOMAIN")
	r.awaitMetric(e2e.Zero, e2e.UnreachableMetric)
}

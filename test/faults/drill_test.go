//go:build linux

package faults

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// drill is replicas of the binary, with all that they depend on, to which faults are done.
// Each fault has upstreams and objects of its own, so that the soak can do them all at once.
type drill struct {
	t        *testing.T
	api      *kubeapi.Cluster
	ns       e2e.Namespace
	web      *core.Service
	replicas []*replica

	// flooded are the upstreams of the root zone, and flaky and odd are the first of flaky.test and odd.test.
	flooded    [2]*upstream.Server
	flaky, odd *upstream.Server
	forwarding string

	serial atomic.Int64
}

// replica is one process of a drill.
type replica struct {
	*coredns.Process
	// proxy is nil if the replica talks to the API server itself.
	proxy      *kubeapi.Proxy
	kubeconfig string
	azuresync  string
	// reloading is locked for a reload, during which CoreDNS closes its HTTP listeners.
	reloading sync.RWMutex
}

var dbAddrs = []string{"10.60.0.1", "10.60.0.2", "10.60.0.3"}

func newDrill(t *testing.T, api *kubeapi.Cluster) *drill {
	t.Helper()
	d := &drill{t: t, api: api, ns: e2e.NewNamespaceOn(t, api, nil), flaky: upstream.Start(t, upstream.Answering(e2e.FirstSays))}
	d.web = d.ns.Service("web")
	d.ns.Service("db", e2e.Headless)
	for _, addr := range dbAddrs {
		d.ns.Slice("db", e2e.Endpoint(addr))
	}

	d.flooded[0], d.flooded[1] = e2e.StartPair(t)
	d.odd = upstream.Start(t, upstream.Answering(e2e.FirstSays))
	sound := upstream.Start(t, upstream.Answering(e2e.SecondSays)).Addr
	stanzaFor := func(zone, to string, options ...string) string {
		return strings.Replace(e2e.SeqForward(to, append(options, "cache 30")...), " . ", " "+zone+" ", 1) + "\n"
	}
	d.forwarding = stanzaFor("steady.test", sound) +
		stanzaFor("flaky.test", d.flaky.Addr+" "+sound) +
		stanzaFor("odd.test", d.odd.Addr+" "+sound) +
		stanzaFor("garbled.test", upstream.StartGarbling(t, upstream.Answering(e2e.FirstSays))+" "+sound, "patience 1500ms") +
		e2e.SeqForward(d.flooded[0].Addr+" "+d.flooded[1].Addr, "cache 30")
	return d
}

func (d *drill) addReplica() *replica {
	r := &replica{Process: coredns.New(d.t), kubeconfig: d.api.NewUser(d.t, kubeapi.StockRole...).Kubeconfig}
	d.replicas = append(d.replicas, r)
	return r
}

func (d *drill) addProxiedReplica() *replica {
	r := &replica{Process: coredns.New(d.t)}
	r.proxy, r.kubeconfig = d.api.NewUser(d.t, kubeapi.StockRole...).NewSecureProxy(d.t)
	d.replicas = append(d.replicas, r)
	return r
}

func (d *drill) corefile(r *replica, options ...string) string {
	options = append(options, "kubeconfig "+r.kubeconfig, "pods verified", "endpoint_pod_names", "zonal",
		"fallthrough in-addr.arpa ip6.arpa", "search_shortcut flood.test")
	return strings.Join([]string{
		".:{dns} {", "bind 127.0.0.1", "prometheus 127.0.0.1:{metrics}", "loadbalance",
		"errors {\nconsolidate 1s .*\n}",
		"ready 127.0.0.1:{ready} {\nmonitor continuously\n}",
		"transfer cluster.local {\nto *\n}",
		e2e.ClusterRecords(e2e.UsualZones, options...), r.azuresync, d.forwarding, "}\n",
	}, "\n")
}

func (d *drill) start() {
	d.t.Helper()
	for _, r := range d.replicas {
		r.Start(e2e.Binary, d.corefile(r))
		r.Await(d.ns.FQDN("db")+" A", dbAddrs...)
		r.AwaitMetric(e2e.Zero, e2e.UnreachableMetric)
	}
}

// endure does the faults under steady questions, none of which may fail, and then looks for leaks.
func (d *drill) endure(faults func()) {
	d.t.Helper()
	var before []coredns.Footprint
	for _, r := range d.replicas {
		before = append(before, r.RestingFootprint())
	}
	func() {
		defer d.keepAsking()()
		faults()
	}()
	for i, r := range d.replicas {
		r.AwaitMetric(e2e.Zero, e2e.UnreachableMetric)
		r.AwaitFootprint(before[i])
		d.t.Logf("%s is back at %+v", r.Addr, before[i])
	}
}

// keepAsking fails the test if a replica gives a wrong answer, or is not ready, before stop is called.
func (d *drill) keepAsking() (stop func()) {
	over := make(chan struct{})
	var asking sync.WaitGroup
	for _, r := range d.replicas {
		asking.Go(func() { d.askSteadily(r, over) })
	}
	return func() {
		close(over)
		asking.Wait()
	}
}

func (d *drill) askSteadily(r *replica, over <-chan struct{}) {
	web, tcp := d.ns.FQDN("web"), r.Client
	tcp.TCP = true
	for rounds := 1; ; rounds++ {
		err := errors.Join(
			r.Check(web+" A", d.web.Spec.ClusterIP),
			r.Check(d.ns.FQDN(strings.TrimSuffix(web, "."))+" A", web, d.web.Spec.ClusterIP),
			r.Check(d.web.Spec.ClusterIP+" PTR", web),
			r.Check(d.ns.FQDN("db")+" A", dbAddrs...),
			r.Check(d.ns.FQDN("absent")+" A", "NXDOMAIN"),
			r.Check(d.unique("n")+".steady.test A", e2e.SecondSays))
		// CoreDNS, stock too, resets a connection that its old listener accepts as a reload ends.
		if r.reloading.TryRLock() {
			if err = errors.Join(err, tcp.Check(d.ns.FQDN("db")+" A", dbAddrs...)); !r.Ready() {
				err = errors.Join(err, errors.New("not ready"))
			}
			r.reloading.RUnlock()
		}
		if err != nil {
			d.t.Errorf("steady questions to %s: %v", r.Addr, err)
			return
		}
		select {
		case <-over:
			d.t.Logf("%s gave the right answers in %d rounds of steady questions", r.Addr, rounds)
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// unique returns a label that has not been used.
func (d *drill) unique(prefix string) string { return fmt.Sprint(prefix, d.serial.Add(1)) }

// metric is Metric for a process that may be reloading.
func (r *replica) metric(name string, labels ...string) float64 {
	r.reloading.RLock()
	defer r.reloading.RUnlock()
	value, found := r.Metric(name, labels...)
	if !found {
		r.T.Errorf("there is no metric %s%v", name, labels)
	}
	return value
}

func (r *replica) awaitMetric(wanted func(float64) bool, name string, labels ...string) {
	r.T.Helper()
	coredns.Eventually(r.T, func() error {
		if value := r.metric(name, labels...); !wanted(value) {
			return fmt.Errorf("%s%v of %s is %v", name, labels, r.Addr, value)
		}
		return nil
	})
}

// betweenReloads runs what needs TCP.
func (r *replica) betweenReloads(run func(tcp coredns.Client)) {
	r.reloading.RLock()
	defer r.reloading.RUnlock()
	run(coredns.Client{T: r.T, Addr: r.Addr, TCP: true})
}

// servedService creates a Service, and waits until all replicas have it.
func (d *drill) servedService() *core.Service {
	d.t.Helper()
	service := d.ns.Service(d.unique("s"))
	d.await(d.ns.FQDN(service.Name)+" A", service.Spec.ClusterIP)
	return service
}

func (d *drill) await(question string, want ...string) {
	d.t.Helper()
	for _, r := range d.replicas {
		r.Await(question, want...)
	}
}

// namedSlice is an IPv4 slice that is yet to be created.
func (d *drill) namedSlice(name, service string, endpoints ...discovery.Endpoint) *discovery.EndpointSlice {
	return &discovery.EndpointSlice{
		ObjectMeta:  meta.ObjectMeta{Namespace: d.ns.Name, Name: name, Labels: map[string]string{discovery.LabelServiceName: service}},
		AddressType: discovery.AddressTypeIPv4,
		Endpoints:   endpoints,
	}
}

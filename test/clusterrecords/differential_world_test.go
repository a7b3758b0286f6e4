package clusterrecords

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// chosen is the label that the selectors of the differential test look for.
var chosen = map[string]string{"dns": "yes"}

// world is a generated cluster, with the names that are worth asking of it.
type world struct {
	t      *testing.T
	random *rand.Rand
	seed   uint64

	namespaces []e2e.Namespace
	// chosenNamespaces and services say whether each has the chosen label. Services are keyed "name.namespace".
	chosenNamespaces, services map[string]bool
	slices                     []*discovery.EndpointSlice
	// names are relative to svc.<zone>. True marks those that a specification defines.
	names    map[string]bool
	podNames []string
	addrs    []string
}

// fqdnService has only a slice of type FQDN, which stock turns into a CNAME.
const fqdnService = "by-name"

func generateWorld(t *testing.T, seed uint64) *world {
	w := &world{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), seed: seed,
		chosenNamespaces: map[string]bool{}, services: map[string]bool{}, names: map[string]bool{},
	}
	for _, labels := range []map[string]string{chosen, chosen, nil} {
		ns := e2e.NewNamespace(t, labels)
		w.namespaces, w.chosenNamespaces[ns.Name] = append(w.namespaces, ns), labels != nil
	}
	for _, ns := range w.namespaces {
		for i := range 9 {
			w.addService(ns, fmt.Sprint("s", i), i)
		}
		w.addSlice(ns, "no-service", w.labels(), 2)
		w.addImports(ns)
		w.addPods(ns)
		w.names[ns.Name] = true
	}
	w.addOddities(w.namespaces[0])
	return w
}

func oneOf[T any](w *world, values ...T) T { return values[w.random.IntN(len(values))] }

func (w *world) labels() map[string]string {
	return maps.Clone(oneOf(w, chosen, chosen, map[string]string{}))
}

// addr picks from few addresses, so that slices and Services share them.
func (w *world) addr(ipv6 bool) string {
	addr := fmt.Sprintf("10.50.%d.%d", w.seed, 1+w.random.IntN(20))
	if ipv6 {
		addr = fmt.Sprintf(oneOf(w, "fd50:%d::%x", "fd50:%d:%x::"), w.seed, 1+w.random.IntN(12))
	}
	w.addrs = append(w.addrs, addr)
	return addr
}

func dashed(addr string) string { return strings.NewReplacer(".", "-", ":", "-").Replace(addr) }

func (w *world) ports() []core.ServicePort {
	return slices.Clone(oneOf(w,
		[]core.ServicePort{{Port: 80}},
		[]core.ServicePort{{Name: "http", Port: 80}},
		[]core.ServicePort{{Name: "http", Port: 80}, {Name: "sig", Port: 90, Protocol: core.ProtocolSCTP}},
		[]core.ServicePort{{Name: "dns", Port: 53, Protocol: core.ProtocolUDP}, {Name: "http", Port: 53}},
	))
}

func (w *world) addNamesOf(key string) {
	for _, prefix := range []string{"", "_http._tcp.", "_dns._udp.", "_sig._sctp.", "east.pin._zone.", "a.b.prefer._zone.", "a.b.pin._zone.", "none.prefer._zone."} {
		w.names[prefix+key] = true
	}
	for _, prefix := range []string{
		"_tcp.", "_udp.", "tcp.", "http.tcp.", "_._tcp.", "_http._.", "_dns._tcp.", "absent.", "*.", "x._http._tcp.",
		"_zone.", "pin._zone.", "east.near._zone.", "paris.",
	} {
		w.names[prefix+key] = false
	}
}

func (w *world) addService(ns e2e.Namespace, name string, sort int) {
	service := ns.Service(name, func(s *core.Service) {
		s.Labels, s.Spec.Ports = w.labels(), w.ports()
		switch sort {
		case 0, 1, 2:
			e2e.Headless(s)
			s.Spec.Ports = oneOf(w, s.Spec.Ports, nil)
		case 3:
			s.Spec.Type = core.ServiceTypeNodePort
			s.Spec.ExternalIPs = []string{fmt.Sprint("203.0.113.", 10*int(w.seed)+w.random.IntN(3))}
		case 4:
			s.Spec.Type = core.ServiceTypeLoadBalancer
			e2e.DualStack(s)
		case 5:
			s.Spec.IPFamilies = []core.IPFamily{oneOf(w, core.IPv4Protocol, core.IPv6Protocol)}
		case 6:
			e2e.AliasOf(oneOf(w, "example.org", "www.example.org.", "absent.test", "servfail.test", "192.0.2.7"))(s)
		default:
			e2e.AliasOf(strings.TrimSuffix(oneOf(w, w.namespaces...).FQDN(fmt.Sprint("s", w.random.IntN(10))), "."))(s)
		}
	})
	if service.Spec.Type == core.ServiceTypeLoadBalancer {
		service.Status.LoadBalancer.Ingress = []core.LoadBalancerIngress{oneOf(w, core.LoadBalancerIngress{IP: "2001:db8::1"}, core.LoadBalancerIngress{Hostname: "lb.example.org"})}
		e2e.API.MustUpdateStatus(w.t, service)
	}
	w.register(service)
	for range w.random.IntN(4) {
		w.addSlice(ns, name, w.labels(), w.random.IntN(5))
	}
}

func (w *world) register(service *core.Service) {
	key := service.Name + "." + service.Namespace
	w.services[key] = len(service.Labels) > 0
	w.addNamesOf(key)
	w.addrs = append(w.addrs, slices.DeleteFunc(service.Spec.ClusterIPs, func(ip string) bool { return ip == core.ClusterIPNone })...)
}

// addSlice makes an imported slice if labels name a source cluster.
func (w *world) addSlice(ns e2e.Namespace, service string, labels map[string]string, size int) {
	if labels[mcs.LabelSourceCluster] == "" {
		labels[discovery.LabelServiceName] = service
	} else {
		labels[mcs.LabelServiceName] = service
	}
	slice := &discovery.EndpointSlice{
		ObjectMeta:  meta.ObjectMeta{Namespace: ns.Name, GenerateName: service + "-", Labels: labels},
		AddressType: oneOf(w, discovery.AddressTypeIPv4, discovery.AddressTypeIPv4, discovery.AddressTypeIPv6),
	}
	for _, port := range oneOf(w, w.ports(), w.ports(), w.ports(), nil) {
		number := oneOf(w, &port.Port, &port.Port, new(8000+port.Port), nil)
		slice.Ports = append(slice.Ports, discovery.EndpointPort{Name: &port.Name, Port: number, Protocol: new(cmp.Or(port.Protocol, core.ProtocolTCP))})
	}
	w.fill(slice, size)
	e2e.API.MustCreate(w.t, slice)
	w.slices = append(w.slices, slice)
}

func (w *world) fill(slice *discovery.EndpointSlice, size int) {
	parent := slice.Labels[discovery.LabelServiceName] + "." + slice.Namespace
	if source := slice.Labels[mcs.LabelSourceCluster]; source != "" {
		parent = source + "." + slice.Labels[mcs.LabelServiceName] + "." + slice.Namespace
	}
	slice.Endpoints = nil
	for range size {
		addr := w.addr(slice.AddressType == discovery.AddressTypeIPv6)
		if slice.Labels[mcs.LabelSourceCluster] != "" {
			// These are kept apart, since stock sends no reply at all to a PTR query for the
			// address of a slice that has no service-name label.
			addr = strings.Replace(addr, "50", "60", 1)
		}
		e := discovery.Endpoint{
			Addresses:  []string{addr},
			Hostname:   oneOf(w, nil, nil, new("h0"), new("h1")),
			TargetRef:  oneOf(w, nil, &core.ObjectReference{Name: "p0"}, &core.ObjectReference{Name: "h1"}, &core.ObjectReference{Name: strings.Repeat("p", 64)}),
			Conditions: discovery.EndpointConditions{Ready: oneOf(w, nil, new(true), new(true), new(false)), Serving: new(true)},
			// An address is in one zone, as a pod is.
			Zone: []*string{nil, new("East"), new("a.b")}[int(addr[len(addr)-1])%3],
		}
		slice.Endpoints = append(slice.Endpoints, e)
		for _, label := range []string{"h0", "h1", "p0", dashed(addr), dashed(addr) + "0"} {
			w.names[label+"."+parent] = true
		}
	}
}

func (w *world) addImports(ns e2e.Namespace) {
	for i, spec := range []mcs.ServiceImportSpec{
		{Type: mcs.ClusterSetIP, IPs: []string{"10.97.0.1", "fd97::1"}, Ports: []mcs.ServicePort{{Name: "http", Port: 80, Protocol: core.ProtocolTCP}}},
		{Type: mcs.Headless, Ports: []mcs.ServicePort{}},
		{Type: mcs.ClusterSetIP, IPs: oneOf(w, nil, []string{"10.97.0.2"}), Ports: oneOf(w, []mcs.ServicePort{}, []mcs.ServicePort{{Port: 80, Protocol: core.ProtocolUDP}})},
	} {
		imported := &mcs.ServiceImport{ObjectMeta: ns.Meta(fmt.Sprint("s", i)), Spec: spec}
		imported.Labels = chosen // stock applies namespace_labels to the import itself
		e2e.API.MustCreate(w.t, imported)
		for range w.random.IntN(3) {
			labels := w.labels()
			labels[mcs.LabelSourceCluster] = oneOf(w, "paris", "rome")
			w.addSlice(ns, imported.Name, labels, w.random.IntN(4))
		}
	}
}

func (w *world) addPods(ns e2e.Namespace) {
	for i := range 5 {
		addrs := []string{w.addr(false), w.addr(true)}[:1+w.random.IntN(2)]
		ns.Pod(fmt.Sprint("p", i), oneOf(w, core.PodRunning, core.PodRunning, core.PodPending, core.PodSucceeded), w.labels(), addrs...)
		for _, addr := range addrs {
			for _, label := range []string{dashed(addr), dashed(addr) + "0", "x." + dashed(addr), "_a._b." + dashed(addr)} {
				w.podNames = append(w.podNames, label+"."+ns.Name, label+"."+w.namespaces[0].Name)
			}
		}
	}
	for _, label := range []string{"1-2-3", "1-2-3-256", "01-2-3-4", "--ffff-102-304", "web", "a.b.c.1-2-3-4"} {
		w.podNames = append(w.podNames, label+"."+ns.Name)
	}
	w.podNames = append(w.podNames, ns.Name)
}

// addOddities adds Services that outgrow a datagram, with and without their glue, and one with an FQDN slice.
func (w *world) addOddities(ns e2e.Namespace) {
	for name, size := range map[string]int{"dozen": 14, "hundred": 100, fqdnService: 0} {
		w.register(ns.Service(name, e2e.Headless))
		var endpoints []discovery.Endpoint
		for i := range size {
			endpoints = append(endpoints, e2e.Endpoint(fmt.Sprintf("10.51.%d.%d", w.seed, 100+i)))
		}
		ns.Slice(name, endpoints...)
	}
	e2e.API.MustCreate(w.t, &discovery.EndpointSlice{
		ObjectMeta:  meta.ObjectMeta{Namespace: ns.Name, Name: "fqdn", Labels: map[string]string{discovery.LabelServiceName: fqdnService}},
		AddressType: discovery.AddressTypeFQDN, Endpoints: []discovery.Endpoint{e2e.Endpoint("www.example.org")},
	})
}

// churn changes and deletes slices, so that the comparison also covers what came by watch.
func (w *world) churn() {
	for _, slice := range w.slices {
		switch w.random.IntN(4) {
		case 0:
			e2e.API.MustDelete(w.t, slice)
		case 1:
			w.fill(slice, w.random.IntN(5))
			e2e.API.MustUpdate(w.t, slice)
		}
	}
}

// mark creates one more object of each kind that is watched, visible under every option.
// Watches keep their order, so a server that has these has all that came before.
func (w *world) mark(name string) {
	ns := w.namespaces[0]
	ns.Service(name, e2e.Headless, func(s *core.Service) { s.Labels = chosen })
	e2e.API.MustCreate(w.t, &mcs.ServiceImport{
		ObjectMeta: meta.ObjectMeta{Namespace: ns.Name, Name: name, Labels: chosen},
		Spec:       mcs.ServiceImportSpec{Type: mcs.Headless, Ports: []mcs.ServicePort{}},
	})
	e2e.API.MustCreate(w.t, &discovery.EndpointSlice{
		ObjectMeta: meta.ObjectMeta{Namespace: ns.Name, Name: name, Labels: map[string]string{
			"dns": "yes", discovery.LabelServiceName: name, mcs.LabelServiceName: name, mcs.LabelSourceCluster: "paris",
		}},
		AddressType: discovery.AddressTypeIPv4, Endpoints: []discovery.Endpoint{e2e.Endpoint(markAddr)},
	})
	ns.Pod(name, core.PodRunning, chosen, markAddr)
}

const markAddr = "10.52.0.1"

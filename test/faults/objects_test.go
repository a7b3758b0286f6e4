//go:build linux

package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestFaultOddObjects(t *testing.T) {
	t.Parallel()
	// Stock CoreDNS watches the shared server in other tests, and is not held to these.
	// With no watch cache lists are streamed, which they are in no other test.
	d := newDrill(t, e2e.OwnAPIServer(t, "watch-cache=false"))
	d.addReplica()
	d.start()
	d.endure(d.serveOddObjects)
}

// oddities are objects that the API server accepts and no controller would write, in a namespace of their own.
type oddities struct {
	*drill
	ns      e2e.Namespace
	objects []client.Object
}

func (d *drill) serveOddObjects() {
	o := &oddities{drill: d, ns: e2e.NewNamespaceOn(d.t, d.api, nil)}
	o.aliases()
	o.slices()
	o.extremes()
	o.changes()

	// One record that cannot be sent would fail the whole of a transfer.
	for _, r := range d.replicas {
		r.betweenReloads(func(tcp coredns.Client) {
			if !slices.ContainsFunc(tcp.Transfer("cluster.local."), func(rr dns.RR) bool { return rr.Header().Name == o.ns.FQDN("odd") }) {
				d.t.Error("the transfer lacks the odd Service")
			}
		})
	}
	for _, object := range o.objects {
		d.api.MustDelete(d.t, object)
	}
	o.expect("odd A", "NXDOMAIN")
}

func (o *oddities) service(name string, edits ...func(*core.Service)) *core.Service {
	service := o.ns.Service(name, edits...)
	o.objects = append(o.objects, service)
	return service
}

func (o *oddities) slice(service string, edit func(*discovery.EndpointSlice), endpoints ...discovery.Endpoint) *discovery.EndpointSlice {
	slice := o.namedSlice(o.unique("slice"), service, endpoints...)
	slice.Namespace = o.ns.Name
	if edit != nil {
		edit(slice)
	}
	o.api.MustCreate(o.t, slice)
	o.objects = append(o.objects, slice)
	return slice
}

// expect takes a question below the namespace, such as "web A".
func (o *oddities) expect(question string, want ...string) {
	o.t.Helper()
	name, qtype, _ := strings.Cut(question, " ")
	for _, r := range o.replicas {
		coredns.Eventually(o.t, func() (err error) {
			r.betweenReloads(func(tcp coredns.Client) { err = tcp.Check(o.ns.FQDN(name)+" "+qtype, want...) })
			return err
		})
	}
}

func (o *oddities) aliases() {
	longest := strings.Repeat(strings.Repeat("a", 59)+".", 4) + "a.steady.test"
	o.service("address", e2e.AliasOf("192.0.2.1"))
	o.service("long-label", e2e.AliasOf(strings.Repeat("a", 64)+".steady.test"))
	o.service("self", e2e.AliasOf(o.ns.FQDN("self")))
	o.service("longest", e2e.AliasOf(longest))
	o.expect("longest A", longest+".", e2e.SecondSays)
	o.expect("self A", o.ns.FQDN("self"))
	o.expect("address A", "NXDOMAIN")
	o.expect("long-label A", "NXDOMAIN")
}

func (o *oddities) slices() {
	o.service("odd", e2e.Headless, func(s *core.Service) { s.Spec.Ports = nil })
	o.slice("odd", nil)
	o.slice("odd", func(s *discovery.EndpointSlice) { s.AddressType = discovery.AddressTypeFQDN }, e2e.Endpoint("a.example.org"))
	o.slice("odd", func(s *discovery.EndpointSlice) { s.Labels = nil }, e2e.Endpoint("10.63.9.1"))
	o.slice("ODD", nil, e2e.Endpoint("10.63.9.2"))
	o.slice("no.such_service", nil, e2e.Endpoint("10.63.9.3"))
	o.slice("odd", func(s *discovery.EndpointSlice) {
		s.Ports = []discovery.EndpointPort{{}, {Name: new("all")}, {Name: new("sig"), Protocol: new(core.ProtocolSCTP), Port: new(int32(65535))}}
		s.Annotations = map[string]string{core.EndpointsLastChangeTriggerTime: "yesterday", "padding": strings.Repeat("x", 200_000)}
	},
		discovery.Endpoint{Addresses: []string{"10.63.0.1"}, TargetRef: &core.ObjectReference{Name: "Not..a\\name \x00"}, Zone: new("")},
		discovery.Endpoint{Addresses: []string{"10.63.0.2"}, TargetRef: &core.ObjectReference{Name: strings.Repeat("p", 300)}, Zone: new("ü..\\")})
	o.slice("odd", nil, e2e.Endpoint("10.63.0.3 twin"), e2e.Endpoint("10.63.0.4 twin"), discovery.Endpoint{Addresses: []string{"10.63.0.1", "10.63.0.1"}})
	o.slice("odd", func(s *discovery.EndpointSlice) { s.AddressType = discovery.AddressTypeIPv6 }, e2e.Endpoint("fd00:63::"))

	o.expect("odd AAAA", "fd00:63::")
	o.expect("odd A", "10.63.0.1", "10.63.0.2", "10.63.0.3", "10.63.0.4")
	o.expect("twin.odd A", "10.63.0.3", "10.63.0.4")
	o.expect("_sig._sctp.odd SRV", "0 50 65535 "+o.ns.FQDN("10-63-0-1.odd"), "0 50 65535 "+o.ns.FQDN("10-63-0-2.odd"))
}

func (o *oddities) extremes() {
	// With its underscore, a port name of this length is too long for a label.
	longest := strings.Repeat("z", 63)
	service := o.service(longest, func(s *core.Service) {
		s.Spec.Ports[0].Name = longest
		for port := range int32(200) {
			s.Spec.Ports = append(s.Spec.Ports, core.ServicePort{Name: fmt.Sprint("p", port), Port: 1000 + port})
		}
	})
	o.slice(longest, nil, e2e.Endpoint("10.63.1.1 "+longest))
	o.expect(longest+" A", service.Spec.ClusterIP)
	o.expect(longest+"."+longest+" A", "10.63.1.1")
	o.expect("_p199._tcp."+longest+" SRV", "0 100 1199 "+o.ns.FQDN(longest))

	var addrs []string
	var endpoints []discovery.Endpoint
	for i := range 1099 {
		addrs = append(addrs, fmt.Sprintf("10.64.%d.%d", i/250, 1+i%250))
		endpoints = append(endpoints, e2e.Endpoint(addrs[i]))
	}
	o.service("full", e2e.Headless)
	o.slice("full", nil, append(endpoints[:999], discovery.Endpoint{Addresses: addrs[999:]})...)
	o.expect("full A", addrs...)
}

func (o *oddities) changes() {
	slice := o.slice("late", nil, e2e.Endpoint("10.63.2.1"))
	service := o.service("late", e2e.AliasOf("a.steady.test"))
	o.expect("late A", "a.steady.test.", e2e.SecondSays)
	service.Spec = core.ServiceSpec{Type: core.ServiceTypeClusterIP, ClusterIP: core.ClusterIPNone}
	o.api.MustUpdate(o.t, service)
	o.expect("late A", "10.63.2.1")

	o.service("heir", e2e.Headless)
	slice.Labels[discovery.LabelServiceName] = "heir"
	o.api.MustUpdate(o.t, slice)
	o.expect("heir A", "10.63.2.1")
	o.expect("late A", "NXDOMAIN")

	// With no controller to empty it, the namespace stays in its last phase.
	o.api.MustDelete(o.t, &core.Namespace{ObjectMeta: o.ns.Meta(o.ns.Name)})
	o.servedService()
	o.expect("heir A", "10.63.2.1")
}

package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	fullServices         = 10_000
	servicesPerNamespace = 100
	headlessEvery        = 10
	usualEndpoints       = 15
	wideEndpoints        = 5000
	endpointsPerSlice    = 100 // the controller's default
	servicePort          = 8080

	serviceRange = "10.96.0.0/12"
	// worldVersion is in the name of the cached cluster. Raise it with any change to the objects.
	worldVersion = 1
)

// world is a cluster's contents. Each object follows from its number, and so does each right answer.
type world struct{ services int }

func (b *bench) world() world { return world{b.scaled(fullServices)} }

type service struct {
	name, namespace string
	clusterIP       string
	// Its endpoints have consecutive numbers.
	firstEndpoint, endpoints int
}

// wideService comes on top of a world's Services.
var wideService = service{name: "wide", namespace: namespaceName(0), clusterIP: core.ClusterIPNone, endpoints: wideEndpoints}

func namespaceName(i int) string { return fmt.Sprint("team-", i) }

func addrAfter(a, b byte, n int) string {
	n += int(b) << 16
	return netip.AddrFrom4([4]byte{a, byte(n >> 16), byte(n >> 8), byte(n)}).String()
}

func endpointAddr(n int) string { return addrAfter(10, 0, n+1) }

func nthService(i int) service {
	s := service{
		name: fmt.Sprint("app-", i), namespace: namespaceName(i / servicesPerNamespace), clusterIP: addrAfter(10, 96, 256+i),
		firstEndpoint: wideEndpoints + i*usualEndpoints, endpoints: usualEndpoints,
	}
	if i%headlessEvery == 0 {
		s.clusterIP = core.ClusterIPNone
	}
	return s
}

func (w world) namespaces() int {
	return (w.services + servicesPerNamespace - 1) / servicesPerNamespace
}
func (w world) headless() int      { return (w.services + headlessEvery - 1) / headlessEvery }
func (w world) withClusterIP() int { return w.services - w.headless() }

func nthHeadless(i int) service      { return nthService(i * headlessEvery) }
func nthWithClusterIP(i int) service { return nthService(i + i/(headlessEvery-1) + 1) }

func (s service) fqdn() string { return s.name + "." + s.namespace + ".svc.cluster.local." }

func (s service) addrs() (addrs []string) {
	for i := range s.endpoints {
		addrs = append(addrs, endpointAddr(s.firstEndpoint+i))
	}
	return addrs
}

func (s service) endpointName(addr string) string {
	return strings.ReplaceAll(addr, ".", "-") + "." + s.fqdn()
}

func (s service) addressQuestion() question {
	if s.clusterIP == core.ClusterIPNone {
		return addressQuestion(s.fqdn(), s.addrs()...)
	}
	return addressQuestion(s.fqdn(), s.clusterIP)
}

func (s service) endpointQuestion(i int) question {
	addr := endpointAddr(s.firstEndpoint + i)
	return addressQuestion(s.endpointName(addr), addr)
}

func (s service) srvQuestion() question {
	name := "_http._tcp." + s.fqdn()
	q := question{text: name + " SRV", edns: true}
	for _, addr := range s.addrs() {
		q.records = append(q.records,
			fmt.Sprintf("answer %s SRV 0 %d %d %s", name, 100/s.endpoints, servicePort, s.endpointName(addr)),
			"additional "+addressRecord(s.endpointName(addr), addr))
	}
	return q
}

// searchQuestion is one of the three that a pod asks, with ndots:5, before it tries an outside name as it is.
func (w world) searchQuestion(i int) question {
	suffix := []string{namespaceName(i%w.namespaces()) + ".svc.", "svc.", ""}[i%3]
	return question{
		text:  fmt.Sprintf("host-%d.example.org.%scluster.local. A", i, suffix),
		rcode: dns.RcodeNameError, records: []string{"authority cluster.local. SOA"},
	}
}

// objects returns the Service and its slices.
func (s service) objects() []client.Object {
	labels := map[string]string{"app.kubernetes.io/name": s.name}
	objects := []client.Object{&core.Service{
		TypeMeta:   meta.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: meta.ObjectMeta{Namespace: s.namespace, Name: s.name, Labels: labels},
		Spec: core.ServiceSpec{
			ClusterIP: s.clusterIP, Selector: labels,
			Ports: []core.ServicePort{{Name: "http", Protocol: core.ProtocolTCP, Port: servicePort, TargetPort: intstr.FromInt32(servicePort)}},
		},
	}}
	for addrs := range slices.Chunk(s.addrs(), endpointsPerSlice) {
		objects = append(objects, s.slice(len(objects)-1, addrs))
	}
	return objects
}

// slice has what the EndpointSlice controller writes for each pod, since a watcher must read all of it.
func (s service) slice(number int, addrs []string) *discovery.EndpointSlice {
	slice := &discovery.EndpointSlice{
		TypeMeta: meta.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"},
		ObjectMeta: meta.ObjectMeta{Namespace: s.namespace, Name: fmt.Sprint(s.name, "-", number), Labels: map[string]string{
			discovery.LabelServiceName: s.name, discovery.LabelManagedBy: "endpointslice-controller.k8s.io",
		}},
		AddressType: discovery.AddressTypeIPv4,
		Ports:       []discovery.EndpointPort{{Name: new("http"), Protocol: new(core.ProtocolTCP), Port: new(int32(servicePort))}},
	}
	for i, addr := range addrs {
		n := s.firstEndpoint + number*endpointsPerSlice + i
		slice.Endpoints = append(slice.Endpoints, discovery.Endpoint{
			Addresses:  []string{addr},
			Conditions: discovery.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			NodeName:   new(fmt.Sprint("node-", n%5000)),
			Zone:       new(fmt.Sprint("zone-", n%3)),
			TargetRef: &core.ObjectReference{
				Kind: "Pod", Namespace: s.namespace, Name: fmt.Sprintf("%s-7d9c5b8f6d-%05x", s.name, n),
				UID: types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012x", n)),
			},
		})
	}
	return slice
}

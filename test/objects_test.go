package test

import (
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// namespace is one that a test has to itself.
type namespace struct {
	t    *testing.T
	name string
	api  *kubeapi.Cluster
}

func newNamespace(t *testing.T, labels map[string]string) namespace {
	t.Helper()
	return newNamespaceOn(t, cluster, labels)
}

func newNamespaceOn(t *testing.T, api *kubeapi.Cluster, labels map[string]string) namespace {
	t.Helper()
	object := &core.Namespace{ObjectMeta: meta.ObjectMeta{GenerateName: "ns-", Labels: labels}}
	api.MustCreate(t, object)
	return namespace{t, object.Name, api}
}

// fqdn returns the full name of what is below the namespace, such as "db-0.db".
func (n namespace) fqdn(below string) string { return below + "." + n.name + ".svc.cluster.local." }

func (n namespace) meta(name string) meta.ObjectMeta {
	return meta.ObjectMeta{Namespace: n.name, Name: name}
}

// service creates a ClusterIP Service with the port "http", after the edits.
func (n namespace) service(name string, edits ...func(*core.Service)) *core.Service {
	n.t.Helper()
	service := &core.Service{ObjectMeta: n.meta(name), Spec: core.ServiceSpec{Ports: []core.ServicePort{{Name: "http", Port: 80}}}}
	for _, edit := range edits {
		edit(service)
	}
	n.api.MustCreate(n.t, service)
	return service
}

func headless(service *core.Service) { service.Spec.ClusterIP = core.ClusterIPNone }

func dualStack(service *core.Service) {
	service.Spec.IPFamilyPolicy = new(core.IPFamilyPolicyRequireDualStack)
}

func aliasOf(target string) func(*core.Service) {
	return func(service *core.Service) {
		service.Spec = core.ServiceSpec{Type: core.ServiceTypeExternalName, ExternalName: target}
	}
}

// slice creates an IPv4 slice of a Service, with the port "http".
func (n namespace) slice(service string, endpoints ...discovery.Endpoint) *discovery.EndpointSlice {
	n.t.Helper()
	slice := &discovery.EndpointSlice{
		ObjectMeta:  meta.ObjectMeta{Namespace: n.name, GenerateName: service + "-", Labels: map[string]string{discovery.LabelServiceName: service}},
		AddressType: discovery.AddressTypeIPv4,
		Ports:       []discovery.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
		Endpoints:   endpoints,
	}
	n.api.MustCreate(n.t, slice)
	return slice
}

// endpoint takes "ADDRESS" or "ADDRESS HOSTNAME".
func endpoint(text string) discovery.Endpoint {
	addr, hostname, named := strings.Cut(text, " ")
	e := discovery.Endpoint{Addresses: []string{addr}}
	if named {
		e.Hostname = &hostname
	}
	return e
}

func (n namespace) pod(name string, phase core.PodPhase, labels map[string]string, addrs ...string) {
	n.t.Helper()
	pod := &core.Pod{ObjectMeta: n.meta(name), Spec: core.PodSpec{Containers: []core.Container{{Name: "app", Image: "app"}}}}
	pod.Labels = labels
	n.api.MustCreate(n.t, pod)
	pod.Status.Phase = phase
	for _, addr := range addrs {
		pod.Status.PodIPs = append(pod.Status.PodIPs, core.PodIP{IP: addr})
	}
	n.api.MustUpdateStatus(n.t, pod)
}

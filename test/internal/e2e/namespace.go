package e2e

import (
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// Namespace is one that a test has to itself.
type Namespace struct {
	t    *testing.T
	Name string
	api  *kubeapi.Cluster
}

// NewNamespace creates one on API.
func NewNamespace(t *testing.T, labels map[string]string) Namespace {
	t.Helper()
	return NewNamespaceOn(t, API, labels)
}

// NewNamespaceOn creates one on any server.
func NewNamespaceOn(t *testing.T, api *kubeapi.Cluster, labels map[string]string) Namespace {
	t.Helper()
	object := &core.Namespace{ObjectMeta: meta.ObjectMeta{GenerateName: "ns-", Labels: labels}}
	api.MustCreate(t, object)
	return Namespace{t, object.Name, api}
}

// ExistingNamespace returns one that the test has created in its own way.
func ExistingNamespace(t *testing.T, api *kubeapi.Cluster, name string) Namespace {
	return Namespace{t, name, api}
}

// FQDN returns the full name of what is below the namespace, such as "db-0.db".
func (n Namespace) FQDN(below string) string { return below + "." + n.Name + ".svc.cluster.local." }

// Meta names an object in the namespace.
func (n Namespace) Meta(name string) meta.ObjectMeta {
	return meta.ObjectMeta{Namespace: n.Name, Name: name}
}

// Service creates a ClusterIP Service with the port "http", after the edits.
func (n Namespace) Service(name string, edits ...func(*core.Service)) *core.Service {
	n.t.Helper()
	service := &core.Service{ObjectMeta: n.Meta(name), Spec: core.ServiceSpec{Ports: []core.ServicePort{{Name: "http", Port: 80}}}}
	for _, edit := range edits {
		edit(service)
	}
	n.api.MustCreate(n.t, service)
	return service
}

// Headless is an edit for Service.
func Headless(service *core.Service) { service.Spec.ClusterIP = core.ClusterIPNone }

// DualStack is an edit for Service.
func DualStack(service *core.Service) {
	service.Spec.IPFamilyPolicy = new(core.IPFamilyPolicyRequireDualStack)
}

// AliasOf returns an edit for Service that makes it an ExternalName.
func AliasOf(target string) func(*core.Service) {
	return func(service *core.Service) {
		service.Spec = core.ServiceSpec{Type: core.ServiceTypeExternalName, ExternalName: target}
	}
}

// Slice creates an IPv4 slice of a Service, with the port "http".
func (n Namespace) Slice(service string, endpoints ...discovery.Endpoint) *discovery.EndpointSlice {
	n.t.Helper()
	slice := &discovery.EndpointSlice{
		ObjectMeta:  meta.ObjectMeta{Namespace: n.Name, GenerateName: service + "-", Labels: map[string]string{discovery.LabelServiceName: service}},
		AddressType: discovery.AddressTypeIPv4,
		Ports:       []discovery.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
		Endpoints:   endpoints,
	}
	n.api.MustCreate(n.t, slice)
	return slice
}

// Endpoint takes "ADDRESS" or "ADDRESS HOSTNAME".
func Endpoint(text string) discovery.Endpoint {
	addr, hostname, named := strings.Cut(text, " ")
	e := discovery.Endpoint{Addresses: []string{addr}}
	if named {
		e.Hostname = &hostname
	}
	return e
}

// Pod creates a pod, and sets its status as a kubelet would.
func (n Namespace) Pod(name string, phase core.PodPhase, labels map[string]string, addrs ...string) {
	n.t.Helper()
	pod := &core.Pod{ObjectMeta: n.Meta(name), Spec: core.PodSpec{Containers: []core.Container{{Name: "app", Image: "app"}}}}
	pod.Labels = labels
	n.api.MustCreate(n.t, pod)
	pod.Status.Phase = phase
	for _, addr := range addrs {
		pod.Status.PodIPs = append(pod.Status.PodIPs, core.PodIP{IP: addr})
	}
	n.api.MustUpdateStatus(n.t, pod)
}

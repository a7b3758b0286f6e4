// Package deploy renders a kustomization or the Helm chart, and applies it to an API server.
package deploy

import (
	"fmt"
	"strings"
	"testing"

	apps "k8s.io/api/apps/v1"
	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	rbac "k8s.io/api/rbac/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// Manifests are the objects of a kustomization or a release that has one workload.
type Manifests struct {
	// Workload is the Deployment or DaemonSet, and Pod its template.
	Workload client.Object
	Pod      core.PodTemplateSpec
	// Config is the ConfigMap that the pod mounts.
	Config  *core.ConfigMap
	Account *core.ServiceAccount
	// Budget and Service are nil if there is none.
	Budget  *policy.PodDisruptionBudget
	Service *core.Service
	// Custom has the Prometheus Operator's objects by their kinds. Apply leaves them out.
	Custom map[string]*unstructured.Unstructured
	// Granted is all that the roles allow, with the one object that a rule is limited to, if it is.
	Granted map[kubeapi.Permission]string

	objects []client.Object
}

// Render fails the test on a field that Kubernetes does not know.
func Render(t testing.TB, dir string) *Manifests {
	t.Helper()
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionLegacy // as kubectl has it
	rendered, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), dir)
	must(t, err)
	return decode(t, dir, rendered)
}

func decode(t testing.TB, source string, rendered resmap.ResMap) *Manifests {
	t.Helper()
	m := &Manifests{Granted: map[kubeapi.Permission]string{}, Custom: map[string]*unstructured.Unstructured{}}
	decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	for _, resource := range rendered.Resources() {
		object, _, err := decoder.Decode([]byte(resource.MustYaml()), nil, nil)
		if runtime.IsNotRegisteredError(err) && resource.GetGvk().Group == "monitoring.coreos.com" {
			m.Custom[resource.GetKind()] = new(unstructured.Unstructured)
			must(t, yaml.Unmarshal([]byte(resource.MustYaml()), m.Custom[resource.GetKind()]))
			continue
		}
		must(t, err)
		m.objects = append(m.objects, object.(client.Object))
		switch object := object.(type) {
		case *apps.Deployment:
			m.Workload, m.Pod = object, object.Spec.Template
		case *apps.DaemonSet:
			m.Workload, m.Pod = object, object.Spec.Template
		case *core.ConfigMap:
			m.Config = object
		case *core.Service:
			m.Service = object
		case *core.ServiceAccount:
			m.Account = object
		case *policy.PodDisruptionBudget:
			m.Budget = object
		case *rbac.ClusterRole:
			m.grant(object.Rules)
		case *rbac.Role:
			m.grant(object.Rules)
		}
	}
	if m.Workload == nil || m.Config == nil {
		t.Fatalf("%s lacks a workload or a ConfigMap", source)
	}
	if mounted := m.Pod.Spec.Volumes[0].ConfigMap.Name; mounted != m.Config.Name {
		t.Fatalf("the pod of %s mounts %s, want %s", source, mounted, m.Config.Name)
	}
	return m
}

func (m *Manifests) grant(rules []rbac.PolicyRule) {
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					m.Granted[kubeapi.Permission{Verb: verb, Group: group, Resource: resource}] = strings.Join(rule.ResourceNames, ",")
				}
			}
		}
	}
}

// Corefile is that of the ConfigMap.
func (m *Manifests) Corefile() string { return m.Config.Data["Corefile"] }

// User is the name under which the API server knows the pod.
func (m *Manifests) User() string {
	return "system:serviceaccount:" + m.Workload.GetNamespace() + ":" + m.Pod.Spec.ServiceAccountName
}

// Apply creates the objects, waits until the roles count, and returns the pod's account.
func (m *Manifests) Apply(t testing.TB, api *kubeapi.Cluster) kubeapi.Account {
	t.Helper()
	for _, object := range m.objects {
		api.MustCreate(t, object.DeepCopyObject().(client.Object))
	}
	return m.AwaitRights(t, api)
}

// AwaitRights waits until the pod's account has all that the roles allow, and returns that account.
func (m *Manifests) AwaitRights(t testing.TB, api *kubeapi.Cluster) kubeapi.Account {
	t.Helper()
	namespace := m.Workload.GetNamespace()
	for permission, name := range m.Granted {
		resource, subresource, _ := strings.Cut(permission.Resource, "/")
		coredns.Eventually(t, func() error {
			review := &authorization.SubjectAccessReview{Spec: authorization.SubjectAccessReviewSpec{
				User: m.User(),
				ResourceAttributes: &authorization.ResourceAttributes{
					Namespace: namespace, Verb: permission.Verb, Group: permission.Group, Resource: resource, Subresource: subresource, Name: name,
				},
			}}
			if api.MustCreate(t, review); !review.Status.Allowed {
				return fmt.Errorf("%v is in a role, and %s does not have it", permission, m.User())
			}
			return nil
		})
	}
	return api.Account(t, namespace, m.Pod.Spec.ServiceAccountName)
}

// Admit asks whether the API server would take a pod in a namespace that enforces the restricted level.
func Admit(t testing.TB, api *kubeapi.Cluster, spec core.PodSpec) error {
	t.Helper()
	namespace := &core.Namespace{ObjectMeta: meta.ObjectMeta{
		GenerateName: "restricted-", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	api.MustCreate(t, namespace)
	return api.Create(t.Context(), &core.Pod{ObjectMeta: meta.ObjectMeta{Namespace: namespace.Name, Name: "dns"}, Spec: spec}, client.DryRunAll)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

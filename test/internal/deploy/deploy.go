// Package deploy renders a kustomization with Kustomize, and applies it to an API server.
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
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// Manifests are the objects of a kustomization that has one workload.
type Manifests struct {
	// Workload is the Deployment or DaemonSet, and Pod its template.
	Workload client.Object
	Pod      core.PodTemplateSpec
	// Config is the ConfigMap that the pod mounts.
	Config *core.ConfigMap
	Budget *policy.PodDisruptionBudget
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

	m := &Manifests{Granted: map[kubeapi.Permission]string{}}
	decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	for _, resource := range rendered.Resources() {
		object, _, err := decoder.Decode([]byte(resource.MustYaml()), nil, nil)
		must(t, err)
		m.objects = append(m.objects, object.(client.Object))
		switch object := object.(type) {
		case *apps.Deployment:
			m.Workload, m.Pod = object, object.Spec.Template
		case *apps.DaemonSet:
			m.Workload, m.Pod = object, object.Spec.Template
		case *core.ConfigMap:
			m.Config = object
		case *policy.PodDisruptionBudget:
			m.Budget = object
		case *rbac.ClusterRole:
			m.grant(object.Rules)
		case *rbac.Role:
			m.grant(object.Rules)
		}
	}
	if m.Workload == nil || m.Config == nil || m.Budget == nil {
		t.Fatalf("%s lacks a workload, a ConfigMap or a disruption budget", dir)
	}
	if mounted := m.Pod.Spec.Volumes[0].ConfigMap.Name; mounted != m.Config.Name {
		t.Fatalf("the pod of %s mounts %s, want %s", dir, mounted, m.Config.Name)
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
	namespace := m.Workload.GetNamespace()
	for _, object := range m.objects {
		api.MustCreate(t, object.DeepCopyObject().(client.Object))
	}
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

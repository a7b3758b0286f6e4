package capi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
)

// node is a part of an object. Whatever is absent, or of another type, reads as empty.
type node map[string]any

func (n node) at(path ...string) node {
	for _, key := range path {
		n, _ = n[key].(map[string]any)
	}
	return n
}

func (n node) text(key string) string {
	text, _ := n[key].(string)
	return text
}

func listOf[T any](n node, key string) (items []T) {
	list, _ := n[key].([]any)
	for _, item := range list {
		if typed, ok := item.(T); ok {
			items = append(items, typed)
		}
	}
	return items
}

func (n node) list(key string) (items []node) {
	for _, item := range listOf[map[string]any](n, key) {
		items = append(items, item)
	}
	return items
}

// key reads a reference, which may leave out the namespace.
func (n node) key(namespace string) Key {
	return Key{Namespace: cmp.Or(n.text("namespace"), namespace), Name: n.text("name")}
}

// condition reads a condition in an object's status.
func (n node) condition(kind string) Condition { return n.at("status").conditionOfType(kind) }

func (n node) conditionOfType(kind string) Condition {
	for _, c := range n.list("conditions") {
		if c.text("type") == kind {
			return Condition{Status: meta.ConditionStatus(c.text("status")), Reason: c.text("reason"), Message: c.text("message")}
		}
	}
	return Condition{}
}

func parseObject(u *unstructured.Unstructured) Object {
	kind := u.GroupVersionKind()
	o := Object{
		Ref: Ref{kind.GroupKind(), mirror.KeyOf(u)}, Version: kind.Version, UID: u.GetUID(),
		Created: u.GetCreationTimestamp().Time, Annotations: u.GetAnnotations(), Finalizers: u.GetFinalizers(),
	}
	if deleted := u.GetDeletionTimestamp(); deleted != nil {
		o.Deleted = deleted.Time
	}
	// As in Cluster API, these annotations count whatever their value.
	o.Paused = slices.ContainsFunc(pausingAnnotations, func(key string) bool {
		_, found := o.Annotations[key]
		return found
	})
	if kind.GroupKind() == ClusterKind && node(u.Object).at("spec")["paused"] == true {
		o.Paused = true
	}
	delete(o.Annotations, lastApplied)
	return o
}

func parseCluster(u *unstructured.Unstructured) *Cluster {
	spec := node(u.Object).at("spec")
	ref := spec.at("infrastructureRef")
	// v1beta1 gives an apiVersion, and v1beta2 an apiGroup.
	version, _ := schema.ParseGroupVersion(ref.text("apiVersion"))
	c := &Cluster{
		Object: parseObject(u), Labels: u.GetLabels(), Hook: parseHook(u),
		Phase: node(u.Object).at("status").text("phase"), Host: spec.at("controlPlaneEndpoint").text("host"),
		InfraRef: Ref{schema.GroupKind{Group: cmp.Or(ref.text("apiGroup"), version.Group), Kind: ref.text("kind")}, ref.key(u.GetNamespace())},
	}
	c.InfraErr = c.checkRef()
	return c
}

func parseInfra(u *unstructured.Unstructured) *Infra {
	infra := &Infra{Object: parseObject(u), Condition: node(u.Object).condition(ConditionType)}
	if infra.Kind != AzureClusterKind {
		return infra
	}

	spec := node(u.Object).at("spec")
	network := spec.at("networkSpec")
	balancer := network.at("apiServerLB")
	infra.Azure = AzureSpec{
		Subscription: spec.text("subscriptionID"), Location: spec.text("location"), Environment: spec.text("azureEnvironment"),
		Group:    cmp.Or(spec.text("resourceGroup"), u.GetName()), // as CAPZ's webhook defaults it
		Identity: spec.at("identityRef").key(u.GetNamespace()), VNet: network.at("vnet").text("id"),

		HasLoadBalancer: len(balancer) > 0, Internal: balancer.text("type") == "Internal",
		LoadBalancersReady: node(u.Object).condition("LoadBalancersReady").Status == meta.ConditionTrue,
		PrivateEndpoints:   map[string][]string{},
	}
	infra.Azure.AdditionalTags, _, _ = unstructured.NestedStringMap(spec, "additionalTags")
	for _, frontend := range balancer.list("frontendIPs") {
		if name := frontend.at("publicIP").text("name"); name != "" {
			infra.Azure.PublicIPs = append(infra.Azure.PublicIPs, name)
		}
		if addr := frontend.text("privateIP"); addr != "" {
			infra.Azure.PrivateIPs = append(infra.Azure.PrivateIPs, addr)
		}
	}
	for _, subnet := range network.list("subnets") {
		for _, endpoint := range subnet.list("privateEndpoints") {
			infra.Azure.PrivateEndpoints[endpoint.text("name")] = listOf[string](endpoint, "privateIPAddresses")
		}
	}
	return infra
}

func parseIdentity(u *unstructured.Unstructured) *Identity {
	spec := node(u.Object).at("spec")
	identity := &Identity{
		Key: mirror.KeyOf(u), Type: spec.text("type"), Tenant: spec.text("tenantID"), ClientID: spec.text("clientID"),
		ResourceID: spec.text("resourceID"), CertPath: spec.text("certPath"), Secret: spec.at("clientSecret").key(u.GetNamespace()),
	}
	if allowed := spec.at("allowedNamespaces"); allowed != nil {
		identity.Allowed = new(AllowedNamespaces)
		if runtime.DefaultUnstructuredConverter.FromUnstructured(allowed, identity.Allowed) != nil {
			identity.Allowed = nil
		}
	}
	return identity
}

func (c *Cluster) checkRef() error {
	switch ref := c.InfraRef; {
	case ref.Kind.Kind == "" || ref.Name == "":
		return fmt.Errorf("spec.infrastructureRef %w", ErrAbsent)
	case ref.Namespace != c.Namespace:
		return fmt.Errorf("%s is in another namespace, which Cluster API does not allow", ref)
	case !strings.Contains(ref.Kind.Group, ".") || len(validation.IsDNS1123Subdomain(ref.Kind.Group)) > 0 || ref.Kind == ClusterKind:
		// Otherwise a Cluster could have every Secret or Pod listed.
		return fmt.Errorf("spec.infrastructureRef names the group %q, which is no infrastructure provider's", ref.Kind.Group)
	}
	return nil
}

// These names are Cluster API's.
const (
	clusterFinalizer     = "cluster.cluster.x-k8s.io"
	okToDeleteAnnotation = "runtime.cluster.x-k8s.io/ok-to-delete"
	deletingCondition    = "Deleting"
	waitingForHookReason = "WaitingForBeforeDeleteHook"
)

func parseHook(u *unstructured.Unstructured) Hook {
	status := node(u.Object).at("status")
	deleting := status.conditionOfType(deletingCondition)
	if deleting.Status == "" {
		// v1beta1 keeps the new conditions apart from its own.
		deleting = status.at("v1beta2").conditionOfType(deletingCondition)
	}
	_, okToDelete := u.GetAnnotations()[okToDeleteAnnotation]

	switch {
	case okToDelete:
		return HookPassed
	case deleting.Reason == waitingForHookReason:
		return HookBlocks
	case len(node(u.Object).at("spec", "topology")) == 0:
		return NoHook
	case deleting.Status == meta.ConditionTrue || !slices.Contains(u.GetFinalizers(), clusterFinalizer):
		// Where the Runtime SDK is off, the annotation never comes.
		return HookPassed
	}
	return HookUndecided
}

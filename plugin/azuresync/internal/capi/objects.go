// Package capi follows Cluster API's objects in the management cluster, and writes finalizers and
// conditions to them. It reads the few fields that it needs as unstructured data, at any version.
package capi

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
)

const (
	// Finalizer holds a Cluster and its infrastructure object until their DNS is cleaned up.
	Finalizer = "fleetdns.io/azuresync"
	// OperatorFinalizer is dns-operator-azure's.
	OperatorFinalizer = "dns-operator-azure.giantswarm.io/azurecluster"
	// ConditionType is the condition on an infrastructure object.
	ConditionType = "GSDNSZoneReady"
	// AddressesAnnotation holds, on an AzureCluster, what Azure last gave as the API's public
	// addresses. It lets replicas that do not ask Azure, or cannot, answer for them.
	AddressesAnnotation = "fleetdns.io/api-addresses"
	// NameTakenAnnotation tells those replicas that a Cluster's name is someone else's. It is "true",
	// or else the base domains in which that is so, with commas.
	NameTakenAnnotation = "fleetdns.io/name-taken"
	// ZoneAnnotation holds the ids of a Cluster's zones that are not where its objects say, with commas.
	ZoneAnnotation = "fleetdns.io/zone"
	// WriterAnnotation says which writer handles a Cluster, as "LEASE BASE=OWNER...".
	WriterAnnotation = "fleetdns.io/writer"
	// ResyncAnnotation is the user's. Any new value has a Cluster checked at once.
	ResyncAnnotation = "fleetdns.io/resync"
	// CleanUpAnnotation holds, on a Cluster that may have waited for a hook, when its clean-up began. Cluster API does not record that.
	CleanUpAnnotation = "fleetdns.io/clean-up-began"
	// InventoryAnnotation holds, as JSON, the zones that a Cluster uses and the records that are being replaced.
	InventoryAnnotation = "fleetdns.io/inventory"

	// lastApplied is not kept, since it holds a copy of the whole object.
	lastApplied = "kubectl.kubernetes.io/last-applied-configuration"

	infrastructureGroup = "infrastructure.cluster.x-k8s.io"
)

// These are the kinds with a meaning of their own.
var (
	ClusterKind      = schema.GroupKind{Group: "cluster.x-k8s.io", Kind: "Cluster"}
	AzureClusterKind = schema.GroupKind{Group: infrastructureGroup, Kind: "AzureCluster"}
	IdentityKind     = schema.GroupKind{Group: infrastructureGroup, Kind: "AzureClusterIdentity"}
	ASOManagedKind   = schema.GroupKind{Group: infrastructureGroup, Kind: "AzureASOManagedCluster"}
	AzureManagedKind = schema.GroupKind{Group: infrastructureGroup, Kind: "AzureManagedCluster"}
)

var pausingAnnotations = []string{"cluster.x-k8s.io/paused", "clusterctl.cluster.x-k8s.io/delete-for-move"}

// Key is an object's namespace and name.
type Key = mirror.Key

// Ref names an object of any kind.
type Ref struct {
	Kind schema.GroupKind
	Key
}

func (r Ref) String() string { return r.Kind.Kind + " " + r.Key.String() }

// Object is what Clusters and infrastructure objects have in common.
type Object struct {
	Ref
	Version     string
	UID         types.UID
	Created     time.Time
	Annotations map[string]string
	Finalizers  []string
	// Deleted is when deletion was asked for, or zero.
	Deleted time.Time
	Paused  bool
}

// Has reports whether the object bears a finalizer.
func (o Object) Has(finalizer string) bool { return slices.Contains(o.Finalizers, finalizer) }

// Reference is the object as an Event names it.
func (o Object) Reference() *core.ObjectReference {
	return &core.ObjectReference{APIVersion: o.Kind.Group + "/" + o.Version, Kind: o.Kind.Kind, Namespace: o.Namespace, Name: o.Name, UID: o.UID}
}

// IsDeleted reports whether the object's deletion has been asked for.
func (o Object) IsDeleted() bool { return !o.Deleted.IsZero() }

// Cluster is a Cluster, joined with its infrastructure object.
type Cluster struct {
	Object
	Labels labels.Set
	Phase  string
	// Host is that of the control plane endpoint.
	Host     string
	InfraRef Ref
	// Hook is how far the Cluster is with its BeforeClusterDelete hooks.
	Hook Hook

	// Infra is nil if it is not there, and InfraErr then says why: as Snapshot.Infra does, or that InfraRef is invalid.
	Infra    *Infra
	InfraErr error

	// listed is the Cluster before it was joined.
	listed *Cluster
}

// Objects returns the infrastructure object, if there is one, and then the Cluster.
func (c *Cluster) Objects() []Object {
	if c.Infra == nil {
		return []Object{c.Object}
	}
	return []Object{c.Infra.Object, c.Object}
}

// InfraOrEmpty is for reading a field that is empty without the infrastructure object.
func (c *Cluster) InfraOrEmpty() *Infra { return cmp.Or(c.Infra, &Infra{}) }

// IsPaused reports whether either object is paused, or is being moved.
func (c *Cluster) IsPaused() bool { return c.Paused || c.Infra != nil && c.Infra.Paused }

// EitherHas reports whether either object bears a finalizer.
func (c *Cluster) EitherHas(finalizer string) bool {
	return c.Has(finalizer) || c.Infra != nil && c.Infra.Has(finalizer)
}

// IsGuarded reports whether Finalizer is on the Cluster, and on its infrastructure object while that is not deleted.
func (c *Cluster) IsGuarded() bool {
	return c.Has(Finalizer) && (c.Infra == nil || c.Infra.IsDeleted() || c.Infra.Has(Finalizer))
}

// IsNameTaken reports whether the writer has found that the Cluster's name in a base domain is someone else's.
func (c *Cluster) IsNameTaken(base string) bool {
	taken := c.Annotations[NameTakenAnnotation]
	return taken == "true" || slices.Contains(strings.Split(taken, ","), base)
}

// IsAKS reports whether Azure manages the control plane.
func (c *Cluster) IsAKS() bool {
	return c.InfraRef.Kind == ASOManagedKind || c.InfraRef.Kind == AzureManagedKind
}

// IsCAPZ reports whether the infrastructure object is an AzureCluster.
func (c *Cluster) IsCAPZ() bool { return c.InfraRef.Kind == AzureClusterKind }

// Infra is an infrastructure object of any kind.
type Infra struct {
	Object
	Condition Condition
	// Azure is set for an AzureCluster.
	Azure AzureSpec
}

// Condition is the ConditionType condition. Its Status is empty if there is none.
type Condition struct {
	Status          meta.ConditionStatus
	Reason, Message string
}

// AzureSpec is what matters of an AzureCluster.
type AzureSpec struct {
	Subscription, Group, Location, Environment string
	// Identity has no name if there is no identityRef.
	Identity Key
	VNet     string
	// AdditionalTags are those that CAPZ puts on all that it creates for the cluster.
	AdditionalTags map[string]string

	// HasLoadBalancer is false where the control plane is hosted elsewhere.
	HasLoadBalancer, LoadBalancersReady bool
	// Internal says that the API has only private addresses.
	Internal              bool
	PublicIPs, PrivateIPs []string
	// PrivateEndpoints holds each one's addresses, by name.
	PrivateEndpoints map[string][]string
}

// These are the types of identity that can be used.
const (
	ServicePrincipal       = "ServicePrincipal"
	ManualServicePrincipal = "ManualServicePrincipal"
	CertificateIdentity    = "ServicePrincipalCertificate"
	WorkloadIdentity       = "WorkloadIdentity"
	ManagedIdentity        = "UserAssignedMSI"
)

// Identity is an AzureClusterIdentity.
type Identity struct {
	Key
	Type, Tenant, ClientID, ResourceID, CertPath string
	Secret                                       Key
	// Allowed is nil if no namespace may use the identity.
	Allowed *AllowedNamespaces
}

// AllowedNamespaces allows all namespaces if both fields are nil.
type AllowedNamespaces struct {
	List     []string            `json:"list"`
	Selector *meta.LabelSelector `json:"selector"`
}

// Hook is how far a Cluster is with its BeforeClusterDelete hooks, for which Cluster API keeps a deleted cluster running.
type Hook int

const (
	// NoHook is for a Cluster without a managed topology, for which Cluster API calls none.
	NoHook Hook = iota
	// HookUndecided says that Cluster API has yet to show whether it waits. It does so a moment after the deletion.
	HookUndecided
	// HookBlocks says that Cluster API is waiting.
	HookBlocks
	// HookPassed says that the teardown goes ahead, after a wait or without one.
	HookPassed
)

// AwaitsHook reports whether the Cluster is deleted, and its cluster is still kept running.
// No hook can save one whose infrastructure is going, and on Azure the zone goes with that.
func (c *Cluster) AwaitsHook() bool {
	infraIsGoing := errors.Is(c.InfraErr, ErrAbsent) || c.Infra != nil && c.Infra.IsDeleted()
	return c.IsDeleted() && (c.Hook == HookUndecided || c.Hook == HookBlocks) && !infraIsGoing
}

// IsDeleting reports whether the Cluster itself is deleted, and the teardown has begun.
// The deletion of its infrastructure object alone says nothing: the machines may run on.
func (c *Cluster) IsDeleting() bool { return c.IsDeleted() && !c.AwaitsHook() }

// IsLiving reports whether the Cluster may still need its DNS. A paused one may, even if it is deleted, as in a move.
func (c *Cluster) IsLiving() bool { return !c.IsDeleting() || c.IsPaused() }

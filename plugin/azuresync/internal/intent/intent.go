// Package intent works out, from Kubernetes objects alone, which zones and records each Cluster should have.
// Everything that a tenant can write is validated here. It does no I/O.
package intent

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// These annotations are dns-operator-azure's.
const (
	wildcardAnnotation          = "network.giantswarm.io/wildcard-cname-target"
	subscriptionAnnotation      = "giantswarm.io/azure-subscription-id"
	identityAnnotation          = "azure.giantswarm.io/azure-cluster-identity"
	identityNamespaceAnnotation = identityAnnotation + "-namespace"
	tagAnnotationPrefix         = "azure-resourcegroup-tag."
)

// Settings are what the Corefile and the environment say. Base, Management and TTL are required.
type Settings struct {
	// Base is the base domain, folded.
	Base string
	// Management is the management cluster's AzureCluster.
	Management capi.Key
	// TTL is in seconds.
	TTL int64

	// Identity, Subscription and Location take the place of the management cluster's, for clusters that are not CAPZ's.
	Identity               capi.Key
	Subscription, Location string
	// ManagedClientID takes the place of the client ID of that identity, if it is a managed one.
	ManagedClientID string
	// CAPZSubscription is for an AzureCluster that names none.
	CAPZSubscription string
	// Cloud is the azureEnvironment that clusters must have, if they have any.
	Cloud string

	// Tags are for all that is created.
	Tags plan.Labels
	// Links are the further networks that each APIZone is linked to.
	Links []string
	// IngressNamespaces are where ingress controllers are looked for. Without any, no workload cluster is contacted.
	IngressNamespaces []string
	// OtherBases are the base domains of the Corefile's other stanzas.
	OtherBases []string
	// KeepGroups says that no resource group is tagged as retired.
	KeepGroups bool
}

// Access is how to get at a cluster's resources.
type Access struct {
	Identity capi.Identity
	// Namespace must be among the identity's allowedNamespaces. It is empty where the identity is a default.
	Namespace    string
	Subscription string
}

// missing makes a Problem of a failed look-up, unless it is too early to tell.
func missing(reason plan.Reason, err error) error {
	if errors.Is(err, capi.ErrNotSynced) {
		return err
	}
	return reason.With("%v", err)
}

// ManagementRef names the management cluster's AzureCluster.
func (s Settings) ManagementRef() capi.Ref {
	return capi.Ref{Kind: capi.AzureClusterKind, Key: s.Management}
}

func (s Settings) management(fleet *capi.Snapshot) (capi.AzureSpec, error) {
	infra, err := fleet.Infra(s.ManagementRef())
	if err != nil {
		return capi.AzureSpec{}, missing(plan.InfrastructureMissing, fmt.Errorf("the management cluster's %w", err))
	}
	return infra.Azure, nil
}

func access(fleet *capi.Snapshot, identity capi.Key, namespace, subscription string) (Access, error) {
	if err := plan.CheckSubscription(subscription); err != nil {
		return Access{}, plan.InvalidSpec.With("%v", err)
	}
	found, err := fleet.Identity(identity)
	if err != nil {
		return Access{}, missing(plan.IdentityUnusable, err)
	}
	return Access{Identity: *found, Namespace: namespace, Subscription: subscription}, nil
}

func (s Settings) groupOf(spec capi.AzureSpec) plan.GroupID {
	return plan.GroupID{Subscription: cmp.Or(spec.Subscription, s.CAPZSubscription), Name: spec.Group}
}

// capzAccess is an AzureCluster's own, on behalf of a namespace.
func (s Settings) capzAccess(fleet *capi.Snapshot, name capi.Key, spec capi.AzureSpec, namespace string) (Access, error) {
	if s.Cloud != "" && spec.Environment != "" && !strings.EqualFold(spec.Environment, s.Cloud) {
		return Access{}, plan.WrongCloud.With("AzureCluster %s is in %q, and azuresync works in %s", name, spec.Environment, s.Cloud)
	}
	if spec.Identity.Name == "" {
		return Access{}, plan.IdentityUnusable.With("AzureCluster %s has no identityRef", name)
	}
	if err := plan.CheckGroupName(spec.Group); err != nil {
		return Access{}, plan.InvalidSpec.With("%v", err)
	}
	return access(fleet, spec.Identity, namespace, s.groupOf(spec).Subscription)
}

func (s Settings) defaultSubscription(fleet *capi.Snapshot) (string, error) {
	if s.Subscription != "" {
		return s.Subscription, nil
	}
	management, err := s.management(fleet)
	return s.groupOf(management).Subscription, err
}

// DefaultAccess is for clusters that name no identity.
func (s Settings) DefaultAccess(fleet *capi.Snapshot) (Access, error) {
	subscription, err := s.defaultSubscription(fleet)
	if err != nil {
		return Access{}, err
	}
	identity := s.Identity
	if identity.Name == "" {
		management, err := s.management(fleet)
		if err != nil {
			return Access{}, err
		}
		if identity = management.Identity; identity.Name == "" {
			return Access{}, plan.IdentityUnusable.With("the management cluster's AzureCluster %s has no identityRef, and the identity option is not set", s.Management)
		}
	}
	a, err := access(fleet, identity, "", subscription)
	if a.Identity.Type == capi.ManagedIdentity {
		a.Identity.ClientID = cmp.Or(s.ManagedClientID, a.Identity.ClientID)
	}
	return a, err
}

func (s Settings) aksAccess(fleet *capi.Snapshot, c *capi.Cluster) (Access, error) {
	annotations, subscription := c.InfraOrEmpty().Annotations, c.Annotations[subscriptionAnnotation]
	if annotations[identityAnnotation] == "" {
		a, err := s.DefaultAccess(fleet)
		if err == nil && subscription != "" && !strings.EqualFold(subscription, a.Subscription) {
			// Otherwise any tenant could point the default identity at any subscription.
			return Access{}, plan.IdentityNotAllowed.With("the annotation %s names another subscription than the default, so the %s needs the annotation %s",
				subscriptionAnnotation, c.InfraRef.Kind.Kind, identityAnnotation)
		}
		return a, err
	}
	if subscription == "" {
		var err error
		if subscription, err = s.defaultSubscription(fleet); err != nil {
			return Access{}, err
		}
	}
	identity := capi.Key{Namespace: cmp.Or(annotations[identityNamespaceAnnotation], c.Namespace), Name: annotations[identityAnnotation]}
	return access(fleet, identity, c.Namespace, subscription)
}

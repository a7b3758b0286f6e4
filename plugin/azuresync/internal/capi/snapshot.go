package capi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
)

var (
	// ErrNotSynced stands for an object whose kind is still being listed.
	ErrNotSynced = errors.New("has not been listed yet")
	// ErrUnreadable stands for an object whose kind cannot be listed.
	ErrUnreadable = errors.New("cannot be read")
	// ErrAbsent stands for an object that is known not to exist.
	ErrAbsent = errors.New("does not exist")
)

// Snapshot is the management cluster at one moment. Nothing in it may be changed.
type Snapshot struct {
	// Synced says that Clusters has been a whole list.
	Synced   bool
	Clusters map[Key]*Cluster
	// Strays are the infrastructure objects that bear Finalizer, and that no Cluster refers to.
	Strays map[Ref]*Infra
	// Watches has an entry for each kind that is needed: why its changes are not arriving, or nil.
	Watches map[schema.GroupKind]error
	// Outdated is closed once there is a newer Snapshot.
	Outdated <-chan struct{}

	infras     map[schema.GroupKind]mirror.State[Infra]
	identities mirror.State[Identity]
	users      map[Ref]*Cluster
	// listed are the Clusters before they were joined. Each keeps its address while it stays the same.
	listed map[Key]*Cluster
}

// join gives each Cluster its infrastructure object.
func (s *Snapshot) join(clusters map[Key]*Cluster) {
	s.Clusters, s.Strays, s.users = make(map[Key]*Cluster, len(clusters)), map[Ref]*Infra{}, map[Ref]*Cluster{}
	s.listed = clusters
	oldestFirst := slices.SortedFunc(maps.Values(clusters), func(a, b *Cluster) int {
		return cmp.Or(a.Created.Compare(b.Created), strings.Compare(a.Name, b.Name))
	})
	for _, listed := range oldestFirst {
		c := new(*listed)
		s.Clusters[c.Key] = c
		if c.InfraErr = c.checkRef(); c.InfraErr != nil {
			continue
		}
		if first := s.users[c.InfraRef]; first != nil {
			// They would undo each other's condition and finalizer.
			c.InfraErr = fmt.Errorf("%s is already that of Cluster %s", c.InfraRef, first.Key)
			continue
		}
		s.users[c.InfraRef] = c
		c.Infra, c.InfraErr = s.Infra(c.InfraRef)
	}
	for _, state := range s.infras {
		for _, infra := range state.Items {
			if s.Synced && infra.Has(Finalizer) && s.users[infra.Ref] == nil {
				s.Strays[infra.Ref] = infra
			}
		}
	}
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

// Infra returns an infrastructure object. Its errors wrap ErrNotSynced, ErrUnreadable or ErrAbsent.
func (s *Snapshot) Infra(ref Ref) (*Infra, error) { return lookUp(s.infras[ref.Kind], ref) }

// Identity returns an AzureClusterIdentity, with errors like Infra's.
func (s *Snapshot) Identity(key Key) (*Identity, error) {
	return lookUp(s.identities, Ref{IdentityKind, key})
}

// IdentitySecrets returns the Secrets that identities name, in order.
func (s *Snapshot) IdentitySecrets() (secrets []Key) {
	for _, identity := range s.identities.Items {
		if identity.Secret.Name != "" {
			secrets = append(secrets, identity.Secret)
		}
	}
	slices.SortFunc(secrets, func(a, b Key) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(secrets)
}

// ClusterOf returns the Cluster of an infrastructure object, or nil.
func (s *Snapshot) ClusterOf(ref Ref) *Cluster { return s.users[ref] }

func lookUp[T any](state mirror.State[T], ref Ref) (*T, error) {
	switch item := state.Items[ref.Key]; {
	case item != nil:
		return item, nil
	case state.Synced:
		return nil, fmt.Errorf("%s %w", ref, ErrAbsent)
	case errors.Is(state.Err, errNoCRD):
		return nil, fmt.Errorf("%s %w: %w", ref, ErrAbsent, state.Err)
	case state.Err != nil:
		return nil, fmt.Errorf("%s %w: %w", ref, ErrUnreadable, state.Err)
	}
	return nil, fmt.Errorf("%s %w", ref, ErrNotSynced)
}

// SameDefaults reports whether all that can concern any Cluster is as it was before: the
// identities, which kinds can be read, and the management cluster with its AzureCluster.
func (s *Snapshot) SameDefaults(before *Snapshot, management Key) bool {
	ref := Ref{AzureClusterKind, management}
	sameError := func(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) }
	sameKinds := s.Synced == before.Synced && maps.EqualFunc(s.Watches, before.Watches, sameError)
	sameIdentities := s.identities.Synced == before.identities.Synced && maps.Equal(s.identities.Items, before.identities.Items)
	sameAzureCluster := s.infras[ref.Kind].Items[management] == before.infras[ref.Kind].Items[management]
	return sameKinds && sameIdentities && sameAzureCluster && s.listedUser(ref) == before.listedUser(ref)
}

// listedUser is ClusterOf, at an address that stays while the Cluster stays the same.
func (s *Snapshot) listedUser(ref Ref) *Cluster {
	if user := s.users[ref]; user != nil {
		return s.listed[user.Key]
	}
	return nil
}

package capi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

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
	Synced bool
	// Complete says that each kind has been listed, or has failed to be.
	Complete bool
	// Clusters each keep their address for as long as both objects stay the same.
	Clusters map[Key]*Cluster
	// Strays are the infrastructure objects that bear Finalizer, and that no Cluster refers to.
	Strays map[Ref]*Infra
	// Watches has an entry for each kind that is needed: why its changes are not arriving, or nil.
	Watches map[schema.GroupKind]error
	// Outdated is closed once there is a newer Snapshot.
	Outdated <-chan struct{}

	infras     map[schema.GroupKind]mirror.State[Infra]
	identities mirror.State[Identity]
	// users has the oldest Cluster that names each infrastructure object.
	users map[Ref]Key
	// listed are the Clusters before they were joined.
	listed mirror.State[Cluster]
}

// NewSnapshot returns the Snapshot of a management cluster that holds exactly these objects.
func NewSnapshot(clusters []*Cluster, infras []*Infra, identities []*Identity) *Snapshot {
	s := &Snapshot{
		Synced: true, Complete: true, listed: wholeList[Cluster](), identities: wholeList[Identity](),
		infras: map[schema.GroupKind]mirror.State[Infra]{},
	}
	for _, identity := range identities {
		s.identities.Items[identity.Key] = identity
	}
	for _, infra := range infras {
		if !s.infras[infra.Kind].Synced {
			s.infras[infra.Kind] = wholeList[Infra]()
		}
		s.infras[infra.Kind].Items[infra.Key] = infra
	}
	for _, cluster := range clusters {
		if !s.infras[cluster.InfraRef.Kind].Synced {
			s.infras[cluster.InfraRef.Kind] = wholeList[Infra]()
		}
		s.listed.Items[cluster.Key] = new(*cluster)
		s.listed.Items[cluster.Key].refErr = cluster.checkRef()
	}
	s.join(new(Snapshot))
	return s
}

func wholeList[T any]() mirror.State[T] { return mirror.State[T]{Items: map[Key]*T{}, Synced: true} }

// join gives each Cluster its infrastructure object. It shares those that are as they were before, so a change copies one Cluster.
func (s *Snapshot) join(before *Snapshot) {
	count := len(s.listed.Items)
	s.Clusters, s.Strays, s.users = make(map[Key]*Cluster, count), map[Ref]*Infra{}, make(map[Ref]Key, count)
	for key, c := range s.listed.Items {
		first, taken := s.users[c.InfraRef]
		if c.refErr == nil && (!taken || cmp.Or(c.Created.Compare(s.listed.Items[first].Created), strings.Compare(c.Name, first.Name)) < 0) {
			s.users[c.InfraRef] = key
		}
	}
	for key, listed := range s.listed.Items {
		var infra *Infra
		err := listed.refErr
		if first := s.users[listed.InfraRef]; err == nil && first != key {
			// They would undo each other's condition and finalizer.
			err = fmt.Errorf("%s is already that of Cluster %s", listed.InfraRef, first)
		} else if err == nil {
			infra, err = s.Infra(listed.InfraRef)
		}
		c := before.Clusters[key]
		if c == nil || c.listed != listed || c.Infra != infra || !sameError(c.InfraErr, err) {
			c = new(*listed)
			c.listed, c.Infra, c.InfraErr = listed, infra, err
		}
		s.Clusters[key] = c
	}
	for _, state := range s.infras {
		for _, infra := range state.Items {
			if _, used := s.users[infra.Ref]; s.Synced && !used && infra.Has(Finalizer) {
				s.Strays[infra.Ref] = infra
			}
		}
	}
}

func sameError(a, b error) bool { return a == nil && b == nil || fmt.Sprint(a) == fmt.Sprint(b) }

// With returns the Snapshot in which an object has other finalizers and annotations, or has gone with its last finalizer.
func (s *Snapshot) With(o Object) *Snapshot {
	next := *s
	if o.Kind == ClusterKind {
		next.listed = replace(s.listed, o, func(c *Cluster) { c.Object = o })
	} else {
		next.infras = maps.Clone(s.infras)
		next.infras[o.Kind] = replace(s.infras[o.Kind], o, func(infra *Infra) { infra.Object = o })
	}
	next.join(s)
	return &next
}

func replace[T any](state mirror.State[T], o Object, set func(*T)) mirror.State[T] {
	item := new(*state.Items[o.Key])
	set(item)
	state.Items = maps.Clone(state.Items)
	if state.Items[o.Key] = item; o.IsDeleted() && len(o.Finalizers) == 0 {
		delete(state.Items, o.Key)
	}
	return state
}

// Changed returns the Clusters that are new since before, or of which either object has changed. The latest come first.
func (s *Snapshot) Changed(before *Snapshot) (keys []Key) {
	for key, cluster := range s.Clusters {
		if before.Clusters[key] != cluster {
			keys = append(keys, key)
		}
	}
	revision := func(key Key) uint64 {
		ref := s.Clusters[key].InfraRef
		return max(s.listed.Revisions[key], s.infras[ref.Kind].Revisions[ref.Key])
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(revision(b), revision(a)) })
	return keys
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
func (s *Snapshot) ClusterOf(ref Ref) *Cluster { return s.Clusters[s.users[ref]] }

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
	sameKinds := s.Synced == before.Synced && maps.EqualFunc(s.Watches, before.Watches, sameError)
	sameIdentities := s.identities.Synced == before.identities.Synced && maps.Equal(s.identities.Items, before.identities.Items)
	sameAzureCluster := s.infras[ref.Kind].Items[management] == before.infras[ref.Kind].Items[management]
	return sameKinds && sameIdentities && sameAzureCluster && s.ClusterOf(ref) == before.ClusterOf(ref)
}

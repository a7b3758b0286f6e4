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

// Lists are the management cluster's objects, as their watches have them.
type Lists struct {
	// Unjoined are the Clusters without their infrastructure objects.
	Unjoined   mirror.State[Cluster]
	Infras     map[schema.GroupKind]mirror.State[Infra]
	Identities mirror.State[Identity]
}

// Snapshot is the management cluster at one moment. Nothing in it may be changed.
type Snapshot struct {
	Lists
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

	// users has the oldest Cluster that names each infrastructure object.
	users map[Ref]Key
}

// Join gives each Cluster its infrastructure object. It shares those that are as they were before, so a change copies one Cluster.
func (l Lists) Join(before *Snapshot) *Snapshot {
	count := len(l.Unjoined.Items)
	s := &Snapshot{Lists: l, Synced: l.Unjoined.Synced, Clusters: make(map[Key]*Cluster, count), Strays: map[Ref]*Infra{}, users: make(map[Ref]Key, count)}
	for key, c := range s.Unjoined.Items {
		first, taken := s.users[c.InfraRef]
		if c.InfraErr == nil && (!taken || cmp.Or(c.Created.Compare(s.Unjoined.Items[first].Created), strings.Compare(c.Name, first.Name)) < 0) {
			s.users[c.InfraRef] = key
		}
	}
	for key, listed := range s.Unjoined.Items {
		var infra *Infra
		err := listed.InfraErr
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
	for _, state := range s.Infras {
		for _, infra := range state.Items {
			if _, used := s.users[infra.Ref]; s.Synced && !used && infra.Has(Finalizer) {
				s.Strays[infra.Ref] = infra
			}
		}
	}
	return s
}

func sameError(a, b error) bool { return a == nil && b == nil || fmt.Sprint(a) == fmt.Sprint(b) }

// With returns the Snapshot in which an object has other finalizers and annotations, or has gone with its last finalizer.
func (s *Snapshot) With(o Object) *Snapshot {
	next := s.Lists
	if o.Kind == ClusterKind {
		next.Unjoined = replace(s.Unjoined, o, func(c *Cluster) { c.Object = o })
	} else {
		next.Infras = maps.Clone(s.Infras)
		next.Infras[o.Kind] = replace(s.Infras[o.Kind], o, func(infra *Infra) { infra.Object = o })
	}
	joined := next.Join(s)
	joined.Complete, joined.Watches = s.Complete, s.Watches
	return joined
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
		return max(s.Unjoined.Revisions[key], s.Infras[ref.Kind].Revisions[ref.Key])
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(revision(b), revision(a)) })
	return keys
}

// Infra returns an infrastructure object. Its errors wrap ErrNotSynced, ErrUnreadable or ErrAbsent.
func (s *Snapshot) Infra(ref Ref) (*Infra, error) { return lookUp(s.Infras[ref.Kind], ref) }

// Identity returns an AzureClusterIdentity, with errors like Infra's.
func (s *Snapshot) Identity(key Key) (*Identity, error) {
	return lookUp(s.Identities, Ref{IdentityKind, key})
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
	sameIdentities := s.Identities.Synced == before.Identities.Synced && maps.Equal(s.Identities.Items, before.Identities.Items)
	sameAzureCluster := s.Infras[ref.Kind].Items[management] == before.Infras[ref.Kind].Items[management]
	return sameKinds && sameIdentities && sameAzureCluster && s.ClusterOf(ref) == before.ClusterOf(ref)
}

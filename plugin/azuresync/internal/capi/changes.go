package capi

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
)

// NewSnapshot returns the Snapshot of a management cluster that holds exactly these objects.
func NewSnapshot(clusters []*Cluster, infras []*Infra, identities []*Identity) *Snapshot {
	s := &Snapshot{Synced: true, identities: wholeList[Identity](), infras: map[schema.GroupKind]mirror.State[Infra]{}}
	for _, identity := range identities {
		s.identities.Items[identity.Key] = identity
	}
	for _, infra := range infras {
		if !s.infras[infra.Kind].Synced {
			s.infras[infra.Kind] = wholeList[Infra]()
		}
		s.infras[infra.Kind].Items[infra.Key] = infra
	}
	listed := map[Key]*Cluster{}
	for _, cluster := range clusters {
		listed[cluster.Key] = cluster
	}
	s.join(listed)
	return s
}

func wholeList[T any]() mirror.State[T] { return mirror.State[T]{Items: map[Key]*T{}, Synced: true} }

// Changed returns the Clusters that are new since before, or of which either object has changed.
func (s *Snapshot) Changed(before *Snapshot) (keys []Key) {
	for key, cluster := range s.Clusters {
		// A listed object keeps its address for as long as it stays the same.
		old := before.Clusters[key]
		if s.listed[key] != before.listed[key] || cluster.Infra != old.Infra || fmt.Sprint(cluster.InfraErr) != fmt.Sprint(old.InfraErr) {
			keys = append(keys, key)
		}
	}
	return keys
}

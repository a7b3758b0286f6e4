package fleet

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// On returns the same Fleet, with the same Azure and namespace, on another management cluster. It has the identities there.
func (f *Fleet) On(api *kubeapi.Cluster) *Fleet {
	f.t.Helper()
	other := *f
	other.API, other.Management = api, Cluster{}
	Create(f.t, api, "{apiVersion: v1, kind: Namespace, metadata: {name: "+f.Namespace+"}}")
	other.addIdentities()
	return &other
}

// Move does to the Clusters and their infrastructure objects what "clusterctl move" does, and points them at the target.
func Move(target *kubeapi.Cluster, clusters ...*Cluster) {
	for _, c := range clusters {
		c.Patch("spec: {paused: true}")
	}
	var sources []Object
	for _, c := range clusters {
		// Owners are created first, and deleted last.
		sources = append(sources, c.Infra, c.Object)
		c.Object = c.copyTo(target)
		c.Infra = c.Infra.copyTo(target)
	}
	for _, source := range sources {
		source.Patch(`metadata: {annotations: {clusterctl.cluster.x-k8s.io/delete-for-move: ""}}`)
		source.Vanish()
	}
	for _, c := range clusters {
		c.Patch("spec: {paused: null}")
	}
}

// copyTo keeps finalizers and annotations. The API server gives the copy a new UID, and drops its status.
func (o Object) copyTo(target *kubeapi.Cluster) Object {
	o.t.Helper()
	u := o.Get()
	u.SetResourceVersion("")
	must(o.t, target.Create(context.Background(), u, client.FieldOwner("clusterctl")))
	return Object{t: o.t, api: target, id: u}
}

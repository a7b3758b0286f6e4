package reconcile

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
)

var identity = &capi.Identity{Key: keyOf("identity"), Type: capi.ManagedIdentity, ClientID: "client"}

// keyOf takes NAMESPACE/NAME, or a name in the namespace org.
func keyOf(name string) capi.Key {
	if namespace, name, found := strings.Cut(name, "/"); found {
		return capi.Key{Namespace: namespace, Name: name}
	}
	return capi.Key{Namespace: "org", Name: name}
}

// fakeFleet is a management cluster in memory, whose watches never lag.
type fakeFleet struct {
	coreclient.EventInterface

	mu       sync.Mutex // guards all below
	clusters map[capi.Key]*capi.Cluster
	infras   map[capi.Key]*capi.Infra
	snapshot *capi.Snapshot
	outdated chan struct{}
	// reasons are those of all Events.
	reasons []string
	patches int
}

func newFakeFleet() *fakeFleet {
	f := &fakeFleet{clusters: map[capi.Key]*capi.Cluster{}, infras: map[capi.Key]*capi.Infra{}, outdated: make(chan struct{})}
	f.publish()
	return f
}

// publish needs the lock.
func (f *fakeFleet) publish() {
	close(f.outdated)
	f.outdated = make(chan struct{})
	infras := mirror.State[capi.Infra]{Items: maps.Clone(f.infras), Synced: true}
	f.snapshot = capi.Lists{
		Unjoined:   mirror.State[capi.Cluster]{Items: maps.Clone(f.clusters), Synced: true},
		Identities: mirror.State[capi.Identity]{Items: map[capi.Key]*capi.Identity{identity.Key: identity}, Synced: true},
		Infras:     map[schema.GroupKind]mirror.State[capi.Infra]{capi.AzureClusterKind: infras, {Group: capi.AzureClusterKind.Group, Kind: "VSphereCluster"}: infras},
	}.Join(new(capi.Snapshot))
	f.snapshot.Complete, f.snapshot.Outdated = true, f.outdated
}

// create adds a provisioned CAPZ cluster with an internal load balancer, in place of any of its name.
func (f *fakeFleet) create(name, addr string, uid types.UID, changes ...func(*capi.Cluster, *capi.Infra)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := keyOf(name)
	infraRef := capi.Ref{Kind: capi.AzureClusterKind, Key: key}
	f.clusters[key] = &capi.Cluster{
		Object: capi.Object{Ref: capi.Ref{Kind: capi.ClusterKind, Key: key}, UID: uid},
		Phase:  "Provisioned", InfraRef: infraRef,
	}
	f.infras[key] = &capi.Infra{Object: capi.Object{Ref: infraRef, UID: uid}, Azure: capi.AzureSpec{
		Subscription: "sub", Group: key.Name, Location: "here", Identity: identity.Key, VNet: "vnet",
		HasLoadBalancer: true, LoadBalancersReady: true, Internal: true, PrivateIPs: []string{addr},
	}}
	for _, change := range changes {
		change(f.clusters[key], f.infras[key])
	}
	f.publish()
}

// outsideAzure makes it a cluster with a resource group of its own, whose API is at the host.
func outsideAzure(host string) func(*capi.Cluster, *capi.Infra) {
	return func(cluster *capi.Cluster, infra *capi.Infra) {
		infra.Kind.Kind, infra.Azure = "VSphereCluster", capi.AzureSpec{}
		cluster.InfraRef, cluster.Host = infra.Ref, host
	}
}

// edit changes copies of a Cluster's objects. Each goes once it is deleted and has no finalizer, and the Cluster takes the other with it.
func (f *fakeFleet) edit(name string, change func(*capi.Cluster, *capi.Infra)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := keyOf(name)
	if f.clusters[key] == nil {
		return
	}
	cluster, infra, hasInfra := *f.clusters[key], capi.Infra{}, f.infras[key] != nil
	if hasInfra {
		infra = *f.infras[key]
	}
	change(&cluster, &infra)
	f.clusters[key], f.infras[key] = &cluster, &infra
	isGone := func(o capi.Object) bool { return o.IsDeleted() && len(o.Finalizers) == 0 }
	if !hasInfra || isGone(infra.Object) || isGone(cluster.Object) {
		delete(f.infras, key)
	}
	if isGone(cluster.Object) {
		delete(f.clusters, key)
	}
	f.publish()
}

func (f *fakeFleet) setAddress(name, addr string) {
	f.edit(name, func(cluster *capi.Cluster, infra *capi.Infra) {
		cluster.Host, infra.Azure.PrivateIPs = addr, []string{addr}
	})
}

func (f *fakeFleet) annotate(name, key, value string) {
	f.edit(name, func(_ *capi.Cluster, infra *capi.Infra) { infra.Annotations = map[string]string{key: value} })
}

func (f *fakeFleet) pause(name string, paused bool) {
	f.edit(name, func(cluster *capi.Cluster, _ *capi.Infra) { cluster.Paused = paused })
}

func (f *fakeFleet) delete(name string) {
	f.edit(name, func(cluster *capi.Cluster, _ *capi.Infra) { cluster.Deleted = time.Now() })
}

func (f *fakeFleet) deleteInfra(name string) {
	f.edit(name, func(_ *capi.Cluster, infra *capi.Infra) { infra.Deleted = time.Now() })
}

// vanish is what "clusterctl move" does.
func (f *fakeFleet) vanish(name string) {
	f.edit(name, func(cluster *capi.Cluster, _ *capi.Infra) { cluster.Deleted, cluster.Finalizers = time.Now(), nil })
}

func (f *fakeFleet) Edit(_ context.Context, o capi.Object, edit capi.Edit) (err error) {
	err = capi.ErrOvertaken
	f.edit(o.Key.String(), func(cluster *capi.Cluster, infra *capi.Infra) {
		for _, live := range []*capi.Object{&cluster.Object, &infra.Object} {
			if live.Ref == o.Ref && live.UID == o.UID && live.IsDeleted() == o.IsDeleted() {
				var after capi.Object
				if after, _, err = live.Edited(edit); err == nil {
					*live = after
					f.patches++
				}
			}
		}
	})
	return err
}

func (f *fakeFleet) SetCondition(_ context.Context, o capi.Object, condition capi.Condition) error {
	f.edit(o.Key.String(), func(_ *capi.Cluster, infra *capi.Infra) {
		infra.Condition = condition
		f.patches++
	})
	return nil
}

func (f *fakeFleet) Snapshot() *capi.Snapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.snapshot
}

func (f *fakeFleet) Reread(_ context.Context, key capi.Key, _ *capi.Infra) (*capi.Cluster, error) {
	if cluster := f.Snapshot().Clusters[key]; cluster != nil {
		return cluster, nil
	}
	return nil, capi.ErrAbsent
}

func (*fakeFleet) Secret(context.Context, capi.Key) (map[string][]byte, error) {
	return nil, capi.ErrAbsent
}

func (*fakeFleet) Allows(context.Context, capi.Identity, string) (bool, error) { return true, nil }

func (f *fakeFleet) EventSink() *coreclient.EventSinkImpl {
	return &coreclient.EventSinkImpl{Interface: f}
}

func (f *fakeFleet) CreateWithEventNamespace(event *core.Event) (*core.Event, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reasons = append(f.reasons, event.Reason)
	return event, nil
}

func (f *fakeFleet) PatchWithEventNamespace(event *core.Event, _ []byte) (*core.Event, error) {
	return f.CreateWithEventNamespace(event)
}

func (f *fakeFleet) hasEvent(reason string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Contains(f.reasons, reason)
}

package reconcile

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

var identity = &capi.Identity{Key: keyOf("identity"), Type: capi.ManagedIdentity, ClientID: "client"}

func keyOf(name string) capi.Key { return capi.Key{Namespace: "org", Name: name} }

// fakeFleet is a management cluster in memory, whose watches never lag.
type fakeFleet struct {
	coreclient.EventInterface

	mu       sync.Mutex // guards all below
	clusters map[string]*capi.Cluster
	infras   map[string]*capi.Infra
	snapshot *capi.Snapshot
	outdated chan struct{}
	// reasons are those of all Events.
	reasons []string
}

func newFakeFleet() *fakeFleet {
	f := &fakeFleet{clusters: map[string]*capi.Cluster{}, infras: map[string]*capi.Infra{}, outdated: make(chan struct{})}
	f.publish()
	return f
}

// publish needs the lock.
func (f *fakeFleet) publish() {
	close(f.outdated)
	f.outdated = make(chan struct{})
	f.snapshot = capi.NewSnapshot(slices.Collect(maps.Values(f.clusters)), slices.Collect(maps.Values(f.infras)), []*capi.Identity{identity})
	f.snapshot.Outdated = f.outdated
}

// create adds a provisioned CAPZ cluster with an internal load balancer, in place of any of its name.
func (f *fakeFleet) create(name, addr string, uid types.UID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	infraRef := capi.Ref{Kind: capi.AzureClusterKind, Key: keyOf(name)}
	f.clusters[name] = &capi.Cluster{
		Object: capi.Object{Ref: capi.Ref{Kind: capi.ClusterKind, Key: keyOf(name)}, UID: uid},
		Phase:  "Provisioned", InfraRef: infraRef,
	}
	f.infras[name] = &capi.Infra{Object: capi.Object{Ref: infraRef, UID: uid}, Azure: capi.AzureSpec{
		Subscription: "sub", Group: name, Identity: identity.Key, VNet: "vnet",
		HasLoadBalancer: true, LoadBalancersReady: true, Internal: true, PrivateIPs: []string{addr},
	}}
	f.publish()
}

// edit changes copies of a Cluster's objects. They go together, once the Cluster is deleted and has no finalizer.
func (f *fakeFleet) edit(name string, change func(*capi.Cluster, *capi.Infra)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.clusters[name] == nil {
		return
	}
	cluster, infra := *f.clusters[name], *f.infras[name]
	change(&cluster, &infra)
	f.clusters[name], f.infras[name] = &cluster, &infra
	if !cluster.Deleted.IsZero() && len(cluster.Finalizers) == 0 {
		delete(f.clusters, name)
		delete(f.infras, name)
	}
	f.publish()
}

func (f *fakeFleet) setAddress(name, addr string) {
	f.edit(name, func(_ *capi.Cluster, infra *capi.Infra) { infra.Azure.PrivateIPs = []string{addr} })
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

func (f *fakeFleet) editObject(o capi.Object, change func(*capi.Object)) (err error) {
	err = capi.ErrOvertaken
	f.edit(o.Name, func(cluster *capi.Cluster, infra *capi.Infra) {
		for _, live := range []*capi.Object{&cluster.Object, &infra.Object} {
			if live.Ref == o.Ref && live.UID == o.UID {
				change(live)
				err = nil
			}
		}
	})
	return err
}

func (f *fakeFleet) AddFinalizer(_ context.Context, o capi.Object) error {
	return f.editObject(o, func(live *capi.Object) { live.Finalizers = []string{capi.Finalizer} })
}

func (f *fakeFleet) RemoveFinalizers(_ context.Context, o capi.Object, _ ...string) error {
	return f.editObject(o, func(live *capi.Object) { live.Finalizers = nil })
}

func (f *fakeFleet) Annotate(_ context.Context, o capi.Object, key, text string) error {
	if o.Annotations[key] == text {
		return nil
	}
	return f.editObject(o, func(live *capi.Object) { live.Annotations = map[string]string{key: text} })
}

func (f *fakeFleet) SetCondition(_ context.Context, o capi.Object, condition capi.Condition) error {
	f.edit(o.Name, func(_ *capi.Cluster, infra *capi.Infra) { infra.Condition = condition })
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

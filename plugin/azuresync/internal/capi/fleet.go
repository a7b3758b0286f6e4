package capi

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

// maxKinds bounds the watches that Clusters can cause by naming kinds.
const maxKinds = 64

var log = clog.NewWithPlugin("azuresync")

// Scope is how much a Fleet follows.
type Scope int

const (
	// Addresses is Clusters and AzureClusters, which is all that answering needs.
	Addresses Scope = iota
	// Everything adds identities, and infrastructure objects of all kinds.
	Everything
)

// Fleet follows the management cluster, and publishes Snapshots.
type Fleet struct {
	*Client
	scope Scope

	snapshot atomic.Pointer[Snapshot]
	dirty    chan struct{}
	// installed are the providers' kinds. They are followed even if no Cluster names them, to find Strays.
	// It is nil until they are known.
	installed atomic.Pointer[[]schema.GroupKind]

	// Only Run's goroutine uses these.
	outdated   chan struct{}
	following  sync.WaitGroup
	clusters   *feed[Cluster]
	identities *feed[Identity]
	infras     map[schema.GroupKind]*feed[Infra]
}

// NewFleet returns a Fleet whose Snapshot is empty until it runs.
func NewFleet(client *Client, scope Scope) *Fleet {
	f := &Fleet{Client: client, scope: scope, dirty: make(chan struct{}, 1), outdated: make(chan struct{})}
	f.snapshot.Store(&Snapshot{Outdated: f.outdated})
	return f
}

// Snapshot returns the latest.
func (f *Fleet) Snapshot() *Snapshot { return f.snapshot.Load() }

// Run follows the management cluster until ctx ends.
func (f *Fleet) Run(ctx context.Context) {
	ctx = kubeclient.Quiet(ctx, log)
	defer f.following.Wait()
	f.clusters = follow(ctx, f, ClusterKind, parseCluster)
	f.infras = map[schema.GroupKind]*feed[Infra]{}
	if f.scope == Everything {
		f.identities = follow(ctx, f, IdentityKind, parseIdentity)
		f.following.Go(func() { f.findInstalled(ctx) })
	}
	for {
		f.publish(ctx)
		select {
		case <-ctx.Done():
			return
		case <-f.dirty:
		}
	}
}

func (f *Fleet) markDirty() {
	select {
	case f.dirty <- struct{}{}:
	default:
	}
}

func (f *Fleet) findInstalled(ctx context.Context) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	mirror.Retry(ctx, func() {
		found, err := f.discover(ctx, infrastructureGroup)
		if err != nil {
			return
		}
		var kinds []schema.GroupKind
		for kind := range found {
			if strings.HasSuffix(kind, "Cluster") {
				kinds = append(kinds, schema.GroupKind{Group: infrastructureGroup, Kind: kind})
			}
		}
		f.installed.Store(&kinds)
		f.markDirty()
		done()
	})
}

func (f *Fleet) publish(ctx context.Context) {
	clusters := f.clusters.State()
	needed := map[schema.GroupKind]bool{AzureClusterKind: true}
	for _, cluster := range clusters.Items {
		if f.scope == Everything && cluster.refErr == nil {
			needed[cluster.InfraRef.Kind] = true
		}
	}
	installed := f.installed.Load()
	f.followInfras(ctx, needed, ptr.Deref(installed, nil))

	previous, outdated := f.Snapshot(), f.outdated
	f.outdated = make(chan struct{})
	s := &Snapshot{
		Synced: clusters.Synced, listed: clusters, Outdated: f.outdated,
		Watches: map[schema.GroupKind]error{ClusterKind: watchError(clusters)}, infras: map[schema.GroupKind]mirror.State[Infra]{},
	}
	if f.identities != nil {
		s.identities = f.identities.State()
		s.Watches[IdentityKind] = watchError(s.identities)
	}
	s.Complete = clusters.Err != nil || clusters.Synced && installed != nil && s.identities.Tried()
	for kind, feed := range f.infras {
		s.infras[kind] = feed.State()
		s.Complete = s.Complete && s.infras[kind].Tried()
	}
	for kind := range needed {
		if f.infras[kind] == nil {
			s.infras[kind] = mirror.State[Infra]{Err: fmt.Errorf("more than %d infrastructure kinds are in use", maxKinds)}
		}
		s.Watches[kind] = watchError(s.infras[kind])
	}
	s.join(previous)
	f.snapshot.Store(s)
	close(outdated)

	for kind, err := range s.Watches {
		switch before := previous.Watches[kind]; {
		case errors.Is(err, ErrNotSynced) || sameError(err, before):
		case err != nil:
			log.Warningf("Cannot follow %s, will keep trying: %v", kind, err)
		case !errors.Is(before, ErrNotSynced):
			log.Infof("Following %s", kind)
		}
	}
}

func watchError[T any](state mirror.State[T]) error {
	if !state.Tried() {
		return ErrNotSynced
	}
	return state.Err
}

// followInfras starts and stops feeds. One that has synced stays, since its objects may outlive their Clusters.
func (f *Fleet) followInfras(ctx context.Context, needed map[schema.GroupKind]bool, installed []schema.GroupKind) {
	wanted := map[schema.GroupKind]bool{}
	for _, kind := range installed {
		wanted[kind] = true
	}
	for kind := range needed {
		wanted[kind] = true
	}
	for kind, feed := range f.infras {
		if !wanted[kind] && !feed.State().Synced {
			feed.stop()
			delete(f.infras, kind)
		}
	}
	for kind := range wanted {
		if f.infras[kind] == nil && (len(f.infras) < maxKinds || kind == AzureClusterKind) {
			f.infras[kind] = follow(ctx, f, kind, parseInfra)
		}
	}
}

// feed is the mirror of one kind.
type feed[T any] struct {
	*mirror.Mirror[T]
	stop context.CancelFunc
}

func follow[T any](ctx context.Context, f *Fleet, kind schema.GroupKind, parse func(*unstructured.Unstructured) *T) *feed[T] {
	ctx, stop := context.WithCancel(ctx)
	source := mirror.Source{Client: f.watcher, Kind: kind.String(), Cluster: "the management cluster"}
	source.Locate = func(ctx context.Context) (schema.GroupVersionResource, error) { return f.locate(ctx, kind) }
	// A cache that lags could omit an object, which a writer would take for a deletion.
	source.StartFromCache = f.scope == Addresses

	m := mirror.New(parse, f.markDirty)
	f.following.Go(func() { m.Follow(ctx, source) })
	return &feed[T]{m, stop}
}

// AwaitComplete returns the first Snapshot that is Complete, or else the latest when ctx ends.
func AwaitComplete(ctx context.Context, latest func() *Snapshot) *Snapshot {
	for s := latest(); ; s = latest() {
		if s.Complete || ctx.Err() != nil {
			return s
		}
		select {
		case <-ctx.Done():
		case <-s.Outdated:
		}
	}
}

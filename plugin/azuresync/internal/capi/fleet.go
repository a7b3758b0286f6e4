package capi

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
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
	clusters   *mirror.Mirror[Cluster]
	identities *mirror.Mirror[Identity]
	infras     map[schema.GroupKind]infraMirror
}

type infraMirror struct {
	*mirror.Mirror[Infra]
	stop context.CancelFunc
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
	f.infras, f.identities = map[schema.GroupKind]infraMirror{}, mirror.New(parseIdentity, nil)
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
	mirror.Retry(ctx, 30*time.Second, func() (done bool) {
		found, err := f.discover(ctx, infrastructureGroup)
		if err != nil {
			return false
		}
		var kinds []schema.GroupKind
		for kind := range found {
			if strings.HasSuffix(kind, "Cluster") {
				kinds = append(kinds, schema.GroupKind{Group: infrastructureGroup, Kind: kind})
			}
		}
		f.installed.Store(&kinds)
		f.markDirty()
		return true
	})
}

func (f *Fleet) publish(ctx context.Context) {
	lists := Lists{Unjoined: f.clusters.State(), Identities: f.identities.State(), Infras: map[schema.GroupKind]mirror.State[Infra]{}}
	watches := map[schema.GroupKind]error{ClusterKind: watchError(lists.Unjoined)}
	needed, installed := sets.New(AzureClusterKind), f.installed.Load()
	if f.scope == Everything {
		watches[IdentityKind] = watchError(lists.Identities)
		for _, cluster := range lists.Unjoined.Items {
			if cluster.InfraErr == nil {
				needed.Insert(cluster.InfraRef.Kind)
			}
		}
	}
	f.followInfras(ctx, needed.Clone().Insert(ptr.Deref(installed, nil)...))
	complete := lists.Unjoined.Synced && installed != nil && lists.Identities.Tried()
	for kind, m := range f.infras {
		lists.Infras[kind] = m.State()
		complete = complete && lists.Infras[kind].Tried()
	}
	for kind := range needed {
		if _, followed := f.infras[kind]; !followed {
			lists.Infras[kind] = mirror.State[Infra]{Err: fmt.Errorf("more than %d infrastructure kinds are in use", maxKinds)}
		}
		watches[kind] = watchError(lists.Infras[kind])
	}

	previous, outdated := f.Snapshot(), f.outdated
	f.outdated = make(chan struct{})
	s := lists.Join(previous)
	s.Complete, s.Watches, s.Outdated = complete || lists.Unjoined.Err != nil, watches, f.outdated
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

// followInfras starts and stops mirrors. One that has synced stays, since its objects may outlive their Clusters.
func (f *Fleet) followInfras(ctx context.Context, wanted sets.Set[schema.GroupKind]) {
	for kind, m := range f.infras {
		if !wanted.Has(kind) && !m.State().Synced {
			m.stop()
			delete(f.infras, kind)
		}
	}
	for kind := range wanted {
		if _, followed := f.infras[kind]; !followed && (len(f.infras) < maxKinds || kind == AzureClusterKind) {
			ctx, stop := context.WithCancel(ctx)
			f.infras[kind] = infraMirror{follow(ctx, f, kind, parseInfra), stop}
		}
	}
}

func follow[T any](ctx context.Context, f *Fleet, kind schema.GroupKind, parse func(*unstructured.Unstructured) *T) *mirror.Mirror[T] {
	source := mirror.Source{Client: f.watcher, Kind: kind.String(), Cluster: "the management cluster"}
	source.Locate = func(ctx context.Context) (schema.GroupVersionResource, error) { return f.locate(ctx, kind) }
	// A cache that lags could omit an object, which a writer would take for a deletion.
	source.StartFromCache = f.scope == Addresses

	m := mirror.New(parse, f.markDirty)
	f.following.Go(func() { m.Follow(ctx, source) })
	return m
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

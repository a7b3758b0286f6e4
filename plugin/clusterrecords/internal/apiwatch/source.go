// Package apiwatch fills an index from a Kubernetes API server, using only list and watch.
package apiwatch

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
	"github.com/fleetdns/fleetdns/plugin/internal/kubewatch"
)

var log = clog.NewWithPlugin("clusterrecords")

// Source is one connection to an API server, with a reflector for each kind in use.
type Source struct {
	index     *index.Index
	http      *http.Client
	client    *kubewatch.Client
	selectors slim.Selectors

	firstFailure atomic.Pointer[error]

	mu    sync.Mutex // guards feeds
	feeds map[index.Kind]feed
}

// feed is a running reflector.
type feed struct {
	*kubewatch.Reflector[index.Object]
	reporter *reporter
	stop     context.CancelFunc
}

// New returns a Source that fills x. It connects to nothing until Follow.
func New(x *index.Index, config *rest.Config, limits kubewatch.Limits, selectors slim.Selectors) (*Source, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = codecs
	client, err := kubewatch.NewClient(config, httpClient, limits)
	if err != nil {
		return nil, err
	}
	return &Source{index: x, http: httpClient, client: client, selectors: selectors, feeds: map[index.Kind]feed{}}, nil
}

// Follow watches exactly the given kinds. Those already watched are not listed again,
// and those no longer wanted leave the index.
func (s *Source) Follow(kinds index.Kinds) {
	s.mu.Lock()
	defer s.mu.Unlock()

	for kind := range (index.AllKinds &^ kinds).All() {
		if feed, running := s.feeds[kind]; running {
			feed.stop()
			delete(s.feeds, kind)
			s.index.Update(func(d *index.Draft) { d.Forget(kind) })
		}
	}

	for kind := range kinds.All() {
		if _, running := s.feeds[kind]; !running {
			s.feeds[kind] = s.startFeed(kind)
		}
	}
}

func (s *Source) startFeed(kind index.Kind) feed {
	resource := resources[kind]
	resource.Labels = s.selectors.For(kind).String()
	options := kubewatch.Options{Resource: resource, StartFromCache: true, StreamLists: true}

	ctx, stop := context.WithCancel(kubeclient.Quiet(context.Background(), log))
	reporter := newReporter(resource, &s.firstFailure)
	reflector := kubewatch.New(s.client, options, &store{index: s.index, kind: kind, stopped: ctx.Done()}, reporter)
	go func() {
		reflector.Run(ctx)
		// Until now a request could still have left a connection behind.
		utilnet.CloseIdleConnectionsFor(s.http.Transport)
	}()
	return feed{reflector, reporter, stop}
}

// Stop ends all watches. The index keeps its data, for queries that are still under way.
func (s *Source) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()

	for _, feed := range s.feeds {
		feed.stop()
	}
	clear(s.feeds)
}

// OutOfReach returns the longest time for which any of the kinds has been without a working watch.
func (s *Source) OutOfReach(kinds index.Kinds) (longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()

	for kind := range kinds.All() {
		if feed, running := s.feeds[kind]; running {
			longest = max(longest, feed.DownFor())
		}
	}
	return longest
}

// Trouble returns a clause on why one of the kinds is without a working watch, or "".
func (s *Source) Trouble(kinds index.Kinds) string {
	s.mu.Lock()
	defer s.mu.Unlock()

	for kind := range kinds.All() {
		if feed, running := s.feeds[kind]; running {
			if trouble := feed.reporter.trouble.Load(); trouble != nil {
				return *trouble
			}
		}
	}
	return ""
}

// Exists asks the API server for an object, whatever its labels. It lists, since that is the right that the plugin has.
func (s *Source) Exists(ctx context.Context, kind index.Kind, key index.Key) (bool, error) {
	resource := resources[kind]
	resource.Namespace, resource.Fields = key.Namespace, fields.OneTermEqualSelector("metadata.name", key.Name).String()
	return s.client.HasAny(ctx, resource)
}

// MetOutage reports whether the first request to fail found the API server away, and was not refused by it.
// Later ones change nothing: a server that returns refuses everyone until it has read its roles,
// and an outage does not mend the rights of a replica that has been refused.
func (s *Source) MetOutage() bool {
	err := s.firstFailure.Load()
	return err != nil && !kubewatch.IsRefusal(*err)
}

var endpointSlices = kubewatch.Resource{
	GroupVersionResource: discovery.SchemeGroupVersion.WithResource("endpointslices"),
	Item:                 &discovery.EndpointSlice{}, List: &discovery.EndpointSliceList{},
}

// resources say where the API keeps each kind.
var resources = map[index.Kind]kubewatch.Resource{
	index.Namespaces: {
		GroupVersionResource: core.SchemeGroupVersion.WithResource("namespaces"),
		Item:                 &core.Namespace{}, List: &core.NamespaceList{},
		ClusterScoped: true,
	},
	index.Services: {
		GroupVersionResource: core.SchemeGroupVersion.WithResource("services"),
		Item:                 &core.Service{}, List: &core.ServiceList{},
	},
	index.Pods: {
		GroupVersionResource: core.SchemeGroupVersion.WithResource("pods"),
		Item:                 &core.Pod{}, List: &core.PodList{},
		Fields: "status.phase!=Succeeded,status.phase!=Failed,status.phase!=Unknown",
	},
	index.Slices:       endpointSlices,
	index.ImportSlices: endpointSlices,
	index.Imports: {
		GroupVersionResource: schema.GroupVersion(mcs.GroupVersion).WithResource("serviceimports"),
		Item:                 &mcs.ServiceImport{}, List: &mcs.ServiceImportList{},
	},
}

var codecs = func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(core.AddToScheme(scheme), discovery.AddToScheme(scheme), mcs.Install(scheme)))
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}()

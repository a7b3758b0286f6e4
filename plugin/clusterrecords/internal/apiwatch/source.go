// Package apiwatch fills an index from a Kubernetes API server, using only list and watch.
package apiwatch

import (
	"context"
	"net/http"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/go-logr/logr/funcr"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

var log = clog.NewWithPlugin("clusterrecords")

// Source is one connection to an API server, with a feed for each kind in use.
type Source struct {
	index   *index.Index
	http    *http.Client
	clients map[index.Kind]*client

	mu    sync.Mutex // guards feeds
	feeds map[index.Kind]*feed
}

// New returns a Source that fills x. It connects to nothing until Follow.
func New(x *index.Index, config *rest.Config, limits Limits, selectors slim.Selectors) (*Source, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	s := &Source{index: x, http: httpClient, clients: map[index.Kind]*client{}, feeds: map[index.Kind]*feed{}}
	gate := newGate(limits)
	for kind := range index.AllKinds.All() {
		if s.clients[kind], err = newClient(config, httpClient, gate, kind, selectors.For(kind)); err != nil {
			return nil, err
		}
	}
	return s, nil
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

	// A feed reports its failures itself, once and in plain words. The rest is for debugging.
	ctx := klog.NewContext(context.Background(), funcr.New(func(_, line string) { log.Debug(line) }, funcr.Options{}))
	for kind := range kinds.All() {
		if _, running := s.feeds[kind]; !running {
			s.feeds[kind] = startFeed(ctx, s.index, s.clients[kind])
		}
	}
}

// Stop ends all watches. The index keeps its data, for queries that are still under way.
func (s *Source) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()

	for _, feed := range s.feeds {
		feed.stop()
	}
	clear(s.feeds)
	utilnet.CloseIdleConnectionsFor(s.http.Transport)
}

// OutOfReach returns the longest time for which any of the kinds has been without a working watch.
func (s *Source) OutOfReach(kinds index.Kinds) (longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()

	for kind := range kinds.All() {
		if feed, running := s.feeds[kind]; running {
			longest = max(longest, feed.health.downFor())
		}
	}
	return longest
}

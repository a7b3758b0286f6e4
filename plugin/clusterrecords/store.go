package clusterrecords

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/coredns/caddy"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/apiwatch"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/manifests"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/snapshot"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// source fills an index.
type source interface {
	// Follow keeps the given kinds up to date, in place of those given before.
	Follow(index.Kinds)
	// Stop leaves the index as it is. Follow may be called again.
	Stop()
}

// store is an index with its source. All stanzas that would fill an index alike share one,
// across server blocks and reloads, and it runs for as long as any of them holds it.
type store struct {
	key    storeKey
	index  *index.Index
	source source
	origin snapshot.Origin
	// firstStart is when a file may be restored, and restoredFrom is that file if it was.
	firstStart   sync.Once
	restoredFrom atomic.Pointer[snapshot.File]

	mu sync.Mutex // guards holds
	// holds counts the holders of each set of kinds.
	holds map[index.Kinds]int
}

type storeKey string

// stores are those that are running.
var stores lifecycle.Registry[storeKey, *store]

func (cfg *config) storeKey() storeKey {
	if len(cfg.manifests) > 0 {
		return storeKey(fmt.Sprintf("manifests %q %s", cfg.manifests, cfg.selectors))
	}
	return storeKey(fmt.Sprintf("api %s %v %s", cfg.connection.Fingerprint(), cfg.limits, cfg.selectors))
}

// prepareStore returns the running store for cfg, or else a new one that has read its
// files but started nothing. So what is wrong with them stops a reload before it has any effect.
// With an error, the store has no source.
func prepareStore(c *caddy.Controller, cfg *config) (*store, error) {
	key := cfg.storeKey()
	if ofAnotherBlock, found := c.Get(key).(*store); found {
		return ofAnotherBlock, nil
	}
	s, running := stores.Find(key)
	if !running {
		s = &store{key: key, index: index.New(), holds: map[index.Kinds]int{}}
		if err := s.openSource(cfg); err != nil {
			return s, err
		}
	}
	c.Set(key, s)
	return s, nil
}

func (s *store) openSource(cfg *config) (err error) {
	if len(cfg.manifests) > 0 {
		if s.source, err = manifests.New(s.index, cfg.manifests, cfg.selectors); err != nil {
			return cfg.at["manifests"].Errorf("manifests: %w", err)
		}
		return nil
	}

	switch err := s.openAPI(cfg); {
	case err == nil:
		return nil
	case errors.Is(err, kubeclient.ErrNotInPod):
		return cfg.at[pluginName].Errorf("%w, so name the cluster with kubeconfig, endpoint or manifests", err)
	case cfg.at.Has("kubeconfig"):
		return cfg.at["kubeconfig"].Errorf("kubeconfig: %w", err)
	case cfg.at.Has("endpoint") && cfg.at.Has("tls"):
		return cfg.at["tls"].Errorf("tls: %w", err)
	default:
		return cfg.at[pluginName].Errorf("%w", err)
	}
}

func (s *store) openAPI(cfg *config) error {
	connection, err := cfg.connection.Config()
	if err != nil {
		return err
	}
	if s.source, err = apiwatch.New(s.index, connection, cfg.limits, cfg.selectors); err != nil {
		return err
	}
	s.origin, err = snapshot.NewOrigin(connection, cfg.selectors.For(index.Services).String(), cfg.selectors.For(index.Namespaces).String())
	return err
}

// hold keeps some kinds up to date until release is called. It starts the store if that is not running.
func (s *store) hold(kinds index.Kinds) (release func()) {
	_, releaseStore := stores.Share(s.key, s, (*store).run)
	s.countHolds(kinds, +1)
	return func() {
		s.countHolds(kinds, -1)
		releaseStore()
	}
}

// run lasts from the first hold to the last release.
func (s *store) run(ctx context.Context) {
	s.expireRestored(ctx)
	<-ctx.Done()
	s.source.Stop()
}

// countHolds has the source follow the kinds that are held after the change.
func (s *store) countHolds(kinds index.Kinds, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()

	s.holds[kinds] += change
	var held index.Kinds
	for kinds, count := range s.holds {
		if count > 0 {
			held |= kinds
		}
	}
	// After the last release the index keeps its data, for queries that are still under way.
	if held != 0 {
		s.source.Follow(held)
	}
}

package clusterrecords

import (
	"errors"
	"fmt"
	"sync"

	"github.com/coredns/caddy"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/apiwatch"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/manifests"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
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
	holds  map[*hold]struct{} // guarded by stores.mu
}

type storeKey string

// stores are those that are running.
var stores = struct {
	mu    sync.Mutex
	byKey map[storeKey]*store
}{byKey: map[storeKey]*store{}}

func (cfg *config) storeKey() storeKey {
	if len(cfg.manifests) > 0 {
		return storeKey(fmt.Sprintf("manifests %q %s", cfg.manifests, cfg.selectors))
	}
	return storeKey(fmt.Sprintf("api %s %v %s", cfg.connection.Fingerprint(), cfg.limits, cfg.selectors))
}

// prepareStore returns the running store for cfg, or else a new one that has read its
// files but started nothing. So what is wrong with them stops a reload before it has any effect.
func prepareStore(c *caddy.Controller, cfg *config) (*store, error) {
	key := cfg.storeKey()
	stores.mu.Lock()
	running := stores.byKey[key]
	stores.mu.Unlock()
	if running != nil {
		return running, nil
	}
	if ofAnotherBlock, found := c.Get(key).(*store); found {
		return ofAnotherBlock, nil
	}

	s := &store{key: key, index: index.New(), holds: map[*hold]struct{}{}}
	var err error
	if s.source, err = cfg.newSource(s.index); err != nil {
		return nil, err
	}
	c.Set(key, s)
	return s, nil
}

func (cfg *config) newSource(x *index.Index) (source, error) {
	if len(cfg.manifests) > 0 {
		files, err := manifests.New(x, cfg.manifests, cfg.selectors)
		if err != nil {
			return nil, cfg.at["manifests"].Errorf("manifests: %w", err)
		}
		return files, nil
	}

	var api *apiwatch.Source
	connection, err := cfg.connection.Config()
	if err == nil {
		api, err = apiwatch.New(x, connection, cfg.limits, cfg.selectors)
	}
	switch {
	case err == nil:
		return api, nil
	case errors.Is(err, kubeclient.ErrNotInPod):
		return nil, cfg.at[pluginName].Errorf("%w, so name the cluster with kubeconfig, endpoint or manifests", err)
	case cfg.at.Has("kubeconfig"):
		return nil, cfg.at["kubeconfig"].Errorf("kubeconfig: %w", err)
	case cfg.at.Has("endpoint") && cfg.at.Has("tls"):
		return nil, cfg.at["tls"].Errorf("tls: %w", err)
	default:
		return nil, cfg.at[pluginName].Errorf("%w", err)
	}
}

// hold keeps some kinds of a store up to date until it is released.
type hold struct {
	store *store
	kinds index.Kinds
}

// hold starts the store if it is not running.
func (s *store) hold(kinds index.Kinds) *hold {
	stores.mu.Lock()
	defer stores.mu.Unlock()

	h := &hold{store: s, kinds: kinds}
	s.holds[h] = struct{}{}
	stores.byKey[s.key] = s
	s.follow()
	return h
}

// release may be called more than once.
func (h *hold) release() {
	stores.mu.Lock()
	defer stores.mu.Unlock()

	s := h.store
	if _, held := s.holds[h]; !held {
		return
	}
	delete(s.holds, h)
	if len(s.holds) > 0 {
		s.follow()
		return
	}
	delete(stores.byKey, s.key)
	s.source.Stop()
}

func (s *store) follow() {
	var kinds index.Kinds
	for h := range s.holds {
		kinds |= h.kinds
	}
	s.source.Follow(kinds)
}

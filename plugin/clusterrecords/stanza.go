package clusterrecords

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// stanza is one use of the directive in a running Corefile.
type stanza struct {
	cfg      *config
	audience audience
	// hostSearch is this server's own search path, which autopath takes for the nodes'.
	hostSearch []string

	own *serving
	// current is own, or a stand-in from before a reload until own has synced.
	current atomic.Pointer[serving]
}

// serving is a store with the options under which it answers.
type serving struct {
	store   *store
	options *answer.Options
	needs   index.Kinds
	// since is when a stand-in began to serve as one.
	since time.Time
}

// stanzas are those that are running, oldest first. During a reload that is two Corefiles' worth.
var stanzas struct {
	mu      sync.Mutex
	running []*stanza
}

func newStanza(cfg *config, store *store, audience audience) *stanza {
	s := &stanza{
		cfg: cfg, audience: audience, hostSearch: hostSearchPath(),
		own: &serving{store: store, options: &cfg.answers, needs: cfg.answers.Needs()},
	}
	s.current.Store(s.own)
	return s
}

// view returns what to answer from, and whether that is complete.
func (s *stanza) view() (view answer.View, synced bool) {
	for {
		current := s.current.Load()
		snapshot := current.store.index.Snapshot()
		// A stand-in can lose its data between the two loads, but only after it has been replaced.
		if synced = snapshot.Synced(current.needs); synced || current == s.current.Load() {
			return answer.View{Options: current.options, Snapshot: snapshot}, synced
		}
	}
}

// start holds the stanza's store, and waits up to startup_timeout for it to sync.
func (s *stanza) start() (stop func()) {
	own := s.own.store.hold(s.own.needs)
	standIn := s.register()

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.awaitSync(ctx, standIn)
	}()

	timeout := time.NewTimer(s.cfg.startupTimeout)
	defer timeout.Stop()
	select {
	case <-done:
	case <-timeout.C:
		if _, synced := s.view(); !synced {
			log.Warningf("Not synced within startup_timeout (%s): starting anyway, with SERVFAIL for cluster names until then", s.cfg.startupTimeout)
		}
	}

	return func() {
		s.unregister()
		cancel()
		<-done
		own.release()
	}
}

func (s *stanza) awaitSync(ctx context.Context, standIn *hold) {
	started := time.Now()
	if standIn != nil {
		defer standIn.release()
		log.Infof("The new configuration of %s needs data that has not synced yet: answering from the old index meanwhile", s.zone())
	} else if s.own.store.index.Snapshot().Synced(s.own.needs) {
		return
	}
	if !s.own.store.index.WaitSynced(ctx, s.own.needs) {
		return
	}
	s.current.Store(s.own)
	snapshot := s.own.store.index.Snapshot()
	log.Infof("Synced %s after %s: %d Services, %d EndpointSlices", s.zone(), time.Since(started).Round(time.Millisecond),
		snapshot.Count(index.Services), snapshot.Count(index.Slices))
}

func (s *stanza) zone() string { return s.cfg.answers.PrimaryZone().Name }

// register adds s to the running stanzas. If s has no data yet and takes over from
// a stanza that has, it makes that data current and returns its hold on it.
func (s *stanza) register() (standIn *hold) {
	stanzas.mu.Lock()
	defer stanzas.mu.Unlock()

	earlier := stanzas.running
	stanzas.running = append(stanzas.running, s)
	if _, synced := s.view(); synced {
		return nil
	}
	for _, predecessor := range slices.Backward(earlier) {
		if _, synced := predecessor.view(); synced && s.succeeds(predecessor) {
			borrowed := s.own.borrow(predecessor.current.Load())
			s.current.Store(borrowed)
			return borrowed.store.hold(borrowed.needs)
		}
	}
	return nil
}

func (s *stanza) unregister() {
	stanzas.mu.Lock()
	defer stanzas.mu.Unlock()
	stanzas.running = slices.DeleteFunc(stanzas.running, func(other *stanza) bool { return other == s })
}

func (s *stanza) succeeds(earlier *stanza) bool {
	return s.audience.succeeds(earlier.audience) && overlap(s.forwardZones(), earlier.forwardZones())
}

func (s *stanza) forwardZones() (names []string) {
	for _, zone := range s.cfg.answers.Zones {
		if !zone.IsReverse() {
			names = append(names, zone.Name)
		}
	}
	return names
}

// borrow returns s's options on the old store. Those that need a kind which
// the old store lacks keep their old value.
func (s *serving) borrow(old *serving) *serving {
	options := *s.options
	options.NoEndpoints = options.NoEndpoints || old.options.NoEndpoints
	if options.Pods == answer.PodsVerified {
		options.Pods = old.options.Pods
	}
	return &serving{store: old.store, options: &options, needs: options.Needs() & old.needs, since: cmp.Or(old.since, time.Now())}
}

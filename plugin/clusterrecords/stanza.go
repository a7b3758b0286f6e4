package clusterrecords

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/apiwatch"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// stanza is one use of the directive in a running Corefile.
type stanza struct {
	cfg      *config
	audience audience
	block    cname.Block
	// hostSearch is this server's own search path, which autopath takes for the nodes'.
	hostSearch []string
	serials    map[*answer.Zone]func() uint32

	plan *snapshotPlan

	readiness *readiness
	// settled is closed once own has synced, or the stanza has stopped.
	settled chan struct{}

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

// stanzas are those that are running, under each of their forward zones.
var stanzas lifecycle.Registry[string, *stanza]

func newStanza(cfg *config, store *store, plan *snapshotPlan, audience audience) *stanza {
	s := &stanza{
		cfg: cfg, plan: plan, audience: audience, hostSearch: hostSearchPath(), settled: make(chan struct{}),
		own: &serving{store: store, options: &cfg.answers, needs: cfg.answers.Needs()},
	}
	s.readiness = &readiness{[]*stanza{s}}
	s.serials = serialsOf(s)
	s.current.Store(s.own)
	return s
}

// view returns what to answer from, and whether that is complete.
func (s *stanza) view() (view answer.View, synced bool) {
	for {
		current := s.current.Load()
		data := current.store.index.Snapshot()
		// A stand-in can lose its data between the two loads, but only after it has been replaced.
		if synced = data.Synced(current.needs); synced || current == s.current.Load() {
			return answer.View{Options: current.options, Snapshot: data}, synced
		}
	}
}

// confirmed reports whether the stanza answers for all its names, and not from a snapshot file.
func (s *stanza) confirmed() bool {
	view, synced := s.view()
	return synced && !view.Restored()
}

// ready is confirmed, or answering from a file for want of an API server. Otherwise a cluster whose DNS containers
// had all restarted in an outage would have no ready one from the API server's return until they had synced.
func (s *stanza) ready() bool {
	api, isAPI := s.current.Load().store.source.(*apiwatch.Source)
	view, synced := s.view()
	return synced && (!view.Restored() || isAPI && api.MetOutage())
}

// start holds the stanza's store.
func (s *stanza) start() (stop func()) {
	s.guardExternalTransfers()
	predecessor, found := s.predecessor()
	if found {
		s.cfg.answers.Serials = predecessor.cfg.answers.Serials
	}
	s.own.store.firstStart.Do(func() {
		// A predecessor's index is at least as fresh as the file.
		if !found {
			s.own.store.restore(s.plan)
		}
	})
	releaseOwn := s.own.store.hold(s.own.needs)
	releaseStandIn := s.takeStandIn(predecessor)
	unregister := stanzas.Add(s, s.forwardZones()...)
	stopWaiting := lifecycle.Go(func(ctx context.Context) {
		defer close(s.settled)
		defer releaseStandIn()
		s.awaitSync(ctx)
	})
	return func() {
		unregister()
		stopWaiting()
		releaseOwn()
	}
}

// awaitStart waits up to startup_timeout for the store to sync, unless a snapshot file answers meanwhile.
func (s *stanza) awaitStart() {
	if view, answers := s.viewFor(new(answer.Name)); answers && view.Restored() {
		return
	}
	select {
	case <-s.settled:
	case <-time.After(s.cfg.startupTimeout):
		if _, synced := s.view(); !synced {
			log.Warningf("Not synced within startup_timeout (%s): starting anyway, with SERVFAIL for cluster names until then", s.cfg.startupTimeout)
		}
	}
}

func (s *stanza) awaitSync(ctx context.Context) {
	started := time.Now()
	if s.current.Load() != s.own {
		log.Infof("The new configuration of %s needs data that has not synced yet: answering from the old index meanwhile", s.zone())
	} else if s.confirmed() {
		return
	}
	if !s.own.store.index.WaitSynced(ctx, s.own.needs) {
		return
	}
	s.current.Store(s.own)
	data := s.own.store.index.Snapshot()
	log.Infof("Synced %s after %s: %d Services, %d EndpointSlices", s.zone(), time.Since(started).Round(time.Millisecond),
		data.Count(index.Services), data.Count(index.Slices))
}

func (s *stanza) zone() string { return s.cfg.answers.PrimaryZone().Name }

// takeStandIn acts if s has no data yet and takes over from a stanza that has.
// It makes that data current, and holds it until release is called.
func (s *stanza) takeStandIn(predecessor *stanza) (release func()) {
	if _, synced := s.view(); synced || predecessor == nil {
		return func() {}
	}
	borrowed := s.own.borrow(predecessor.current.Load())
	s.current.Store(borrowed)
	return borrowed.store.hold(borrowed.needs)
}

// predecessor returns a stanza from before a reload that has data for s's clients.
func (s *stanza) predecessor() (earlier *stanza, found bool) {
	for _, zone := range s.forwardZones() {
		if earlier, found = stanzas.FindFunc(zone, s.canBorrowFrom); found {
			return earlier, true
		}
	}
	return nil, false
}

func (s *stanza) canBorrowFrom(earlier *stanza) bool {
	_, synced := earlier.view()
	return synced && s.audience.succeeds(earlier.audience)
}

func (s *stanza) forwardZones() (names zones.List) {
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

// audience is the clients that a server block answers. It tells which stanza of a new
// Corefile succeeds which of the old, where several serve one zone from different clusters.
type audience struct {
	// instance is equal for the stanzas of one Corefile.
	instance *int
	server   *dnsserver.Config
	ports    []string
}

type instanceKey struct{}

func newAudience(c *caddy.Controller) audience {
	a := audience{instance: lifecycle.PerInstance(c, instanceKey{}, func() *int { return new(int) }), server: dnsserver.GetConfig(c)}
	for _, key := range c.ServerBlockKeys {
		a.ports = append(a.ports, lifecycle.ParseKey(key).Port)
	}
	return a
}

// succeeds reports whether a takes over clients from an audience of an earlier instance.
func (a audience) succeeds(earlier audience) bool {
	hosts, earlierHosts := a.server.ListenHosts, earlier.server.ListenHosts
	return a.instance != earlier.instance && a.server.ViewName == earlier.server.ViewName && overlap(a.ports, earlier.ports) &&
		(overlap(hosts, earlierHosts) || listensEverywhere(hosts) || listensEverywhere(earlierHosts))
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

func listensEverywhere(hosts []string) bool { return overlap(hosts, []string{"", "0.0.0.0", "::"}) }

// ownAddrs returns the addresses, other than loopback, of a server that listens on hosts.
func ownAddrs(hosts []string) ([]netip.Addr, error) {
	if listensEverywhere(hosts) {
		interfaces, err := net.InterfaceAddrs()
		if err != nil {
			return nil, err
		}
		hosts = nil
		for _, network := range interfaces {
			host, _, _ := strings.Cut(network.String(), "/")
			hosts = append(hosts, host)
		}
	}
	var addrs []netip.Addr
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil && !addr.IsLoopback() {
			addrs = append(addrs, addr.Unmap().WithZone(""))
		}
	}
	return addrs, nil
}

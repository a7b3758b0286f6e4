package seqforward

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/dnstap"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/transport"
)

// rereadInterval is how often a resolv.conf is looked at. A change takes two looks.
const rereadInterval = time.Second

// forwarder is one stanza of a running Corefile.
type forwarder struct {
	cfg    *config
	server *dnsserver.Config
	// predecessors are the same upstreams, by name, in the Corefile that a reload is replacing. start drops them.
	predecessors map[string]*failover.Upstream
	unregister   func()

	names names
	// changing is held to read or change what the sources stand for.
	changing sync.Mutex

	list    atomic.Pointer[upstreamList]
	turns   atomic.Uint64
	flights flights
	places  fair.Places
	store   *store.Store
	// connect is transport.New, but for tests in virtual time.
	connect func(transport.Config) exchange.Link

	// These are set at the start.
	started time.Time
	stopped <-chan struct{}
	// scope is equal for the stanzas whose replies are interchangeable, as far as they list the same upstreams.
	scope   string
	meters  *cacheMeters
	taps    []*dnstap.Dnstap
	bufsize uint16
}

func newForwarder(c *caddy.Controller, cfg *config) *forwarder {
	f := &forwarder{cfg: cfg, server: dnsserver.GetConfig(c), store: sharedStore(), connect: transport.New, unregister: func() {}}
	f.findNames(c)
	f.predecessors = f.findPredecessors()
	f.list.Store(new(upstreamList))
	return f
}

func (f *forwarder) zone() string { return f.cfg.from[0] }

func (f *forwarder) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	f.started, f.stopped = time.Now(), ctx.Done()
	f.taps, f.bufsize = tapsOf(f.server), bufsizeOf(f.server)
	f.scope = lifecycle.ServerLabel(f.server) + " " + f.server.ViewName
	if source := f.cfg.link.Source; source.IsValid() {
		f.scope += " " + source.String()
	}
	f.meters = newCacheMeters(f.store, f.server, f.cfg.cache.on)
	f.cfg.health.Probe = f.cfg.health.Probe.WithSizeLimit(f.bufsize)
	f.setTargets(targets.List(f.cfg.sources))
	f.predecessors = nil

	var background sync.WaitGroup
	if slices.ContainsFunc(f.cfg.sources, func(s targets.Source) bool { return s.File != nil }) {
		background.Go(func() { f.followFiles(ctx, &background) })
	}
	for _, name := range f.names.list {
		background.Go(func() { f.followName(ctx, &background, name) })
	}
	return func() {
		cancel()
		background.Wait()
		f.unregister()
		closeAll(f.list.Load().upstreams)
	}
}

func (f *forwarder) survey() { failover.Survey(f.list.Load().upstreams) }

func (f *forwarder) followFiles(ctx context.Context, background *sync.WaitGroup) {
	for sleep(ctx, rereadInterval) {
		changed := false
		f.changing.Lock()
		for _, source := range f.cfg.sources {
			changed = source.File != nil && source.File.Refresh() || changed
		}
		f.changing.Unlock()
		if changed {
			f.update(ctx, background)
		}
	}
}

// update takes up a change to a file, or to the addresses of a name.
func (f *forwarder) update(ctx context.Context, background *sync.WaitGroup) {
	f.changing.Lock()
	defer f.changing.Unlock()
	dropped := f.setTargets(targets.List(f.cfg.sources))
	log.Infof("The upstreams for %s are now %s", f.zone(), f.list.Load())
	background.Go(func() {
		// Questions that began on the old list may still be using them.
		sleep(ctx, failover.Deadline)
		closeAll(dropped.upstreams)
		for _, watcher := range dropped.observers {
			forgetSeries(watcher)
		}
	})
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func closeAll(upstreams []*failover.Upstream) {
	for _, upstream := range upstreams {
		upstream.Close()
	}
}

// setTargets keeps the upstreams that stay, with their health, and returns those that do not.
func (f *forwarder) setTargets(wanted []targets.Target) *upstreamList {
	seriesMu.Lock()
	defer seriesMu.Unlock()
	old, list, dropped := f.list.Load(), new(upstreamList), new(upstreamList)
	for _, target := range wanted {
		var upstream *failover.Upstream
		var watcher *observer
		if i := old.position(target); i >= 0 {
			upstream, watcher = old.upstreams[i], old.observers[i]
		} else {
			watcher = newObserver(f.zone(), target)
			upstream = failover.NewUpstream(f.newLink(target, watcher), watcher, f.cfg.health, f.predecessors[watcher.name])
		}
		list.add(upstream, watcher, f.cfg.order)
	}
	f.list.Store(list)
	old.stamp.Store(1)
	f.register()
	for i, upstream := range old.upstreams {
		if !slices.Contains(list.upstreams, upstream) {
			dropped.add(upstream, old.observers[i], f.cfg.order)
		}
	}
	return dropped
}

func (f *forwarder) newLink(target targets.Target, watcher *observer) exchange.Link {
	if !target.Resolved() {
		return f.names.linkTo(target)
	}
	link := f.cfg.linkTo(target)
	link.Connection = watcher.connection
	return f.connect(link)
}

// forwarders are those that are running, under each use of each of their upstreams.
var forwarders lifecycle.Registry[use, *forwarder]

// use says what an upstream is used for. A field that is empty stands for any value.
type use struct {
	upstream string
	// zone is the server block's, and from the stanza's.
	zone, from string
	listener   string
}

// usesOf describes f's use of an upstream, from the most exact description to the least.
func (f *forwarder) usesOf(upstream string) []use {
	return []use{
		{upstream: upstream, zone: f.server.Zone, from: f.zone(), listener: lifecycle.ServerLabel(f.server)},
		{upstream: upstream, zone: f.server.Zone, from: f.zone()},
		{upstream: upstream},
	}
}

// register lets a successor find f by the upstreams that it has now.
func (f *forwarder) register() {
	var uses []use
	for _, upstream := range f.list.Load().observers {
		uses = append(uses, f.usesOf(upstream.name)...)
	}
	unregisterOld := f.unregister
	f.unregister = forwarders.Add(f, uses...)
	unregisterOld()
}

// findPredecessors is for set-up, when all forwarders that run belong to the Corefile that is being replaced.
// Only their upstreams' health is taken over, so a reload that fails leaves them untouched.
func (f *forwarder) findPredecessors() map[string]*failover.Upstream {
	predecessors := map[string]*failover.Upstream{}
	for _, target := range targets.List(f.cfg.sources) {
		predecessors[target.String()] = f.predecessor(target)
	}
	return predecessors
}

// predecessor returns the running upstream whose use is most like f's use of the target, or nil.
func (f *forwarder) predecessor(target targets.Target) (upstream *failover.Upstream) {
	for _, key := range f.usesOf(target.String()) {
		_, found := forwarders.FindFunc(key, func(old *forwarder) bool {
			list := old.list.Load()
			i := list.position(target)
			if i < 0 {
				return false // it has just left a resolv.conf
			}
			upstream = list.upstreams[i]
			return true
		})
		if found {
			return upstream
		}
	}
	return nil
}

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

	// names are the host names among the upstreams. Without any, lookUp and self are not set.
	names  []*targets.Name
	lookUp targets.LookUp
	self   targets.Self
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
	// running ends at the stop, which then waits for the background.
	running    context.Context
	background sync.WaitGroup
	// scope is equal for the stanzas whose replies are interchangeable, as far as they list the same upstreams.
	scope   string
	meters  *cacheMeters
	taps    []*dnstap.Dnstap
	bufsize uint16
}

func newForwarder(c *caddy.Controller, cfg *config) *forwarder {
	f := &forwarder{cfg: cfg, server: dnsserver.GetConfig(c), store: sharedStore(), connect: transport.New}
	f.findNames(c)
	f.findPredecessors()
	f.list.Store(new(upstreamList))
	return f
}

func (f *forwarder) zone() string { return f.cfg.from[0] }

// forwarders are those that are running.
var forwarders lifecycle.Registry[struct{}, *forwarder]

func (f *forwarder) start() (stop func()) {
	var cancel context.CancelFunc
	f.running, cancel = context.WithCancel(context.Background())
	f.started, f.taps, f.bufsize = time.Now(), tapsOf(f.server), bufsizeOf(f.server)
	f.scope = lifecycle.ServerLabel(f.server) + " " + f.server.ViewName
	if source := f.cfg.link.Source; source.IsValid() {
		f.scope += " " + source.String()
	}
	f.meters = newCacheMeters(f.store, f.server, f.cfg.cache.on)
	f.cfg.health.Probe = f.cfg.health.Probe.WithSizeLimit(f.bufsize)
	f.listUpstreams()
	f.predecessors = nil

	for _, source := range f.cfg.sources {
		if source.File != nil {
			f.background.Go(func() { f.followFile(source.File) })
		}
	}
	unregister := forwarders.Add(f)
	return func() {
		unregister()
		cancel()
		f.background.Wait()
		for _, o := range f.list.Load().observers {
			o.close()
		}
	}
}

func (f *forwarder) followFile(file *targets.ResolvConf) {
	for f.sleep(rereadInterval) {
		f.changing.Lock()
		changed := file.Refresh()
		f.changing.Unlock()
		if changed {
			f.update()
		}
	}
}

// update takes up a change to a file, or to the addresses of a name.
func (f *forwarder) update() {
	f.changing.Lock()
	defer f.changing.Unlock()
	dropped := f.listUpstreams()
	log.Infof("The upstreams for %s are now %s", f.zone(), f.list.Load())
	f.background.Go(func() {
		// Questions that began on the old list may still be using them.
		f.sleep(failover.Deadline)
		for _, o := range dropped {
			o.close()
			o.forgetSeries()
		}
	})
}

// sleep reports false if the stanza stops first.
func (f *forwarder) sleep(d time.Duration) bool {
	select {
	case <-f.running.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// listUpstreams makes the list what the sources stand for. It keeps the upstreams that stay, and returns those that do not.
func (f *forwarder) listUpstreams() (dropped []*observer) {
	old, list := f.list.Load(), &upstreamList{rankOf: map[store.Origin]int{}}
	for _, target := range targets.List(f.cfg.sources) {
		o := old.find(target)
		if o == nil {
			o = f.openUpstream(target)
		}
		list.add(o, f.cfg.order)
	}
	f.list.Store(list)
	old.stamp.Store(1)
	return slices.DeleteFunc(slices.Clone(old.observers), func(o *observer) bool { return slices.Contains(list.observers, o) })
}

func (f *forwarder) openUpstream(target targets.Target) *observer {
	seriesMu.Lock()
	defer seriesMu.Unlock()
	o := newObserver(f.zone(), target)
	var link exchange.Link
	if target.Resolved() {
		link = f.connect(f.cfg.linkTo(target, o.connection))
	} else {
		link = unresolvedLink{f.names[slices.IndexFunc(f.names, func(name *targets.Name) bool { return name.Unresolved == target })]}
	}
	o.upstream = failover.NewUpstream(link, o, f.cfg.health, f.predecessors[o.name])
	o.unregister = openUpstreams.Add(o.upstream, f.usesOf(target)...)
	return o
}

// openUpstreams are those of all running stanzas, under each description of their use.
var openUpstreams lifecycle.Registry[use, *failover.Upstream]

// use says what an upstream is used for. A field that is empty stands for any value.
type use struct {
	upstream string
	// zone is the server block's, and from the stanza's.
	zone, from string
	listener   string
}

// usesOf describes f's use of an upstream, from the most exact description to the least.
func (f *forwarder) usesOf(target targets.Target) []use {
	return []use{
		{upstream: target.String(), zone: f.server.Zone, from: f.zone(), listener: lifecycle.ServerLabel(f.server)},
		{upstream: target.String(), zone: f.server.Zone, from: f.zone()},
		{upstream: target.String()},
	}
}

// findPredecessors is for set-up, when all upstreams that are open belong to the Corefile that is being replaced.
// It takes those whose use is most like f's. Only their health is copied, so a reload that fails leaves them untouched.
func (f *forwarder) findPredecessors() {
	f.predecessors = map[string]*failover.Upstream{}
	for _, target := range targets.List(f.cfg.sources) {
		for _, key := range f.usesOf(target) {
			if upstream, found := openUpstreams.Find(key); found {
				f.predecessors[target.String()] = upstream
				break
			}
		}
	}
}

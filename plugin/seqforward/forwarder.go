package seqforward

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/dnstap"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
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
	flights flights
	places  fair.Places
	started time.Time
	taps    []*dnstap.Dnstap
	bufsize uint16
}

// upstreamList is the upstreams in order. It never changes, so a question keeps the one that it began with.
type upstreamList struct {
	upstreams []*failover.Upstream
	observers []*observer
}

func newForwarder(c *caddy.Controller, cfg *config) *forwarder {
	f := &forwarder{cfg: cfg, server: dnsserver.GetConfig(c), unregister: func() {}}
	f.findNames(c)
	f.predecessors = f.findPredecessors()
	f.list.Store(new(upstreamList))
	return f
}

func (f *forwarder) zone() string { return f.cfg.from[0] }

func (f *forwarder) start() (stop func()) {
	f.started, f.taps, f.bufsize = time.Now(), tapsOf(f.server), bufsizeOf(f.server)
	f.cfg.health.Probe = f.cfg.health.Probe.WithSizeLimit(f.bufsize)
	f.setTargets(targets.List(f.cfg.sources))
	f.predecessors = nil

	ctx, cancel := context.WithCancel(context.Background())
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
func (f *forwarder) setTargets(wanted []targets.Target) (dropped upstreamList) {
	seriesMu.Lock()
	defer seriesMu.Unlock()
	old, list := f.list.Load(), new(upstreamList)
	for _, target := range wanted {
		var upstream *failover.Upstream
		var watcher *observer
		if i := old.position(target); i >= 0 {
			upstream, watcher = old.upstreams[i], old.observers[i]
		} else {
			watcher = newObserver(f.zone(), target)
			upstream = failover.NewUpstream(f.newLink(target, watcher), watcher, f.cfg.health, f.predecessors[watcher.name])
		}
		list.upstreams, list.observers = append(list.upstreams, upstream), append(list.observers, watcher)
	}
	f.list.Store(list)
	f.register()
	for i, upstream := range old.upstreams {
		if !slices.Contains(list.upstreams, upstream) {
			dropped.upstreams, dropped.observers = append(dropped.upstreams, upstream), append(dropped.observers, old.observers[i])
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
	return transport.New(link)
}

func (l *upstreamList) position(target targets.Target) int {
	name := target.String()
	return slices.IndexFunc(l.observers, func(o *observer) bool { return o.name == name })
}

func (l *upstreamList) String() string {
	names := make([]string, len(l.observers))
	for i, o := range l.observers {
		names[i] = o.name
	}
	return strings.Join(names, ", ")
}

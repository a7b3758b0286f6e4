package seqforward

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
)

// firstLookupLimit is how long a start waits for host names. Until the first
// upstream has an address, its questions go to the second, so some wait is worth it.
const firstLookupLimit = 5 * time.Second

var (
	errUnresolved = errors.New("its name has no usable address")
	errOwnLookup  = errors.New("the lookup would be forwarded to an upstream that has to be looked up itself, which would be a loop")
)

// runningNames let a reload keep the last good addresses.
var runningNames lifecycle.Registry[nameKey, *targets.Name]

// nameKey is what a name's addresses depend on.
type nameKey struct {
	target              targets.Target
	resolvers, listener string
}

// names are the host names among a stanza's upstreams.
type names struct {
	list   []*targets.Name
	lookUp targets.LookUp
	self   targets.Self
	// mayBegin is closed once all stanzas run, since a lookup can fall through to any of them.
	mayBegin chan struct{}
	// firstLookups gets a value when each name has an address, or has been looked up once.
	firstLookups chan struct{}
}

// findNames is for set-up, when all names that run belong to the Corefile that is being replaced.
func (f *forwarder) findNames(c *caddy.Controller) {
	list := f.cfg.names()
	if len(list) == 0 {
		return
	}
	cluster := clusterOf(c)
	f.names = names{
		list: list, lookUp: cluster.LookUp,
		self:     targets.Self{Keys: c.ServerBlockKeys, Hosts: f.server.ListenHosts, Cluster: cluster},
		mayBegin: make(chan struct{}), firstLookups: make(chan struct{}, len(list)),
	}
	if len(f.cfg.resolvers) > 0 {
		f.names.lookUp = targets.Through(f.cfg.resolvers)
	}
	for _, name := range list {
		if predecessor, found := runningNames.Find(f.keyOf(name)); found {
			name.Inherit(predecessor)
		}
	}
}

func (f *forwarder) keyOf(name *targets.Name) nameKey {
	return nameKey{target: name.Unresolved, resolvers: fmt.Sprint(f.cfg.resolvers), listener: lifecycle.ServerLabel(f.server)}
}

type clusterKey struct{}

// clusterOf finds the server blocks of c's Corefile that have the records of a cluster.
func clusterOf(c *caddy.Controller) *targets.Cluster {
	return lifecycle.PerInstance(c, clusterKey{}, func() *targets.Cluster {
		cluster := &targets.Cluster{Outside: targets.Through(nil)}
		if system, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
			cluster.SystemSearch = system.Search
		}
		for i, block := range lifecycle.Blocks(c) {
			for _, directive := range []string{"clusterrecords", "kubernetes"} {
				stanza := caddyfile.NewDispenserTokens("", block.Directives[directive].Tokens)
				if !stanza.Next() {
					continue
				}
				cluster.Blocks = append(cluster.Blocks, targets.ClusterBlock{
					Zones: plugin.OriginsFromArgsOrServerBlock(stanza.RemainingArgs(), block.Keys), Config: lifecycle.ConfigOf(c, i),
				})
			}
		}
		return cluster
	})
}

// awaitFirstLookups lets the lookups begin.
func (n *names) awaitFirstLookups() {
	if len(n.list) == 0 {
		return
	}
	close(n.mayBegin)
	limit := time.After(firstLookupLimit)
	for range n.list {
		select {
		case <-n.firstLookups:
		case <-limit:
			return
		}
	}
}

// followName keeps a name's upstreams current. No client's question ever waits for a lookup, or causes one.
func (f *forwarder) followName(ctx context.Context, background *sync.WaitGroup, name *targets.Name) {
	select {
	case <-f.names.mayBegin:
	case <-ctx.Done():
		return
	}
	defer runningNames.Add(name, f.keyOf(name))()
	letStart := sync.OnceFunc(func() { f.names.firstLookups <- struct{}{} })
	if isInherited := name.Problem() == nil; isInherited {
		letStart()
	}
	for {
		changed, next := name.Refresh(ctx, f.names.lookUp, f.names.self)
		if changed {
			f.update(ctx, background)
		}
		if list := f.list.Load(); ctx.Err() == nil {
			if i := list.position(name.Unresolved); i >= 0 {
				list.upstreams[i].MarkUnreachable(errUnresolved)
			}
		}
		letStart()
		if !sleep(ctx, next) {
			return
		}
	}
}

// unresolvedLink is the link to a name without an address, so failover treats that as any unreachable upstream.
type unresolvedLink struct{ name *targets.Name }

func (n *names) linkTo(unresolved targets.Target) unresolvedLink {
	return unresolvedLink{n.list[slices.IndexFunc(n.list, func(name *targets.Name) bool { return name.Unresolved == unresolved })]}
}

func (l unresolvedLink) Send(request exchange.Request) {
	err := l.name.Problem()
	if err == nil {
		err = errUnresolved // this question began just before it got one
	}
	request.Receiver.Receive(exchange.Result{Err: err, Fault: exchange.Unreachable})
}

func (unresolvedLink) Datagrams() bool { return false }

func (unresolvedLink) Close() {}

// lookupGuard stands before a server block's stanzas, if any of them has a host name.
type lookupGuard struct{ *handler }

// ServeDNS implements plugin.Handler.
func (g lookupGuard) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if targets.IsOwnLookup(ctx) {
		name := zones.Lower(r.Question[0].Name)
		taker := slices.IndexFunc(g.forwarders, func(f *forwarder) bool { return f.cfg.takes(name) })
		if taker >= 0 && len(g.forwarders[taker].names.list) > 0 {
			return dns.RcodeServerFailure, errOwnLookup
		}
	}
	return g.handler.ServeDNS(ctx, w, r)
}

// seriesMu keeps one stanza from deleting the series of an upstream that another is just taking up.
var seriesMu sync.Mutex

// forgetSeries deletes the series of a name's former address, of which there would else be ever more.
func forgetSeries(o *observer) {
	seriesMu.Lock()
	defer seriesMu.Unlock()
	if _, inUse := forwarders.Find(use{upstream: o.name}); inUse || o.target.Hostname == "" {
		return
	}
	own, stock := prometheus.Labels{"to": o.name}, prometheus.Labels{"proxy_name": stockProxyName, "to": o.addr}
	for _, counters := range []*prometheus.CounterVec{failoverCount, resendCount, fallbackCount} {
		counters.DeletePartialMatch(own)
	}
	series := stockMetrics()
	for _, vec := range []*prometheus.MetricVec{series.duration.MetricVec, series.probeFailures.MetricVec, series.reused.MetricVec, series.opened.MetricVec} {
		vec.DeletePartialMatch(stock)
	}
}

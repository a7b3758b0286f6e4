package seqforward

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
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

// findNames is for set-up, when all names that run belong to the Corefile that is being replaced.
func (f *forwarder) findNames(c *caddy.Controller) {
	check, checking := lifecycle.Checking(c)
	for _, source := range f.cfg.sources {
		if source.Name != nil {
			f.names = append(f.names, source.Name)
		}
	}
	if len(f.names) == 0 {
		return
	}
	cluster := clusterOf(c)
	f.lookUp, f.self = cluster.LookUp, targets.Self{Keys: c.ServerBlockKeys, Hosts: f.server.ListenHosts, Cluster: cluster}
	if len(f.cfg.resolvers) > 0 {
		f.lookUp = targets.Through(f.cfg.resolvers)
	}
	for _, name := range f.names {
		if checking {
			check.NotLookedUp(name.FQDN())
		} else if predecessor, found := runningNames.Find(f.keyOf(name)); found {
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

// followNames begins the lookups, and waits until each name has an address or has been looked up once.
// All stanzas must be running, since a lookup can fall through to any of them.
func (f *forwarder) followNames() {
	settled := make(chan struct{}, len(f.names))
	for _, name := range f.names {
		f.background.Go(func() { f.followName(name, sync.OnceFunc(func() { settled <- struct{}{} })) })
	}
	limit := time.After(firstLookupLimit)
	for range f.names {
		select {
		case <-settled:
		case <-limit:
			return
		}
	}
}

// followName keeps a name's upstreams current. No client's question ever waits for a lookup, or causes one.
func (f *forwarder) followName(name *targets.Name, letStart func()) {
	defer runningNames.Add(name, f.keyOf(name))()
	if isInherited := name.Problem() == nil; isInherited {
		letStart()
	}
	for {
		changed, next := name.Refresh(f.running, f.lookUp, f.self)
		if changed {
			f.update()
		}
		if o := f.list.Load().find(name.Unresolved); o != nil && f.running.Err() == nil {
			o.upstream.MarkUnreachable(errUnresolved)
		}
		if letStart(); !f.sleep(next) {
			return
		}
	}
}

// unresolvedLink is the link to a name without an address, so failover treats that as any unreachable upstream.
type unresolvedLink struct{ name *targets.Name }

func (l unresolvedLink) Send(request exchange.Request) {
	// There is no Problem if the name has got an address since this question began.
	request.Receiver.Receive(exchange.Result{Err: cmp.Or(l.name.Problem(), errUnresolved), Fault: exchange.Unreachable})
}

func (unresolvedLink) Datagrams() bool { return false }

func (unresolvedLink) Close() {}

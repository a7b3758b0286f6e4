package seqforward

import (
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
)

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

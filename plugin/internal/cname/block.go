package cname

import (
	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// Block is where a plugin stands in the Corefile. The zero Block is a Corefile's only one.
type Block struct {
	// Next is the plugin after it, if any.
	Next plugin.Handler

	index int
	zones zoneOwners
}

// zoneOwners has the index of the server block for each zone of a listener.
type zoneOwners map[string]int

type listener struct{ transport, port string }

// BlockOf returns the server block that is being set up, without its Next.
func BlockOf(c *caddy.Controller) Block {
	server := dnsserver.GetConfig(c)
	own := listener{server.Transport, server.Port}
	return Block{index: c.ServerBlockIndex, zones: ownersOf(c)[own]}
}

type ownersKey struct{}

func ownersOf(c *caddy.Controller) map[listener]zoneOwners {
	return lifecycle.PerInstance(c, ownersKey{}, func() map[listener]zoneOwners {
		all := map[listener]zoneOwners{}
		for index, block := range lifecycle.Blocks(c) {
			for _, key := range block.Keys {
				at := lifecycle.ParseKey(key)
				on := listener{at.Transport, at.Port}
				if all[on] == nil {
					all[on] = zoneOwners{}
				}
				for _, zone := range at.Zones {
					all[on][zone] = index
				}
			}
		}
		return all
	})
}

// owner returns the block that CoreDNS gives a name to, which is the one with the longest zone.
func (z zoneOwners) owner(name string) (index int, found bool) {
	if z == nil {
		return 0, true
	}
	for _, start := range dns.Split(name) {
		if index, found = z[name[start:]]; found {
			return index, true
		}
	}
	index, found = z["."]
	return index, found
}

// isNotServed reports whether a failure means only that nothing here takes the target.
func (b Block) isNotServed(target string, rcode int) bool {
	owner, hasBlock := b.zones.owner(target)
	fallsOffTheChain := owner == b.index && b.Next == nil && rcode == dns.RcodeServerFailure
	return !hasBlock || fallsOffTheChain
}

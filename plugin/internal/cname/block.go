package cname

import (
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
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

// zoneOwners has the indexes of the server blocks for each zone of a listener. With views there are several.
type zoneOwners map[string][]int

// listener has its address as bind spells it, or "" for all.
type listener struct{ transport, address, port string }

// BlockOf returns the server block that is being set up, without its Next.
func BlockOf(c *caddy.Controller) Block {
	blocks := lifecycle.Blocks(c)
	if c.ServerBlockIndex >= len(blocks) {
		return Block{}
	}
	server := dnsserver.GetConfig(c)
	own := listener{server.Transport, boundTo(blocks[c.ServerBlockIndex])[0], server.Port}
	all := lifecycle.PerInstance(c, ownersKey{}, func() map[listener]zoneOwners { return ownersIn(blocks) })
	return Block{index: c.ServerBlockIndex, zones: all[own]}
}

type ownersKey struct{}

func ownersIn(blocks []lifecycle.Block) map[listener]zoneOwners {
	all := map[listener]zoneOwners{}
	for index, block := range blocks {
		for _, text := range block.Keys {
			key := lifecycle.ParseKey(text)
			for _, address := range boundTo(block) {
				on := listener{key.Transport, address, key.Port}
				if all[on] == nil {
					all[on] = zoneOwners{}
				}
				for _, zone := range key.Zones {
					all[on][zone] = append(all[on][zone], index)
				}
			}
		}
	}
	return all
}

// boundTo returns at least one address.
func boundTo(block lifecycle.Block) (addresses []string) {
	for d := caddyfile.NewDispenserTokens("", block.Directives["bind"].Tokens); d.Next(); {
		if d.Val() == "bind" {
			addresses = append(addresses, d.RemainingArgs()...)
		}
	}
	if len(addresses) == 0 {
		return []string{""}
	}
	return addresses
}

// of returns the blocks that CoreDNS may give a name to, which are those with the longest zone.
func (z zoneOwners) of(name string) []int {
	if z == nil {
		return []int{0}
	}
	for _, start := range dns.Split(name) {
		if owners, found := z[name[start:]]; found {
			return owners
		}
	}
	return z["."]
}

// isNotServed reports whether an rcode is the one that CoreDNS itself gives when nothing takes the target.
func (b Block) isNotServed(target string, rcode int) bool {
	owners := b.zones.of(target)
	if len(owners) == 0 {
		return rcode == dns.RcodeRefused
	}
	return slices.Contains(owners, b.index) && b.Next == nil && rcode == dns.RcodeServerFailure
}

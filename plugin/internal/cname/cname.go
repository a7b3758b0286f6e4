// Package cname completes a CNAME with what the whole server answers for its target,
// so that stub zones, hosts and cache apply to that.
package cname

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/upstream"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// maxHops is how many targets one client query may have looked up.
const maxHops = 10

// trail is the names that led to the present lookup. It travels in the context,
// so it covers every server block and plugin that the chain passes through.
type trail struct {
	name   string
	before *trail
	// hops is shared by the whole query, since plugins such as dns64 and autopath can make a chain branch.
	hops *atomic.Int32
}

type trailKey struct{}

func (t *trail) includes(name string) bool {
	return t != nil && (t.name == name || t.before.includes(name))
}

// IsLookup reports whether a query comes from Follow or LookUp, and not from a client.
func IsLookup(ctx context.Context) bool { return ctx.Value(trailKey{}) != nil }

// LookUp returns the whole server's reply for a target, or nil. It starts a chain of its own.
func LookUp(ctx context.Context, state request.Request, target string) *dns.Msg {
	return lookUp(ctx, state, target, &trail{hops: new(atomic.Int32)})
}

func lookUp(ctx context.Context, state request.Request, target string, here *trail) *dns.Msg {
	// This fails only outside a server, where there is no reply either.
	found, _ := upstream.New().Lookup(context.WithValue(ctx, trailKey{}, here), state, target, state.QType())
	return found
}

// Follow completes m, which holds the CNAME from name to target. Both names are in lower case.
//
// A basis that the caller has stated to express comes to cover the target too.
//
// If the target fails, m becomes SERVFAIL: a client would take a bare CNAME to mean that there is no address,
// and not try again. The CNAME stands alone if this server does not serve the target, so that a resolver can
// go on elsewhere, and at the end of a chain that loops or is too long.
func (b Block) Follow(ctx context.Context, state request.Request, m *dns.Msg, name, target string) {
	here := &trail{name: name, hops: new(atomic.Int32)}
	if before, found := ctx.Value(trailKey{}).(*trail); found {
		here.before, here.hops = before, before.hops
	}
	if here.includes(target) || here.hops.Add(1) > maxHops {
		return
	}

	asked := inquiry.From(ctx)
	ctx, lookup := asked.ForLookup(ctx, dns.Question{Name: target, Qtype: state.QType(), Qclass: dns.ClassINET})
	switch found := lookUp(ctx, state, target, here); {
	case found != nil && (found.Rcode == dns.RcodeSuccess || found.Rcode == dns.RcodeNameError):
		Append(m, found)
		asked.Continue(lookup)
	case found != nil && b.isNotServed(target, found.Rcode):
		asked.Withdraw()
	default:
		asked.Withdraw()
		m.Rcode, m.Authoritative = dns.RcodeServerFailure, false
		m.Answer, m.Ns = nil, nil
	}
}

// Append adds the reply for a CNAME's target to m. It copies the records, since plugins such as file hand out those that they store.
func Append(m, found *dns.Msg) {
	m.Truncated = found.Truncated
	for _, rr := range found.Answer {
		m.Answer = append(m.Answer, dns.Copy(rr))
	}
	for _, rr := range found.Ns {
		// It tells caches for how long the target has no such records (RFC 2308, section 2.2).
		if rr.Header().Rrtype == dns.TypeSOA {
			m.Ns = append(m.Ns, dns.Copy(rr))
		}
	}
}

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

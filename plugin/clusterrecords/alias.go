package clusterrecords

import (
	"context"
	"slices"

	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// follow completes m, which holds an ExternalName's CNAME.
func (h *handler) follow(ctx context.Context, state request.Request, m *dns.Msg, name, target string) {
	block := h.block
	block.Next = h.next
	block.Follow(ctx, state, m, name, target)
	h.dropOwnSignatures(m)
}

// dropOwnSignatures is for a reply with records from a lookup. If the dnssec plugin
// signed a cluster name on that way out, it will again on this one.
func (h *handler) dropOwnSignatures(m *dns.Msg) {
	m.Answer = slices.DeleteFunc(m.Answer, func(rr dns.RR) bool {
		return rr.Header().Rrtype == dns.TypeRRSIG && h.forwardZones().Contains(zones.Lower(rr.Header().Name))
	})
}

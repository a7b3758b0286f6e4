package express

import (
	"context"
	"net/netip"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metrics"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

// handler is a stanza's place in one plugin chain. Only a reply that has come through it is reused,
// so a server block without express shares the sockets and nothing else.
type handler struct {
	*stanza
	next plugin.Handler
}

// Name implements plugin.Handler.
func (*handler) Name() string { return pluginName }

// ServeDNS implements plugin.Handler.
func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	switch q := requestOf(ctx); {
	case q != nil && q.isCandidate(r) && h.findings.noReuse == "":
		return h.serveAndKeep(ctx, w, q)
	case q == nil && inquiry.From(ctx) == nil:
		// The question came over TCP, or to CoreDNS's own socket. It too gets its fair share of seqforward.
		from, _ := netip.ParseAddrPort(w.RemoteAddr().String()) // clients without an address share the zero one
		asked := &inquiry.Inquiry{Source: from.Addr().Unmap(), Overload: overloadOf(metrics.WithServer(ctx))}
		ctx = context.WithValue(ctx, inquiry.Key{}, asked)
	}
	return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
}

package admin

import (
	"context"
	"net/netip"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

// handler counts the questions of one server block. It stands behind express, which counts those that it reads or answers itself.
type handler struct {
	// block has the keys of the server block.
	block string
	next  plugin.Handler
}

// Name implements plugin.Handler.
func (*handler) Name() string { return pluginName }

// epoch makes a reading of the time one of the monotonic clock alone, which takes half as long.
var epoch = time.Now()

// ServeDNS implements plugin.Handler.
func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if h.next == nil {
		return dns.RcodeRefused, nil // as CoreDNS does for a block without plugins
	}
	switch counter := ctx.Value(oncall.CountedKey{}).(type) {
	case nil:
	case *reasons: // in place of being counted, it is explained
		return h.serveAndExplain(ctx, w, r, counter)
	default:
		return h.next.ServeDNS(ctx, w, r)
	}

	name, began, p := r.Question[0].Name, time.Since(epoch), &passage{Context: ctx, ResponseWriter: w, rcode: oncall.NoReply}
	// NextOrFailure would cost each question one more wrapper of the writer.
	status, err := h.next.ServeDNS(p, p, r)
	q := oncall.Question{Rcode: p.rcode, Took: time.Since(epoch) - began}
	if !plugin.ClientWrite(status) {
		q.Rcode = status
	}
	if from, hasAddr := w.RemoteAddr().(interface{ AddrPort() netip.AddrPort }); hasAddr {
		q.Client = from.AddrPort().Addr().Unmap()
	}
	oncall.Count(q, func() string { return name })
	return status, err
}

// passage is the context and the writer of a client's question, in one allocation.
type passage struct {
	context.Context
	dns.ResponseWriter
	rcode int
}

// Value implements context.Context.
func (p *passage) Value(key any) any {
	if _, isOwn := key.(oncall.CountedKey); isOwn {
		return p
	}
	return p.Context.Value(key)
}

// WriteMsg implements dns.ResponseWriter.
func (p *passage) WriteMsg(reply *dns.Msg) error {
	p.rcode = reply.Rcode
	return p.ResponseWriter.WriteMsg(reply)
}

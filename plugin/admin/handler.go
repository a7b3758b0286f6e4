package admin

import (
	"context"
	"net/netip"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

// handler counts the questions of one server block. It stands behind express, which counts those that it answers itself.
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
	if reasons, isExplained := ctx.Value(reasonsKey{}).(*reasons); isExplained {
		return h.serveAndExplain(ctx, w, r, reasons)
	}
	if cname.IsLookup(ctx) {
		return h.next.ServeDNS(ctx, w, r)
	}

	name, began, recorder := r.Question[0].Name, time.Since(epoch), &rcodeRecorder{ResponseWriter: w}
	// NextOrFailure would cost each question one more wrapper of the writer.
	status, err := h.next.ServeDNS(ctx, recorder, r)
	q := oncall.Question{Rcode: recorder.rcode, Took: time.Since(epoch) - began}
	if !plugin.ClientWrite(status) {
		q.Rcode = status
	}
	if from, hasAddr := w.RemoteAddr().(interface{ AddrPort() netip.AddrPort }); hasAddr {
		q.Client = from.AddrPort().Addr().Unmap()
	}
	oncall.Count(q, func() string { return name })
	return status, err
}

type rcodeRecorder struct {
	dns.ResponseWriter
	rcode int
}

// WriteMsg implements dns.ResponseWriter.
func (r *rcodeRecorder) WriteMsg(reply *dns.Msg) error {
	r.rcode = reply.Rcode
	return r.ResponseWriter.WriteMsg(reply)
}

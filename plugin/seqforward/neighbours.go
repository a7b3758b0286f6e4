package seqforward

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/bufsize"
	"github.com/coredns/coredns/plugin/dnstap"
	"github.com/coredns/coredns/plugin/dnstap/msg"
	coretransport "github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/coredns/coredns/request"
	tap "github.com/dnstap/golang-dnstap"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"
	"github.com/opentracing/opentracing-go/ext"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
)

// bufsizeOf returns the largest UDP reply that a block's bufsize plugin allows. That plugin lowers
// the size in a client's OPT record, which forward passes on, but our queries have an OPT record of their own.
func bufsizeOf(server *dnsserver.Config) uint16 {
	if limit, ok := server.Handler("bufsize").(bufsize.Bufsize); ok {
		return uint16(limit.Size)
	}
	return dns.MaxMsgSize
}

// tapsOf returns a block's dnstap handlers, which stand in a row in its chain.
func tapsOf(server *dnsserver.Config) (taps []*dnstap.Dnstap) {
	for t, ok := server.Handler("dnstap").(*dnstap.Dnstap); ok; t, ok = t.Next.(*dnstap.Dnstap) {
		taps = append(taps, t)
	}
	return taps
}

// tap emits a FORWARDER_QUERY for each upstream that was asked, and a FORWARDER_RESPONSE for each that replied.
// As with stock forward, the messages in them have the client's id.
func (f *forwarder) tap(ctx context.Context, state request.Request, list *upstreamList, asked []failover.Asked) {
	for _, a := range asked {
		target := list.observers[a.Position].target
		var remote net.Addr = net.TCPAddrFromAddrPort(target.Addr)
		if target.Scheme == coretransport.QUIC || !target.Encrypted() && !f.cfg.link.ForceTCP && !a.TCP {
			remote = net.UDPAddrFromAddrPort(target.Addr)
		}
		newMessage := func(kind tap.Message_Type) *tap.Message {
			m := new(tap.Message)
			msg.SetType(m, kind)
			msg.SetQueryTime(m, a.At)
			// These fail only for an address that is missing, which is then left out.
			_ = msg.SetQueryAddress(m, a.Local)
			_ = msg.SetResponseAddress(m, remote)
			return m
		}

		for _, t := range f.taps {
			query := newMessage(tap.Message_FORWARDER_QUERY)
			if t.IncludeRawMessage {
				query.QueryMessage = a.Query.Append(nil, state.Req.Id)
			}
			t.TapMessageWithMetadata(ctx, query, state)
			if a.Reply == nil {
				continue
			}

			response := newMessage(tap.Message_FORWARDER_RESPONSE)
			msg.SetResponseTime(response, a.RepliedAt)
			if t.IncludeRawMessage {
				a.Reply.Id = state.Req.Id
				response.ResponseMessage, _ = a.Reply.Pack()
			}
			t.TapMessageWithMetadata(ctx, response, state)
		}
	}
}

// traceConnects adds a span for each upstream that was asked, as forward does.
// The span of one that gave no reply lasts until now, since a reply would have counted until now.
func traceConnects(parent opentracing.Span, list *upstreamList, asked []failover.Asked) {
	for _, a := range asked {
		span := parent.Tracer().StartSpan("connect", opentracing.ChildOf(parent.Context()), opentracing.StartTime(a.At))
		ext.PeerAddress.Set(span, list.observers[a.Position].addr)
		span.FinishWithOptions(opentracing.FinishOptions{FinishTime: cmp.Or(a.RepliedAt, time.Now())})
	}
}

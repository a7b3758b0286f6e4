package seqforward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"

	"github.com/fleetdns/fleetdns/plugin/internal/zones"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
)

// loopCheckLasts is a little longer than the loop plugin sends its probe for.
const loopCheckLasts = 35 * time.Second

var (
	errTransfer = errors.New("zone transfers are not forwarded")
	errSigned   = errors.New("a message signed with TSIG is not forwarded, unless the tsig plugin has checked it")
)

// handler is a server block's stanzas in one plugin chain.
type handler struct {
	forwarders []*forwarder
	next       plugin.Handler
}

// Name implements plugin.Handler.
func (*handler) Name() string { return pluginName }

// ServeDNS implements plugin.Handler. The first stanza that takes the name has it.
func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if len(r.Question) > 0 {
		name := zones.Lower(r.Question[0].Name)
		for _, f := range h.forwarders {
			if f.cfg.takes(name) {
				return f.serve(ctx, &request.Request{W: w, Req: r}, f.cfg.pinned.Contains(name))
			}
		}
	}
	return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
}

func (f *forwarder) serve(ctx context.Context, state *request.Request, pinned bool) (int, error) {
	switch qtype := state.QType(); {
	case qtype == dns.TypeAXFR || qtype == dns.TypeIXFR:
		return dns.RcodeNotImplemented, errTransfer
	case state.Req.IsTsig() != nil:
		return dns.RcodeRefused, errSigned
	}

	if limit := f.limit(pinned); limit > 0 {
		source := sourceOf(ctx)
		if !f.places.Take(source, limit) {
			return dns.RcodeRefused, reportRefusal(ctx, state.Name(), limit)
		}
		defer f.places.Release(source)
	}

	query, err := exchange.NewQuery(state.Req)
	if err != nil {
		return dns.RcodeFormatError, err
	}
	got := f.ask(ctx, state, &failover.Question{
		Query: query.WithSizeLimit(f.bufsize), Source: clientOf(state), Pinned: pinned,
		TCP: state.Proto() == "tcp", PreferUDP: f.cfg.preferUDP, Cancel: ctx.Done(),
	})
	if got.from != nil {
		metadata.SetValueFunc(ctx, "forward/upstream", got.from.addrFunc)
	}
	if got.err != nil {
		// Not written here, so that the errors plugin logs it and cache can serve stale data.
		return dns.RcodeServerFailure, got.err
	}
	exchange.AddressTo(got.reply, state.Req)
	exchange.Fit(got.reply, state.Req, state.Size())
	_ = state.W.WriteMsg(got.reply) // the client is gone, and nothing more can be sent
	return dns.RcodeSuccess, nil
}

// clientOf returns the invalid address for a client that has none.
func clientOf(state *request.Request) netip.Addr {
	if addr, ok := state.W.RemoteAddr().(interface{ AddrPort() netip.AddrPort }); ok {
		return addr.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// ask shares the exchange of an identical question where it may.
func (f *forwarder) ask(ctx context.Context, state *request.Request, question *failover.Question) result {
	if err := ctx.Err(); err != nil {
		return result{err: err}
	}
	query := question.Query
	if isLoopCheck := query.Question.Qtype == dns.TypeHINFO; isLoopCheck || query.Opcode != dns.OpcodeQuery {
		// The loop plugin counts how often its question comes back. So that must not join its own
		// earlier copy, and must reach an upstream that is down only because it loops.
		question.SkipNone = isLoopCheck && time.Since(f.started) < loopCheckLasts
		return f.resolve(ctx, state, question)
	}
	return f.flights.share(ctx, flightKey{query.Key(), question.TCP}, func(waitingSince time.Time) result {
		question.Since = waitingSince
		return f.resolve(ctx, state, question)
	})
}

// result is how a question ended: with a reply or an error.
type result struct {
	reply *dns.Msg
	err   error
	// from is the upstream that replied, or was asked last.
	from *observer
	// cancelled is set if the context ended the question, which might else have ended better.
	cancelled bool
}

func (f *forwarder) resolve(ctx context.Context, state *request.Request, question *failover.Question) result {
	list := f.list.Load()
	outcome := f.cfg.policy.Resolve(list.upstreams, *question)
	return f.conclude(ctx, state, list, &outcome)
}

// conclude is a function of its own so that a question does not hold its frame while it waits.
func (f *forwarder) conclude(ctx context.Context, state *request.Request, list *upstreamList, outcome *failover.Outcome) result {
	if len(f.taps) > 0 {
		f.tap(ctx, *state, list, outcome.Asked())
	}
	if span := opentracing.SpanFromContext(ctx); span != nil {
		traceConnects(span, list, outcome.Asked())
	}
	if outcome.AllDown {
		stockMetrics().allDown.Inc()
	}

	got := result{reply: outcome.Reply, from: list.observers[outcome.From], cancelled: outcome.Cancelled}
	switch {
	case got.reply == nil:
		unansweredCount.Inc()
		got.err = noReply(list, outcome.Asked(), ctx.Err())
	case outcome.From > 0:
		// A fallback may not know the first upstream's names, so its word should not last.
		exchange.CapTTLs(got.reply, f.cfg.fallbackTTL)
		got.from.fallbackAnswers.Inc()
	}
	return got
}

// noReply ends as forward's errors do, so that the errors plugin's patterns for those still match:
// with an upstream's error if there was one, and else with "i/o timeout".
func noReply(list *upstreamList, asked []failover.Asked, cancellation error) error {
	var cause error
	names := make([]string, len(asked))
	for i, a := range asked {
		names[i] = fmt.Sprintf("%s (%s)", list.observers[a.Position].name, list.upstreams[a.Position].State())
		cause = cmp.Or(a.Err, cause)
	}
	return fmt.Errorf("no reply from %s: %w", strings.Join(names, ", "), cmp.Or(cancellation, cause, os.ErrDeadlineExceeded))
}

package seqforward

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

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
				return f.serve(ctx, request.Request{W: w, Req: r}, f.cfg.pinned.Contains(name))
			}
		}
	}
	return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
}

func (f *forwarder) serve(ctx context.Context, state request.Request, pinned bool) (int, error) {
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
	question := failover.Question{Query: query, Pinned: pinned, TCP: !f.cfg.preferUDP && state.Proto() == "tcp"}

	var got result
	if isLoopCheck := query.Question.Qtype == dns.TypeHINFO; isLoopCheck || query.Opcode != dns.OpcodeQuery {
		// The loop plugin counts how often its question comes back. So that must not join its own
		// earlier copy, and must reach an upstream that is down only because it loops.
		question.SkipNone = isLoopCheck && time.Since(f.started) < loopCheckLasts
		got = f.resolve(ctx, state, question)
	} else {
		got = f.flights.share(ctx, query.Key(), func() result { return f.resolve(ctx, state, question) })
	}

	if got.from != nil {
		metadata.SetValueFunc(ctx, "forward/upstream", got.from.addrFunc)
	}
	if got.err != nil {
		// Not written here, so that the errors plugin logs it and cache can serve stale data.
		return dns.RcodeServerFailure, got.err
	}
	exchange.AddressTo(got.reply, state.Req)
	_ = state.W.WriteMsg(got.reply) // the client is gone, and nothing more can be sent
	return dns.RcodeSuccess, nil
}

// result is how a question ended: with a reply or an error.
type result struct {
	reply *dns.Msg
	err   error
	// from is the upstream that replied, or was asked last.
	from *observer
}

func (f *forwarder) resolve(ctx context.Context, state request.Request, question failover.Question) result {
	list := f.list.Load()
	outcome := f.cfg.policy.Resolve(list.upstreams, question)
	if len(f.taps) > 0 {
		f.tap(ctx, state, list, outcome.Asked())
	}
	if outcome.AllDown {
		stockMetrics().allDown.Inc()
	}

	got := result{reply: outcome.Reply, from: list.observers[outcome.From]}
	switch {
	case got.reply == nil:
		unansweredCount.Inc()
		got.err = noReply(list, outcome.Asked())
	case outcome.From > 0:
		// A fallback may not know the first upstream's names, so its word should not last.
		exchange.CapTTLs(got.reply, f.cfg.fallbackTTL)
		got.from.fallbackAnswers.Inc()
	}
	return got
}

func noReply(list *upstreamList, asked []failover.Asked) error {
	silent := make([]string, len(asked))
	for i, a := range asked {
		silent[i] = fmt.Sprintf("%s (%s)", list.observers[a.Position].name, list.upstreams[a.Position].State())
	}
	return errors.New("no reply from " + strings.Join(silent, ", "))
}

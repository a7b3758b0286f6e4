package seqforward

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/exchange"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/store"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
)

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
			if !f.cfg.takes(name) {
				continue
			}
			if len(f.names) > 0 && targets.IsOwnLookup(ctx) {
				return dns.RcodeServerFailure, errOwnLookup
			}
			return f.serve(ctx, &request.Request{W: w, Req: r}, f.cfg.pinned.Contains(name))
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
	query, err := exchange.NewQuery(state.Req)
	if err != nil {
		return dns.RcodeFormatError, err
	}

	q := f.newQuestion(query, pinned, state.Proto() == "tcp")
	if got := q.fromStore(); got.Entry != nil {
		return q.write(ctx, state, got)
	}
	l := &lookup{question: q, source: sourceOf(ctx)}
	if err := ctx.Err(); err != nil {
		return l.write(ctx, state, l.staleOr(result{err: err}))
	}
	if limit := f.limit(pinned); limit > 0 {
		if l.hasPlace = f.places.Take(l.source, limit); !l.hasPlace {
			if got := l.staleOr(result{}); got.isStale {
				return l.write(ctx, state, got)
			}
			return dns.RcodeRefused, reportRefusal(ctx, state.Name(), limit)
		}
	}
	return l.write(ctx, state, l.ask(ctx, state))
}

func (f *forwarder) newQuestion(query *exchange.Query, pinned, tcp bool) question {
	list := f.list.Load()
	q := question{forwarder: f, list: list, upstreams: list.upstreams, query: query, tcp: tcp, began: time.Now()}
	if pinned {
		q.upstreams = list.firstRank()
	}
	// The loop plugin counts how often its HINFO question comes back, so that must not meet its own earlier copy.
	if query.Opcode == dns.OpcodeQuery && query.Question.Qtype != dns.TypeHINFO {
		q.key, q.isStored = q.keyFor(query.Question.Qtype), f.cfg.cache.on || f.cfg.serveStale > 0
	}
	return q
}

// fromStore returns a reply that needs no exchange, if there is one. If not, it sets kept.
func (q *question) fromStore() result {
	if !q.isStored {
		return result{}
	}
	q.meters.requests.Inc()
	found := q.ranked(q.store.Get(q.key, func(e *store.Entry) bool {
		// The retry over TCP after a truncated reply is part of the same lookup.
		return !q.tcp || e.Age(q.began) > 0
	}))
	if q.isFresh(found) {
		q.meters.of(found.Kind).hits.Inc()
		return result{kept: found}
	}
	q.meters.misses.Inc()
	if q.kept = q.lastGood(found, q.began); q.hasJustFailed() {
		return q.kept.stale()
	}
	return result{}
}

// write gives the client its own form of a result.
func (q *question) write(ctx context.Context, state *request.Request, got result) (int, error) {
	if say := oncall.ExplainerOf(ctx); say != nil {
		q.explain(say, got)
	} else if got.isStale {
		oncall.CountStale()
	}
	if got.from != nil {
		metadata.SetValueFunc(ctx, "forward/upstream", got.from.addrFunc)
	}
	if got.err != nil {
		// The server writes this failure, after the errors plugin has logged it, with the options of the request's OPT record.
		if got.extendedError != 0 && state.Req.IsEdns0() != nil {
			exchange.AddExtendedError(state.Req, got.extendedError)
		}
		return dns.RcodeServerFailure, got.err
	}
	defer exchange.EnterWrite(got.Len())()
	reply := got.reply
	if reply == nil {
		var err error
		if reply, err = got.Reply(); err != nil {
			return dns.RcodeServerFailure, err
		}
	}

	if got.rank > 0 && !got.isStale {
		exchange.CapTTLs(reply, q.cfg.fallbackTTL)
	}
	switch {
	case got.isStale:
		q.meters.stale.Inc()
		exchange.MarkStale(reply, q.cfg.fallbackTTL)
	case q.isStored && q.cfg.cache.on && !reply.Truncated:
		age, lifetime := got.Age(q.began), q.cfg.lifetime(got.kept)
		exchange.SetTTLs(reply, lifetime-min(age, lifetime))
		if asked := inquiry.From(ctx); age < lifetime && got.Stamp != nil && asked.WantsBasis(state.Req.Question[0]) {
			asked.State(q.basisOf(got.Entry, age, lifetime))
		}
	}
	exchange.AddressTo(reply, state.Req)
	exchange.Fit(reply, state.Req, state.Size())
	_ = state.W.WriteMsg(reply) // the client is gone, and nothing more can be sent
	return dns.RcodeSuccess, nil
}

// basisOf tells express that a reply holds until it expires, it leaves the store, or the upstreams change.
func (q *question) basisOf(e *store.Entry, age, lifetime uint32) inquiry.Basis {
	return inquiry.Basis{
		Condition: inquiry.Condition{Stamps: [3]*atomic.Uint64{e.Stamp, &q.list.stamp}},
		Since:     e.At.Add(time.Duration(age) * time.Second), Until: e.At.Add(time.Duration(lifetime) * time.Second),
		CountHit: q.meters.of(e.Kind).countReuse,
	}
}

package express

import (
	"context"
	"sync/atomic"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metrics"
	stock "github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// handler is a stanza's place in one plugin chain. Only a reply that has come through it is reused,
// so a server block without express shares the sockets and nothing else.
type handler struct {
	*stanza
	next plugin.Handler
	// backend is that of the chain's server, once that has one.
	backend atomic.Pointer[backend]
}

// Name implements plugin.Handler.
func (*handler) Name() string { return pluginName }

// ServeDNS implements plugin.Handler.
func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	switch asked, q := inquiry.From(ctx), requestOf(ctx); {
	case asked == nil:
		return h.serveUnbatched(ctx, w, r)
	case asked.Awaits(r.Question[0]):
		return h.serveLookup(ctx, w, r)
	case q != nil && q.key != "" && r == &q.query:
		return h.serveAndKeep(ctx, w, r, q.backend, q.key)
	}
	return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
}

// backendFor may return nil.
func (h *handler) backendFor(ctx context.Context) *backend {
	b := h.backend.Load()
	if b == nil {
		if b = h.backends.of(ctx); b != nil {
			h.backend.Store(b)
		}
	}
	return b
}

// serveAndKeep runs the chain for a question that repeats, and keeps the reply if it is known what that rests on.
func (h *handler) serveAndKeep(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, b *backend, key string) (int, error) {
	p, status, err := h.follow(ctx, w, r)
	if p != nil {
		b.keep(key, p, b.seriesFor(h.stanza, p), h.policy.shuffled)
	}
	return status, err
}

// serveLookup runs the chain for a lookup that another reply may come to rest on. It counts as a question of its own.
func (h *handler) serveLookup(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	querySize := r.Len()
	p, status, err := h.follow(ctx, w, r)
	if b := h.backendFor(ctx); p != nil && b != nil {
		series, replySize := b.seriesFor(h.stanza, p), p.replySize
		p.basis.OnHit(func() { series.count(querySize, replySize, 0) })
		inquiry.From(ctx).Approve(p.basis)
	}
	return status, err
}

// passage is a question's way through one server block.
type passage struct {
	// asked is what the block got, and seen what the plugins behind rewrite did. Their names are in lower case.
	asked, seen dns.Question
	state       stock.Request
	server      string
	block       *stanza
	reply       *dns.Msg
	// replySize is what the prometheus plugin measures, which is before compression and the OPT record.
	replySize, replies int
	// cached is set if seqforward gave the reply, so the question has passed the plugins between clusterrecords and that.
	cached bool
	basis  inquiry.Basis
}

// follow runs the chain. It returns a passage only if every client would get the same reply while its basis holds.
func (h *handler) follow(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (p *passage, status int, err error) {
	if h.policy.reusesNothing {
		status, err = plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
		return nil, status, err
	}
	asked := inquiry.From(ctx)
	asked.AskForBasis(&r.Question[0])
	name := r.Question[0].Name
	p = &passage{asked: lowered(r.Question[0]), state: stock.Request{W: w, Req: r}, server: metrics.WithServer(ctx), block: h.stanza}
	status, err = plugin.NextOrFailure(pluginName, h.next, ctx, &replyObserver{w, p}, r)

	var stated bool
	p.basis, stated = asked.Stated()
	p.seen, p.cached = lowered(r.Question[0]), asked.IsCached()
	// Some rules of rewrite leave their own name in the reply's question.
	isEchoed := p.replies == 1 && len(p.reply.Question) == 1 && p.reply.Question[0].Name == name
	if err != nil || !isEchoed || !stated || !wire.IsCommonType(p.seen.Qtype) || !h.policy.allows(p) {
		return nil, status, err
	}
	return p, status, nil
}

func lowered(q dns.Question) dns.Question {
	q.Name = zones.Lower(q.Name)
	return q
}

// replyObserver sees a reply as the prometheus plugin does, which is next in the chain.
type replyObserver struct {
	dns.ResponseWriter
	passage *passage
}

// WriteMsg implements dns.ResponseWriter. The server then fits the reply to the client, in place.
func (o *replyObserver) WriteMsg(reply *dns.Msg) error {
	o.passage.reply, o.passage.replySize = reply, reply.Len()
	o.passage.replies++
	return o.ResponseWriter.WriteMsg(reply)
}

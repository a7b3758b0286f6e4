package clusterrecords

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/plugin/metrics"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

const (
	// outsideDeadline is how long an upstream may delay what is otherwise an instant NXDOMAIN.
	// It leaves seqforward the time to fail over once.
	outsideDeadline = 500 * time.Millisecond
	// maxOutsideLookups bounds the lookups under way, which outlast their questions while
	// upstreams are silent. It is half of seqforward's largest default for max_concurrent.
	maxOutsideLookups = 2048
)

// The outcomes of a shortcut. All but the first leave the client to search on.
const (
	shortcutAnswered = "answered"
	shortcutFailed   = "failed"
	shortcutTimeout  = "timeout"
	shortcutBusy     = "busy"
)

var outsideLookups atomic.Int32

// shortcut returns the reply that ends a pod's search at name, which does not exist, or nil.
func (h *handler) shortcut(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, view answer.View, name *answer.Name, asked *inquiry.Inquiry) *dns.Msg {
	to, found := view.FindShortcut(name, &r.Question[0])
	// A lookup of our own is no search step, and could go round in circles. Where misses fall
	// through, another plugin may have this step's name or the next one's.
	if !found || cname.IsLookup(ctx) || to.Outside && h.fallsThrough(name) {
		return nil
	}

	// A cluster name goes through the whole server too, so that acl and rewrite act on it.
	lookUp := lookUpInside
	if to.Outside {
		lookUp = lookUpOutside
	}
	if say := oncall.ExplainerOf(ctx); say != nil {
		say.Sayf("The option search_shortcut takes this for a step in the search for %s.", to.Target)
	}
	got, outcome := lookUp(ctx, request.Request{W: w, Req: r}, to.Target, asked)
	counter := shortcutCount.WithLabelValues(metrics.WithServer(ctx), h.zone(), metrics.WithView(ctx), outcome)
	if counter.Inc(); outcome != shortcutAnswered {
		asked.Withdraw()
		return nil
	}
	asked.OnHit(counter.Inc)

	m := view.ShortcutReply(r, to.Target)
	cname.Append(m, got)
	h.dropOwnSignatures(m)
	return m
}

func lookUpInside(ctx context.Context, state request.Request, target string, asked *inquiry.Inquiry) (got *dns.Msg, outcome string) {
	ctx, lookup := asked.ForLookup(ctx, dns.Question{Name: target, Qtype: state.QType(), Qclass: dns.ClassINET})
	if got = cname.LookUp(ctx, state, target); !succeeded(got) {
		return nil, shortcutFailed
	}
	asked.Continue(lookup)
	return got, shortcutAnswered
}

func succeeded(reply *dns.Msg) bool { return reply != nil && reply.Rcode == dns.RcodeSuccess }

// lookUpOutside succeeds only if both address families do. A client asks for both, and if it got
// NXDOMAIN for A and an empty answer for AAAA, it would end its search with no address.
func lookUpOutside(ctx context.Context, state request.Request, target string, asked *inquiry.Inquiry) (got *dns.Msg, outcome string) {
	families := [...]uint16{dns.TypeA, dns.TypeAAAA}
	if outsideLookups.Add(int32(len(families))) > maxOutsideLookups {
		outsideLookups.Add(-int32(len(families)))
		return nil, shortcutBusy
	}

	type result struct {
		qtype  uint16
		reply  *dns.Msg
		lookup *inquiry.Inquiry
	}
	results := make(chan result, len(families))
	for _, qtype := range families {
		// A lookup that is late goes on, and fills the cache for the client's last step.
		// So it shares nothing that plugins write to.
		ctx, own := metadata.ContextWithMetadata(context.WithoutCancel(ctx)), state.NewWithQuestion(target, qtype)
		ctx, lookup := asked.ForLookup(ctx, own.Req.Question[0])
		go func() {
			defer outsideLookups.Add(-1)
			results <- result{qtype, cname.LookUp(ctx, own, target), lookup}
		}()
	}

	deadline := time.NewTimer(outsideDeadline)
	defer deadline.Stop()
	for range families {
		select {
		case <-deadline.C:
			return nil, shortcutTimeout
		case r := <-results:
			if !succeeded(r.reply) {
				return nil, shortcutFailed
			}
			if r.qtype == state.QType() {
				got = r.reply
				asked.Continue(r.lookup)
			} else {
				asked.DependOn(r.lookup)
			}
		}
	}
	return got, shortcutAnswered
}

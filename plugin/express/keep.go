package express

import (
	"context"
	"time"
	"unsafe"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/express/internal/wire"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

// keptReply is a reply of the chain's, with what it takes to use it again.
type keptReply struct {
	template wire.Template
	basis    inquiry.Basis
	// keptAt and expiresAt are set for a reply of the cache.
	keptAt, expiresAt instant
	// replySize is what the prometheus plugin measures, which is before compression and the OPT record.
	replySize int
	series    *series
}

// keptReplySize allows for the function that gives the serial, and for the allocator's rounding.
const keptReplySize = int(unsafe.Sizeof(keptReply{})) + 48

// instant is a time on the monotonic clock, in a third of the room of a time.Time.
type instant time.Duration

var processStart = time.Now()

func now() instant { return instant(time.Since(processStart)) }

// isCurrent reports whether the chain would give this reply now.
func (k *keptReply) isCurrent(now instant) bool {
	return k.basis.Holds() && (k.expiresAt == 0 || now < k.expiresAt)
}

func (k *keptReply) appendTo(dst, query []byte, now instant) []byte {
	v := wire.Variation{Age: uint32(time.Duration(now-k.keptAt) / time.Second)}
	if k.template.HasSerial() {
		v.Serial = k.basis.Serial()
	}
	return k.template.Append(dst, query, v)
}

// serveAndKeep runs the chain for a question that repeats, and keeps the reply if it is known what that rests on.
func (h *handler) serveAndKeep(ctx context.Context, w dns.ResponseWriter, q *request) (int, error) {
	question, began := q.query.Question[0], now()
	// The cache would give its copy next time, whatever the plugins behind it said.
	isCached := h.cache.covers(question.Name)
	if !isCached {
		q.inquiry.AskForBasis(question)
	}
	seen := &replyObserver{ResponseWriter: w}
	status, err := plugin.NextOrFailure(pluginName, h.next, ctx, seen, &q.query)
	if err != nil || seen.count != 1 || q.candidate.reply == nil {
		return status, err
	}

	kept, known := keptReply{replySize: seen.size}, false
	if isCached {
		known = h.cache.gave(q) && kept.learnCached(q, h.findings.shuffled, began)
	} else {
		known = kept.learnStated(q, h.findings.shuffled)
	}
	if known {
		kept.series = q.backend.seriesFor(h.stanza, q, seen.reply, isCached)
		q.backend.replies.Put(q.candidate.key, kept, keptReplySize+kept.template.Size())
	}
	return status, nil
}

// learnStated keeps a reply for as long as the data that its plugin has named stays the same.
func (k *keptReply) learnStated(q *request, shuffled bool) (ok bool) {
	if k.basis, ok = q.inquiry.Stated(); ok {
		k.template, _, ok = wire.NewTemplate(q.candidate.reply, wire.Rules{Shuffled: shuffled, SerialMoves: k.basis.Serial != nil})
	}
	return ok
}

// learnCached keeps a reply until just before the cache's copy expires. Its TTL may have been
// up to a second too high, since the cache rounds, so the last second is left to the cache.
func (k *keptReply) learnCached(q *request, shuffled bool, began instant) (ok bool) {
	var ttl uint32
	if k.template, ttl, ok = wire.NewTemplate(q.candidate.reply, wire.Rules{Shuffled: shuffled, Cached: true}); !ok || ttl <= 1 {
		return false
	}
	k.keptAt, k.expiresAt = began, began+instant(time.Duration(ttl-1)*time.Second)
	return true
}

// replyObserver sees a reply as the prometheus plugin does, which is next in the chain.
type replyObserver struct {
	dns.ResponseWriter
	reply       *dns.Msg
	count, size int
}

// WriteMsg implements dns.ResponseWriter.
func (o *replyObserver) WriteMsg(reply *dns.Msg) error {
	o.reply, o.size = reply, reply.Len()
	o.count++
	return o.ResponseWriter.WriteMsg(reply)
}

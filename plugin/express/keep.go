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

func instantOf(t time.Time) instant { return instant(t.Sub(processStart)) }

// isCurrent reports whether the chain would give this reply now.
func (k *keptReply) isCurrent(now instant) bool {
	return k.basis.Holds() && (k.basis.Until.IsZero() || now < instantOf(k.basis.Until))
}

func (k *keptReply) appendTo(dst, query []byte, now instant) []byte {
	var v wire.Variation
	if !k.basis.Since.IsZero() {
		v.Age = uint32(max(time.Duration(now-instantOf(k.basis.Since)), 0) / time.Second)
	}
	if k.template.HasSerial() {
		v.Serial = k.basis.Serial()
	}
	return k.template.Append(dst, query, v)
}

// serveAndKeep runs the chain for a question that repeats, and keeps the reply if it is known what that rests on.
func (h *handler) serveAndKeep(ctx context.Context, w dns.ResponseWriter, q *request) (int, error) {
	q.inquiry.AskForBasis(q.query.Question[0])
	seen := &replyObserver{ResponseWriter: w}
	status, err := plugin.NextOrFailure(pluginName, h.next, ctx, seen, &q.query)
	if err != nil || seen.count != 1 || q.candidate.reply == nil {
		return status, err
	}

	basis, stated := q.inquiry.Stated()
	if !stated {
		return status, nil
	}
	rules := wire.Rules{Shuffled: h.findings.shuffled, Cached: !basis.Since.IsZero(), SerialMoves: basis.Serial != nil}
	if template, ok := wire.NewTemplate(q.candidate.reply, rules); ok {
		kept := keptReply{template: template, basis: basis, replySize: seen.size, series: q.backend.seriesFor(h.stanza, q, seen.reply)}
		q.backend.replies.Put(q.candidate.key, kept, keptReplySize+template.Size())
	}
	return status, nil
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

package seqforward

import (
	"cmp"
	"time"

	"github.com/opentracing/opentracing-go"
	"github.com/opentracing/opentracing-go/ext"

	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/failover"
)

// traceConnects adds a span for each upstream that was asked, as forward does.
// The span of one that gave no reply lasts until now, since a reply would have counted until now.
func traceConnects(parent opentracing.Span, list *upstreamList, asked []failover.Asked) {
	for _, a := range asked {
		span := parent.Tracer().StartSpan("connect", opentracing.ChildOf(parent.Context()), opentracing.StartTime(a.At))
		ext.PeerAddress.Set(span, list.observers[a.Position].addr)
		span.FinishWithOptions(opentracing.FinishOptions{FinishTime: cmp.Or(a.RepliedAt, time.Now())})
	}
}

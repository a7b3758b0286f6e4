package seqforward

import (
	"slices"
	"testing"

	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"
	"github.com/opentracing/opentracing-go/mocktracer"
)

func TestEachUpstreamThatWasAskedHasAConnectSpan(t *testing.T) {
	first, second := startUpstream(t, "192.0.2.1"), startUpstream(t, "192.0.2.2")
	first.failWith(dns.RcodeRefused)
	h := startHandler(t, ". "+first.addr+" "+second.addr)
	tracer := mocktracer.New()
	parent := tracer.StartSpan("servedns").(*mocktracer.MockSpan)
	h.exchange(opentracing.ContextWithSpan(t.Context(), parent), query("a.test."), false)

	var got []string
	for _, span := range tracer.FinishedSpans() {
		if span.ParentID == parent.SpanContext.SpanID && span.FinishTime.After(span.StartTime) {
			got = append(got, span.OperationName+" "+span.Tag("peer.address").(string))
		}
	}
	if want := []string{"connect " + first.addr, "connect " + second.addr}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

package clusterrecords

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"

	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

func TestLargeRepliesQueueWhereThoseWhoWaitAreBounded(t *testing.T) {
	const db, web = "db.big.svc.cluster.local. A", "web.shop.svc.cluster.local. A"
	s := newTestServer(t, allZones, fixture+" "+writeFile(t, "big.json", headlessManifest("db", 1000, "IPv4")))
	defer func(usual fair.Gate) { largeReplies = usual }(largeReplies)

	for _, c := range []struct {
		question             string
		size                 uint16
		express, tcp, queues bool
	}{
		{question: db, size: 65535, express: true, queues: true},
		{question: db, size: 4096, express: true},
		{question: db, size: 65535, express: true, tcp: true, queues: true},
		{question: db, tcp: true, queues: true},
		{question: db, size: 65535},
		{question: web, size: 65535, express: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			largeReplies = make(fair.Gate, 1)
			largeReplies <- struct{}{}
			ctx, recorder := t.Context(), dnstest.NewRecorder(&test.ResponseWriter{TCP: c.tcp})
			if c.express {
				ctx = context.WithValue(ctx, inquiry.Key{}, new(inquiry.Inquiry))
			}
			go s.server.ServeDNS(ctx, recorder, newQuery(c.question).SetEdns0(c.size, false))
			synctest.Wait()
			queued := recorder.Msg == nil
			<-largeReplies
			synctest.Wait()
			if queued != c.queues || len(recorder.Msg.Answer) == 0 || len(largeReplies) > 0 {
				t.Errorf("%+v: queued is %t, with %d records and %d places kept", c, queued, len(recorder.Msg.Answer), len(largeReplies))
			}
		})
	}
}

//go:build linux

package express

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

const (
	shedMetric = "coredns_express_shed_total"
	flooder    = "127.0.4.1"
	// flooderManifest makes the flooder an endpoint.
	flooderManifest = `{kind: Service, metadata: {namespace: shop, name: crawler}, spec: {clusterIP: None}}
---
{kind: EndpointSlice, metadata: {namespace: shop, name: crawler, labels: {kubernetes.io/service-name: crawler}}, endpoints: [{addresses: [` + flooder + `]}]}`
)

func startWithFlooder(t *testing.T, lines ...string) (server *coredns.Process, flood *dns.Conn) {
	t.Helper()
	server = coredns.New(t)
	server.WriteFile("flooder.yaml", flooderManifest)
	records := e2e.ClusterRecords("cluster.local", "manifests flooder.yaml "+e2e.Root+"/docs/sample-cluster")
	server.Start(e2e.Binary, e2e.ServerBlock(append(lines, "express", records)...))
	awaitLanes(t, server, server.Client)
	return server, dial(t, coredns.Client{Addr: server.Addr, From: flooder})
}

func send(t *testing.T, conn *dns.Conn, question string) {
	t.Helper()
	if err := conn.WriteMsg(coredns.Query(question)); err != nil {
		t.Fatal(err)
	}
}

// The process is stopped during each flood, which is what a pause for garbage collection or a busy node does to it.
func TestAFloodOverflowsOnlyItsOwnSocket(t *testing.T) {
	t.Parallel()
	server, flood := startWithFlooder(t)
	// So many are sure to include some that shared the flooder's lane.
	var quiet []*dns.Conn
	for n := range 64 {
		quiet = append(quiet, dial(t, coredns.Client{Addr: server.Addr, From: fmt.Sprint("127.0.5.", n+1)}))
	}
	overflow := func(others ...*dns.Conn) {
		defer server.Pause()()
		for range 3000 {
			send(t, flood, "loop.shop.svc.cluster.local A")
		}
		for _, conn := range others {
			send(t, conn, web)
		}
	}

	overflow()
	// Only the log shows that the flooder has been found. The gauge may count the source of awaitLanes's packets.
	server.AwaitLog("Heaviest sources: "+flooder+" (an endpoint of the Service shop/crawler) lost about ", 1)
	server.AwaitLog(", asking for loop.shop.svc.cluster.local.\n", 1)
	server.AwaitMetric(e2e.Positive, "coredns_express_isolated_sources")
	server.AwaitMetric(e2e.Positive, "coredns_express_kernel_drops_total")
	awaitLanes(t, server, server.Client)
	overflow(quiet...)
	for _, conn := range quiet {
		receive(t, conn)
	}
}

func TestUnanswerableNamesFillOnlyTheirAskersShare(t *testing.T) {
	t.Parallel()
	unanswering := func(addr string) upstream.Behaviour {
		return func(query *dns.Msg) *dns.Msg {
			if strings.HasSuffix(query.Question[0].Name, ".void.test.") {
				return nil
			}
			return upstream.Answering(addr)(query)
		}
	}
	for _, c := range []struct{ resource, stanza string }{
		{"seqforward", e2e.SeqForward("UPSTREAMS", "max_concurrent 100")},
		{"workers", e2e.SeqForward("UPSTREAMS", "max_concurrent 0")},
		{"workers", "forward . UPSTREAMS {\npolicy sequential\nmax_concurrent 400\n}"},
	} {
		t.Run(c.resource, func(t *testing.T) {
			first, second := upstream.Start(t, unanswering(e2e.FirstSays)), upstream.Start(t, unanswering(e2e.SecondSays))
			server, flood := startWithFlooder(t, strings.Replace(c.stanza, "UPSTREAMS", first.Addr+" "+second.Addr, 1))
			quiet := coredns.Client{T: t, Addr: server.Addr, From: "127.0.5.1"}
			overTCP := coredns.Client{T: t, Addr: server.Addr, TCP: true}

			names := 0
			floodMore := func() {
				for range 100 {
					names++
					send(t, flood, fmt.Sprintf("n%d.void.test A", names))
				}
				quiet.Expect(fmt.Sprintf("q%d.test A", names), e2e.FirstSays)
			}
			coredns.Eventually(t, func() error {
				for range 10 {
					floodMore()
				}
				if metric(server, shedMetric, `resource="`+c.resource+`"`) == 0 {
					return errors.New("nothing is shed")
				}
				return nil
			})
			for range 20 {
				floodMore()
				overTCP.Expect(fmt.Sprintf("t%d.test A", names), e2e.FirstSays)
			}

			server.AwaitLog("Heaviest sources: "+flooder+" (an endpoint of the Service shop/crawler) lost about ", 1)
			server.AwaitLog(", asking for *.void.test.\n", 1)
			if strings.Contains(server.Log(), "max_concurrent") || strings.Contains(server.Log(), "exceeded maximum") {
				t.Error("a forwarder logs refusals")
			}
		})
	}
}

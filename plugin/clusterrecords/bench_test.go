package clusterrecords

import (
	"net"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

// hotAnswers are the commonest questions, each with the records it must give and the allocations it may make.
var hotAnswers = []struct {
	name, question  string
	answers, budget int
}{
	{"ClusterIP", "web.shop.svc.cluster.local. A", 1, 2},
	{"NoData", "1st.shop.svc.cluster.local. AAAA", 0, 2},
	{"SearchPathMiss", "example.org.shop.svc.cluster.local. A", 0, 2},
	{"SearchPathMissUnderService", "api.web.shop.svc.cluster.local. A", 0, 2},
	{"Headless15", "few.big.svc.cluster.local. A", 15, 4},
	{"SRV15", "_http._tcp.few.big.svc.cluster.local. SRV", 15, 7},
	{"EndpointOf15", "pod-0007.few.big.svc.cluster.local. A", 1, 3},
	{"EndpointOf5000", "pod-4007.many.big.svc.cluster.local. A", 1, 3},
	{"Truncated5000", "many.big.svc.cluster.local. A", 73, 15},
}

// lastReply is a writer that allocates nothing itself.
type lastReply struct {
	test.ResponseWriter
	client net.UDPAddr
	msg    *dns.Msg
}

func (w *lastReply) RemoteAddr() net.Addr      { return &w.client }
func (w *lastReply) WriteMsg(m *dns.Msg) error { w.msg = m; return nil }

func newHotServer(tb testing.TB) testServer {
	large := writeFile(tb, "big.json", headlessManifest("few", 15, "IPv4")+headlessManifest("many", 5000, "IPv4"))
	return newTestServer(tb, allZones, fixture+" "+large, "fallthrough in-addr.arpa ip6.arpa")
}

// asker returns a function that puts the question to the plugin alone and checks the reply.
func (s testServer) asker(tb testing.TB, question string, answers int) func() {
	w, query, ctx := new(lastReply), newQuery(question).SetEdns0(1232, false), tb.Context()
	return func() {
		if _, err := s.ServeDNS(ctx, w, query); err != nil || len(w.msg.Answer) != answers {
			tb.Fatalf("%s: %d answers, want %d (%v)", question, len(w.msg.Answer), answers, err)
		}
	}
}

func BenchmarkAnswer(b *testing.B) {
	s := newHotServer(b)
	for _, hot := range hotAnswers {
		b.Run(hot.name, func(b *testing.B) {
			b.ReportAllocs()
			for ask := s.asker(b, hot.question, hot.answers); b.Loop(); {
				ask()
			}
		})
	}
}

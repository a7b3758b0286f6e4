package clusterrecords

import (
	"fmt"
	"slices"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

// askWithin asks with an EDNS size: 0 for none, and the maximum for TCP. It checks that the reply fits.
func (s testServer) askWithin(t *testing.T, question string, size int) *dns.Msg {
	t.Helper()
	query := newQuery(question)
	if size > 0 && size < dns.MaxMsgSize {
		query.SetEdns0(uint16(size), false)
	}
	m := s.exchange(&test.ResponseWriter{TCP: size == dns.MaxMsgSize}, query)
	if wire, err := m.Pack(); err != nil || len(wire) > max(size, dns.MinMsgSize) {
		t.Fatalf("%s within %d bytes: got %d bytes, %v", question, size, len(wire), err)
	}
	return m
}

func TestLargeServiceFillsTheReply(t *testing.T) {
	s := newTestServer(t, allZones, "manifests "+writeFile(t, "big.json", headlessManifest("many", 5000, "IPv4", "IPv6")))
	for _, question := range []string{"many.big.svc.cluster.local. A", "many.big.svc.cluster.local. AAAA", "_http._tcp.many.big.svc.cluster.local. SRV"} {
		for _, size := range []int{0, 1232, 4096, dns.MaxMsgSize} {
			m := s.askWithin(t, question, size)
			if !m.Truncated || len(m.Ns) > 0 || len(m.Extra) > 1 {
				t.Errorf("%s within %d: want TC and only answers, got TC %v, %d and %d other records", question, size, m.Truncated, len(m.Ns), len(m.Extra))
			}
			if distinct := dns.Dedup(slices.Clone(m.Answer), nil); len(distinct) != len(m.Answer) {
				t.Errorf("%s within %d: %d records, %d distinct", question, size, len(m.Answer), len(distinct))
			}
			m.Answer, m.Compress = append(m.Answer, m.Answer[0]), true
			if m.Len() <= max(size, dns.MinMsgSize) {
				t.Errorf("%s within %d: there was room for more than %d records", question, size, len(m.Answer)-1)
			}
		}
	}
}

func TestTruncationIsEven(t *testing.T) {
	const endpoints, expected = 250, 200
	s := newTestServer(t, allZones, "manifests "+writeFile(t, "big.json", headlessManifest("many", endpoints, "IPv4")))
	for _, question := range []string{"many.big.svc.cluster.local. A", "many.big.svc.cluster.local. SRV"} {
		seen := map[string]int{}
		for total := 0; total < endpoints*expected; {
			for _, rr := range s.askWithin(t, question, 1232).Answer {
				seen[dns.Field(rr, dns.NumField(rr))]++
				total++
			}
		}
		if len(seen) != endpoints {
			t.Errorf("%s: %d of %d endpoints were ever given", question, len(seen), endpoints)
		}
		// The standard deviation is at most 14, so these bounds are 7 of them away.
		for endpoint, count := range seen {
			if count < expected/2 || count > expected*3/2 {
				t.Errorf("%s: %s was given %d times, want about %d", question, endpoint, count, expected)
			}
		}
	}
}

func TestGlueGoesBeforeTCIsSet(t *testing.T) {
	var manifest string
	counts := []int{400, 500, 600, 620, 640, 660, 680, 700, 1100, 1300}
	for count := 1; count <= 30; count++ {
		counts = append(counts, count)
	}
	for _, count := range counts {
		manifest += headlessManifest(fmt.Sprintf("n%04d", count), count, "IPv4", "IPv6")
	}
	s := newTestServer(t, allZones, "manifests "+writeFile(t, "big.json", manifest))

	for _, size := range []int{512, 1232, dns.MaxMsgSize} {
		outcomes := map[string]bool{}
		for _, count := range counts {
			service := fmt.Sprintf("n%04d.big.svc.cluster.local.", count)
			m := s.askWithin(t, service+" SRV", size)
			opt := slices.DeleteFunc(slices.Clone(m.Extra), func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeOPT })

			// What would fit, by the library's own measure.
			whole := &dns.Msg{Compress: true, Question: m.Question, Extra: opt}
			var glue []dns.RR
			for i := range count {
				target := fmt.Sprintf("pod-%04d.%s", i, service)
				whole.Answer = append(whole.Answer, &dns.SRV{Hdr: dns.RR_Header{Name: service}, Target: target})
				glue = append(glue, &dns.A{Hdr: dns.RR_Header{Name: target}, A: make([]byte, 4)}, &dns.AAAA{Hdr: dns.RR_Header{Name: target}, AAAA: make([]byte, 16)})
			}
			answerFits := whole.Len() <= size
			whole.Extra = slices.Concat(glue, opt)
			glueFits := whole.Len() <= size

			gotGlue := len(m.Extra) - len(opt)
			if m.Truncated == answerFits || answerFits && len(m.Answer) != count || gotGlue != 0 && gotGlue != 2*count {
				t.Errorf("%d targets within %d: TC %v, %d answers, %d of glue", count, size, m.Truncated, len(m.Answer), gotGlue)
			}
			// Past 16 KiB the size of glue is an upper bound.
			if glueFits && whole.Len() < 1<<14 && gotGlue == 0 {
				t.Errorf("%d targets within %d: glue that fits was dropped", count, size)
			}
			outcomes[fmt.Sprint(m.Truncated, gotGlue > 0)] = true
		}
		if len(outcomes) != 3 {
			t.Errorf("within %d: want replies with glue, without, and truncated; got %v", size, outcomes)
		}
	}
}

func TestExternalNamePassesTCOn(t *testing.T) {
	manifest := headlessManifest("many", 100, "IPv4") + `{"kind": "Service", "metadata": {"name": "alias"},
		"spec": {"type": "ExternalName", "externalName": "many.big.svc.cluster.local"}}`
	s := newTestServer(t, allZones, "manifests "+writeFile(t, "big.json", manifest))

	const question = "alias.default.svc.cluster.local. A"
	if m := s.askWithin(t, question, 0); !m.Truncated {
		t.Errorf("%d of 101 records over UDP, without TC", len(m.Answer))
	}
	if m := s.askWithin(t, question, dns.MaxMsgSize); m.Truncated || len(m.Answer) != 101 {
		t.Errorf("over TCP: %d records, TC %v", len(m.Answer), m.Truncated)
	}
}

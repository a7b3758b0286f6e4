package clusterrecords

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func init() { clog.Discard() }

const (
	allZones = "cluster.local clusterset.local in-addr.arpa ip6.arpa"
	fixture  = "manifests testdata/cluster.yaml"
)

// testServer is the plugin inside a CoreDNS server, with outsideWorld behind it.
type testServer struct {
	*handler
	server *dnsserver.Server
}

// newTestServer sets up a stanza without starting it: manifests are loaded, and an API server is never synced.
func newTestServer(t testing.TB, zones string, options ...string) testServer {
	t.Helper()
	s, err := newStanzaFrom(caddy.NewTestController("dns", fmt.Sprintf("clusterrecords %s {\n%s\n}", zones, strings.Join(options, "\n"))))
	if err != nil {
		t.Fatal(err)
	}
	s.cfg.answers.OwnAddrs, s.hostSearch, s.audience.server.Zone = nil, nil, "."
	return serverFor(t, s)
}

func serverFor(t testing.TB, s *stanza) testServer {
	t.Helper()
	h := &handler{stanza: s, next: test.HandlerFunc(outsideWorld)}
	config := &dnsserver.Config{Zone: ".", Debug: true} // Debug lets a panic reach the test
	config.AddPlugin(func(plugin.Handler) plugin.Handler { return h })
	server, err := dnsserver.NewServer("dns://:53", []*dnsserver.Config{config})
	if err != nil {
		t.Fatal(err)
	}
	return testServer{h, server}
}

// outsideWorld knows example.org and one address. Its replies are told apart by RA.
func outsideWorld(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	m := new(dns.Msg).SetReply(r)
	m.RecursionAvailable = true
	switch q := r.Question[0]; {
	case q.Name == "servfail.test.":
		return dns.RcodeServerFailure, nil
	case q.Name == "example.org." && q.Qtype == dns.TypeA:
		m.Answer = []dns.RR{test.A("example.org. 300 IN A 192.0.2.1")}
	case q.Name == "1.2.0.192.in-addr.arpa.":
		m.Answer = []dns.RR{test.PTR("1.2.0.192.in-addr.arpa. 300 IN PTR example.org.")}
	case q.Name != "example.org.":
		m.Rcode = dns.RcodeNameError
	}
	return dns.RcodeSuccess, w.WriteMsg(m)
}

func (s testServer) exchange(w dns.ResponseWriter, query *dns.Msg) *dns.Msg {
	recorder := dnstest.NewRecorder(w)
	s.server.ServeDNS(context.WithValue(context.Background(), dnsserver.Key{}, s.server), recorder, query)
	return recorder.Msg
}

// ask takes a question such as "web.shop.svc.cluster.local. A".
func (s testServer) ask(question string) *dns.Msg {
	return s.exchange(&test.ResponseWriter{}, newQuery(question))
}

func newQuery(question string) *dns.Msg {
	name, qtype, _ := strings.Cut(question, " ")
	return new(dns.Msg).SetQuestion(name, dns.StringToType[qtype])
}

// outcome puts a reply in zone-file text, answers first and glue marked "+", with "@" for
// ".svc.cluster.local.", the serial as 0, and without the class. A reply with no answer is a word.
func outcome(m *dns.Msg) []string {
	switch denial := len(m.Ns) == 1 && m.Ns[0].Header().Rrtype == dns.TypeSOA && len(m.Answer)+len(m.Extra) == 0; {
	case m.RecursionAvailable:
		return []string{"PASSED ON"}
	case m.Rcode != dns.RcodeSuccess && m.Rcode != dns.RcodeNameError:
		return []string{dns.RcodeToString[m.Rcode]}
	case !m.Authoritative || m.Truncated:
		return []string{"bad flags", m.String()}
	case denial && m.Rcode == dns.RcodeNameError:
		return []string{"NXDOMAIN"}
	case denial:
		return []string{"NODATA"}
	case m.Rcode != dns.RcodeSuccess || len(m.Ns) > 0 && !endsInDenial(m):
		return []string{"malformed", m.String()}
	}
	lines := texts(m.Answer)
	for _, soa := range m.Ns {
		lines = append(lines, "SOA of "+soa.Header().Name)
	}
	for _, glue := range texts(m.Extra) {
		lines = append(lines, "+"+glue)
	}
	return lines
}

// endsInDenial reports whether a reply is CNAMEs, and the SOA with which their target was denied.
func endsInDenial(m *dns.Msg) bool {
	return len(m.Answer) > 0 && m.Answer[len(m.Answer)-1].Header().Rrtype == dns.TypeCNAME && len(m.Ns) == 1 && m.Ns[0].Header().Rrtype == dns.TypeSOA
}

func texts(records []dns.RR) (lines []string) {
	for _, rr := range records {
		if soa, ok := rr.(*dns.SOA); ok {
			soa.Serial = 0
		}
		lines = append(lines, strings.NewReplacer("\tIN\t", " ", "\t", " ", ".svc.cluster.local.", "@").Replace(rr.String()))
	}
	return lines
}

// table maps a question to its outcome, in order.
type table map[string][]string

var (
	nxdomain = []string{"NXDOMAIN"}
	nodata   = []string{"NODATA"}
	servfail = []string{"SERVFAIL"}
	passedOn = []string{"PASSED ON"}
)

func (s testServer) check(t *testing.T, cases table) {
	t.Helper()
	for question, want := range cases {
		expectLines(t, question, outcome(s.ask(strings.ReplaceAll(question, "@", ".svc.cluster.local."))), want)
	}
}

func expectLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s\n got %s\nwant %s", what, strings.Join(got, "\n     "), strings.Join(want, "\n     "))
	}
}

func writeFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// headlessManifest describes the Service NAME.big with count endpoints in each family, in slices of 100.
func headlessManifest(name string, count int, families ...string) string {
	var b strings.Builder
	fmt.Fprintf(&b, `{"kind": "Service", "metadata": {"name": %q, "namespace": "big"}, "spec": {"clusterIP": "None"}}`, name)
	for _, family := range families {
		for first := 0; first < count; first += 100 {
			var endpoints []string
			for i := first; i < min(count, first+100); i++ {
				addr := fmt.Sprintf("10.1.%d.%d", i/250, i%250)
				if family == "IPv6" {
					addr = fmt.Sprintf("fd00::%x", i)
				}
				endpoints = append(endpoints, fmt.Sprintf(`{"hostname": "pod-%04d", "addresses": [%q]}`, i, addr))
			}
			fmt.Fprintf(&b, `{"kind": "EndpointSlice", "metadata": {"name": "%s-%s-%d", "namespace": "big",
				"labels": {"kubernetes.io/service-name": %q}}, "ports": [{"name": "http", "port": 80}], "endpoints": [%s]}`,
				name, family, first, name, strings.Join(endpoints, ","))
		}
	}
	return b.String()
}

//go:build linux

package express

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

var (
	seed   = flag.Uint64("seed", 1, "the seed of the differential test")
	rounds = flag.Int("rounds", 36, "how many times the differential test changes the cluster")
)

// trusted is the client that the plugins below treat otherwise.
const trusted, untrusted = "127.0.0.8", "127.0.0.9"

// neighbours are plugins that each touch some of the questions. NS stands for the namespace's domain.
var neighbours = []string{
	"",
	`log . "logged {remote} {proto} {type} {name} {rcode}" {
		class error
	}
	hosts hosts {
		reload 20ms
		fallthrough
	}
	template ANY ANY svc.cluster.local {
		match ^pay\.
		expr client_ip() == '` + trusted + `'
		rcode NXDOMAIN
		fallthrough
	}`,
	`rewrite name suffix .legacy.test. .NS answer auto
	rewrite continue name suffix .bare.test. .NS
	rewrite continue name old.test www.example.org
	rewrite continue ttl regex ^(queue|www)\. 0-20
	rewrite continue rcode absent.test NXDOMAIN NOERROR
	rewrite type TXT SRV
	acl db.NS api.example.org {
		allow net ` + trusted + `
		block type A SRV
	}`,
	`log api.example.org web.NS "logged {remote} {proto} {type} {name} {rcode}"
	log . "logged {remote} {type} {name}" {
		class denial
	}
	acl {
		filter type AAAA net ` + untrusted + `
	}`,
}

// pair is the same binary with and without express, on one cluster.
type pair struct {
	t             *testing.T
	with, without *coredns.Process
	// shuffles is set while the Corefile has loadbalance.
	shuffles bool
	// slowest is the longest that the two have taken for one question, by which their caches' ages can differ.
	slowest time.Duration
}

// TestNoClientCanTell asks both the same questions, from two clients over UDP and TCP, through changes to the cluster and reloads.
func TestNoClientCanTell(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	w := newWorld(t, random)
	kubeconfig, upstream := "kubeconfig "+e2e.StockUser(t).Kubeconfig, e2e.StartUpstream(t)
	corefile := func(version int) string {
		options := [][]string{{"pods insecure"}, {"endpoint_pod_names", "search_shortcut example.org"}, {"ignore empty_service", "zonal"}}[version%3]
		lines := []string{
			"express", []string{"loadbalance", "", "loadbalance\nbufsize 1232\nmetadata", "minimal"}[version%4],
			strings.ReplaceAll(neighbours[version%4], ".NS", "."+w.ns.FQDN("x")[2:]),
			e2e.ClusterRecords(e2e.UsualZones, append(options, kubeconfig, fmt.Sprint("ttl ", 900+version), "fallthrough in-addr.arpa ip6.arpa")...),
			// A cached failure lasts 1 s, so it could end between one server's question and the other's.
			"seqforward servfail.test " + upstream, e2e.SeqForward(upstream, "cache"),
		}
		// The second block shares the index, and shows when a change has arrived without moving the first one's metrics.
		return e2e.ServerBlock(lines...) + ".:{dns2} {\nbind 127.0.0.1\n" + e2e.ClusterRecords("cluster.local", kubeconfig) + "\n}\n"
	}
	p := &pair{t: t, with: start(t, corefile(0)), without: e2e.Start(t, withoutExpress(corefile(0))), shuffles: true}

	queries, asked := w.queries(120), 0
	for round := range *rounds {
		// So every set of neighbours meets every set of options.
		version := round / 3
		if round%3 == 0 && version > 0 {
			p.with.Reload(corefile(version))
			p.without.Reload(withoutExpress(corefile(version)))
			p.shuffles = version%2 == 0
		}
		w.change(3)
		w.awaitSeenBy(p.with.ClientOf("{dns2}"), p.without.ClientOf("{dns2}"))
		if strings.Contains(corefile(version), "hosts") {
			p.writeHosts(round, pick(random, "www.example.org", "absent.test", w.ns.FQDN("web"), w.ns.FQDN("db")))
		}

		clients := p.connect()
		for range 900 {
			// Each question keeps to one transport, as a client's do, or too few would repeat.
			n := random.IntN(len(queries))
			p.compare(clients[n%2][random.IntN(2)], w.vary(queries[n]))
			asked++
		}
	}

	p.compareLogs()
	p.compareMetrics()
	reused := metric(p.with, reusedMetric)
	t.Logf("%.0f of %d replies were reused", reused, asked)
	if reused < float64(asked)/4 {
		t.Error("that is too few to show anything")
	}
}

// connect returns sockets to both servers: for UDP and TCP, and for each client.
func (p *pair) connect() (conns [2][2][2]*dns.Conn) {
	for transport := range conns {
		for client, from := range []string{trusted, untrusted} {
			for i, server := range []*coredns.Process{p.with, p.without} {
				conns[transport][client][i] = dial(p.t, coredns.Client{Addr: server.Addr, From: from, TCP: transport == 1})
			}
		}
	}
	return conns
}

// writeHosts gives the file the name, and a number of entries by which to tell that it has been read.
func (p *pair) writeHosts(round int, name string) {
	for _, server := range []*coredns.Process{p.with, p.without} {
		server.WriteFile("hosts", "10.7.0.1 "+name+strings.Repeat(" filler.test", round))
		server.AwaitMetric(func(entries float64) bool { return int(entries) == 2*(1+round) }, "coredns_hosts_entries")
	}
}

func (p *pair) compareLogs() {
	linesOf := func(server *coredns.Process) []string {
		return slices.Sorted(slices.Values(regexp.MustCompile(`logged 127.*`).FindAllString(server.Log(), -1)))
	}
	coredns.Eventually(p.t, func() error {
		if got, want := linesOf(p.with), linesOf(p.without); len(want) == 0 || !slices.Equal(got, want) {
			return fmt.Errorf("%d lines are logged, and without express %d", len(got), len(want))
		}
		return nil
	})
}

func (p *pair) compare(conns [2]*dns.Conn, query *dns.Msg) {
	p.t.Helper()
	began, packet := time.Now(), pack(p.t, query)
	gotBytes, wantBytes := exchange(p.t, conns[0], packet), exchange(p.t, conns[1], packet)
	p.slowest = max(p.slowest, time.Since(began))

	got, want := new(dns.Msg), new(dns.Msg)
	if err := got.Unpack(gotBytes); err != nil {
		p.t.Fatalf("%x: %v", gotBytes, err)
	}
	if err := want.Unpack(wantBytes); err != nil {
		p.t.Fatalf("%x: %v", wantBytes, err)
	}
	p.forgiveCacheAge(got, want)
	// A truncated reply starts at a random endpoint, whose names differ in length.
	sameSize := want.Truncated || len(gotBytes) == len(wantBytes)
	if p.describe(got) != p.describe(want) || !sameSize {
		p.t.Fatalf("for\n%s\ngot %d bytes\n%s\nwant %d bytes\n%s", query, len(gotBytes), got, len(wantBytes), want)
	}
}

// forgiveCacheAge lets a cached TTL differ as much as it can between any two servers. Service names are never cached.
func (p *pair) forgiveCacheAge(got, want *dns.Msg) {
	tolerance := 2 + 2*int(p.slowest.Seconds())
	gotRecords, wantRecords := slices.Concat(got.Answer, got.Ns), slices.Concat(want.Answer, want.Ns)
	for i := range min(len(gotRecords), len(wantRecords)) {
		g, w := gotRecords[i].Header(), wantRecords[i].Header()
		if difference := int(g.Ttl) - int(w.Ttl); !dns.IsSubDomain("cluster.local.", w.Name) && max(difference, -difference) <= tolerance {
			g.Ttl = w.Ttl
		}
	}
}

// describe leaves out the serial, and what the chain itself picks at random.
func (p *pair) describe(m *dns.Msg) string {
	text := fmt.Sprintln(m.MsgHdr, m.Question, m.IsEdns0())
	if m.Truncated {
		return text
	}
	for _, section := range [][]dns.RR{m.Answer, m.Ns, m.Extra} {
		var lines, addresses []string
		for _, rr := range section {
			if soa, isSOA := rr.(*dns.SOA); isSOA {
				soa.Serial = 0
			}
			line := rr.String()
			if rrtype := rr.Header().Rrtype; p.shuffles && (rrtype == dns.TypeA || rrtype == dns.TypeAAAA) {
				addresses, line = append(addresses, line), "an address"
			}
			lines = append(lines, line)
		}
		slices.Sort(addresses)
		text += fmt.Sprintln(lines, addresses)
	}
	return text
}

// countedSeries leaves out times, and the sum of the replies' sizes, to which truncated ones add at random.
var countedSeries = regexp.MustCompile(`^coredns_(dns_\w+_total|dns_request_size\w+|dns_\w+_count|dns_response_size_bytes_bucket|(cache|acl|template)_\w+_total|clusterrecords_search\w+)\{`)

func (p *pair) compareMetrics() {
	seriesOf := func(server *coredns.Process) map[string]string {
		values := map[string]string{}
		for line := range strings.Lines(server.Metrics()) {
			if series, value, _ := strings.Cut(line, "} "); countedSeries.MatchString(line) && strings.Contains(series, server.Addr) {
				values[strings.Replace(series, server.Addr, "", 1)] = value
			}
		}
		return values
	}
	// The prometheus plugin counts a question after its reply has gone.
	coredns.Eventually(p.t, func() error {
		got, want := seriesOf(p.with), seriesOf(p.without)
		if len(want) < 20 {
			return fmt.Errorf("there are only %d series", len(want))
		}
		for _, series := range slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(want))) {
			if got[series] != want[series] {
				return fmt.Errorf("%s} is %q, want %q", series, got[series], want[series])
			}
		}
		return nil
	})
}

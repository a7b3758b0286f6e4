package clusterrecords

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

var worlds = flag.Uint64("worlds", 4, "how many clusters the differential test generates, at most 20")

// asStock is the change of one word, backwards. The binary holds the stock plugin unchanged.
func asStock(corefile string) string {
	return strings.ReplaceAll(corefile, "clusterrecords", "kubernetes")
}

// TestSameAnswersAsStock fails on any difference from the stock plugin that the plugin's README
// does not list, and on any listed one that does not come out as described.
func TestSameAnswersAsStock(t *testing.T) {
	user := e2e.API.NewUser(t, kubeapi.MulticlusterRole...)
	upstream := e2e.StartUpstream(t)
	tally := map[string]int{}

	for seed := uint64(1); seed <= *worlds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := generateWorld(t, seed)
			w.mark("first")
			var comparisons []*comparison
			for _, options := range [][]string{
				{},
				{"pods insecure", "fallthrough in-addr.arpa ip6.arpa", "ttl 400", "zonal", "endpoint_pod_names"},
				{"pods verified", "labels dns=yes", "ignore empty_service", "zonal"},
				{"pods verified", "namespace_labels dns in (yes)", "ttl 0"},
				{"noendpoints", "fallthrough", "namespaces " + w.namespaces[0].Name + " " + w.namespaces[2].Name},
			} {
				corefile := e2e.ServerBlock(
					e2e.ClusterRecords("cluster.local clusterset.local in-addr.arpa ip6.arpa", append(options, "multicluster clusterset.local", "kubeconfig "+user.Kubeconfig)...),
					"k8s_external ext.test 203.0.113.0/24 {\nheadless\n}", "transfer {\nto *\n}", "forward . "+upstream)
				comparisons = append(comparisons, &comparison{
					T: t, world: w, options: strings.Join(options, "; "), tally: tally,
					ours: e2e.Start(t, corefile).Client, stock: e2e.Start(t, asStock(corefile)).Client,
				})
			}

			// Every other world is compared after changes that came by watch.
			mark := "first"
			if seed%2 == 0 {
				mark = "second"
				w.churn()
				w.mark(mark)
			}
			for _, c := range comparisons {
				c.awaitMark(mark)
				c.compareQuestions()
			}
			comparisons[0].compareExternal()
			comparisons[0].compareTransfers()
			if seed == 1 {
				compareDumps(t, w, comparisons[0].ours, upstream)
			}
		})
	}

	t.Log(tally)
	for _, kind := range []string{sameRecords, sameDenial, byTypeOrCase, emptyNonTerminal, externalName, failedTarget, hiddenPointer, fqdnSlice, truncation} {
		if tally[kind] == 0 {
			t.Errorf("no question came out as %q", kind)
		}
	}
}

type comparison struct {
	*testing.T
	world       *world
	options     string
	ours, stock coredns.Client
	tally       map[string]int
	failures    int
}

func (c *comparison) awaitMark(name string) {
	ns := c.world.namespaces[0].Name
	for _, server := range []coredns.Client{c.ours, c.stock} {
		server.Await(name+"."+ns+".svc.clusterset.local A", markAddr)
		if !strings.Contains(c.options, "noendpoints") {
			server.Await(name+"."+ns+".svc.cluster.local A", markAddr)
		}
		if strings.Contains(c.options, "verified") {
			server.Await(dashed(markAddr)+"."+ns+".pod.cluster.local A", markAddr)
		}
	}
}

func exchange(server coredns.Client, query *dns.Msg, tcp bool) *dns.Msg {
	server.TCP = tcp
	return server.Exchange(query)
}

func (c *comparison) askStock(name string, qtype uint16) *dns.Msg {
	return c.stock.Exchange(new(dns.Msg).SetQuestion(name, qtype).SetEdns0(dns.DefaultMsgSize, false))
}

func (c *comparison) compareQuestions() {
	names := c.world.allNames()
	// What stock says to an address query, in lower case, is taken as the truth about existence.
	exists, hasRecordsBelow := map[string]bool{}, map[string]bool{}
	for name, defined := range names {
		reply := c.askStock(name, dns.TypeA)
		exists[name] = reply.Authoritative && reply.Rcode == dns.RcodeSuccess || strings.HasPrefix(name, "dns-version.")
		hasPointer := strings.HasSuffix(name, ".arpa.") && slices.ContainsFunc(c.stockTargets(name, dns.TypePTR), func(target string) bool { return !c.isHidden(target) })
		if hasPointer || defined && exists[name] && len(reply.Answer)+len(c.askStock(name, dns.TypeAAAA).Answer) > 0 {
			for _, at := range dns.Split(name)[1:] {
				hasRecordsBelow[name[at:]] = true
			}
		}
	}

	for _, name := range slices.Sorted(maps.Keys(names)) {
		want := c.expectationFor(name, exists[name], hasRecordsBelow[name])
		c.world.eachQuestion(name, want.exists, func(query *dns.Msg, tcp bool) {
			ours, stock := exchange(c.ours, query, tcp), exchange(c.stock, query, tcp)
			kind, ok := c.judge(want, query, ours, stock)
			c.report(kind, ok, ours, stock)
		})
	}
}

func (c *comparison) report(kind string, ok bool, ours, stock *dns.Msg) {
	if ok {
		c.tally[kind]++
		return
	}
	c.Errorf("with %q, not a case of %q:\nours:\n%s\nstock:\n%s", c.options, kind, ours, stock)
	if c.failures++; c.failures == 5 {
		c.FailNow()
	}
}

func (c *comparison) compareExternal() {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(c.world.names)) {
		names = append(names, name+".ext.test.")
	}
	for i := range 4 {
		names = append(names, fmt.Sprint(10*int(c.world.seed)+i, ".113.0.203.in-addr.arpa."))
	}
	for _, name := range append(names, "ext.test.", "absent.ext.test.", "ns1.dns.ext.test.") {
		c.world.eachQuestion(name, c.askStock(name, dns.TypeA).Rcode == dns.RcodeSuccess, func(query *dns.Msg, _ bool) {
			if !strings.Contains(name, fqdnService) {
				ours, stock := exchange(c.ours, query, true), exchange(c.stock, query, true)
				if strings.HasSuffix(name, ".arpa.") && len(c.stockTargets(name, dns.TypePTR)) > 0 {
					stock.Rcode = dns.RcodeSuccess // stock denies such a name for all other types
				}
				c.report("same from k8s_external", summary(ours) == summary(stock), ours, stock)
			}
		})
	}
}

func (c *comparison) compareTransfers() {
	// Stock repeats a record that two slices give, and each copy has the weight of its own slice.
	ofThisWorld := func(records []dns.RR) []string {
		records = slices.DeleteFunc(records, func(rr dns.RR) bool {
			if srv, ok := rr.(*dns.SRV); ok {
				srv.Weight = 0
				if srv.Port == 65535 { // how stock transfers a port that has no number
					return true
				}
			}
			name := rr.Header().Name
			return strings.Contains(name, fqdnService) ||
				!slices.ContainsFunc(c.world.namespaces, func(ns e2e.Namespace) bool { return strings.Contains(name, ns.Name) })
		})
		return slices.Compact(sortedTexts(records))
	}
	for _, zone := range []string{"cluster.local.", "ext.test."} {
		ours, stock := ofThisWorld(c.ours.Transfer(zone)), ofThisWorld(c.stock.Transfer(zone))
		if len(ours) == 0 || !slices.Equal(ours, stock) {
			c.Errorf("the transfers of %s differ:\nours:\n%s\nstock:\n%s", zone, strings.Join(ours, "\n"), strings.Join(stock, "\n"))
		}
	}
}

// compareDumps checks that what kubectl prints gives the same answers as the API server.
func compareDumps(t *testing.T, w *world, live coredns.Client, upstream string) {
	asJSON, asYAML := dumpCluster(t)
	for file, text := range map[string]string{"dump.json": asJSON, "dump.yaml": asYAML} {
		fromFile := coredns.New(t)
		fromFile.WriteFile(file, text)
		fromFile.Start(e2e.Binary, e2e.ServerBlock(e2e.ClusterRecords("cluster.local clusterset.local in-addr.arpa ip6.arpa", "multicluster clusterset.local", "manifests "+file), "forward . "+upstream))
		for name := range w.allNames() {
			query := new(dns.Msg).SetQuestion(name, dns.TypeSRV).SetEdns0(16000, false)
			if strings.HasSuffix(name, ".arpa.") {
				query.Question[0].Qtype = dns.TypePTR
			}
			if got, want := fromFile.Exchange(query), live.Exchange(query); summary(got) != summary(want) {
				t.Fatalf("from %s:\n%s\nfrom the API server:\n%s", file, got, want)
			}
		}
	}
}

// The NS records name the Service that selects this server, which it finds by an address other than loopback.
func TestSameNameServersAsStock(t *testing.T) {
	user := e2e.StockUser(t)
	corefile := ".:{dns} {\n" + e2e.ClusterRecords(e2e.UsualZones, "kubeconfig "+user.Kubeconfig) + "\n}"
	ours, stock := e2e.Start(t, corefile), e2e.Start(t, asStock(corefile))
	compare := func() {
		for _, question := range []string{"cluster.local NS", "in-addr.arpa NS", "ns.dns.cluster.local A", "ns.dns.cluster.local AAAA"} {
			query := coredns.Query(question).SetEdns0(dns.DefaultMsgSize, false)
			if got, want := summary(ours.Exchange(query)), summary(stock.Exchange(query)); got != want {
				t.Errorf("%s:\n got %s\nwant %s", question, got, want)
			}
		}
	}
	compare()

	// A machine with only loopback has no NS records in either, and no address to select.
	for _, rr := range ours.Ask("ns.dns.cluster.local A").Answer {
		if own := rr.(*dns.A).A; own.IsGlobalUnicast() {
			ns := e2e.NewNamespace(t, nil)
			ns.Service("kube-dns", e2e.DualStack)
			defer e2e.API.MustDelete(t, ns.Slice("kube-dns", e2e.Endpoint(own.String())))
			ours.Await("cluster.local NS", ns.FQDN("kube-dns"))
			stock.Await("cluster.local NS", ns.FQDN("kube-dns"))
			compare()
			break
		}
	}
}

package kubectl

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

type replica struct {
	*coredns.Process
	admin string
}

// startReplica serves the sample cluster of "make run".
func startReplica(t *testing.T, outside string) replica {
	t.Helper()
	records := e2e.ClusterRecords(e2e.UsualZones, "manifests "+e2e.Root+"/docs/sample-cluster", "fallthrough in-addr.arpa ip6.arpa")
	p := e2e.Start(t, e2e.ServerBlock("express", coredns.AdminStanza, records, e2e.SeqForward(outside, "cache 300")))
	p.Status() // waits until it listens
	return replica{p, p.AdminAddr()}
}

// scripted is an admin that says what a real one cannot be made to say on cue.
func scripted[T any](t *testing.T, reply func() T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(reply()) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestStatus(t *testing.T) {
	t.Parallel()
	outside := upstream.Start(t, upstream.Answering("192.0.2.1"))
	dns := startReplica(t, outside.Addr)
	dns.Expect("example.org A", "192.0.2.1")
	fleetdns(t, "", "status", "--admin", dns.admin).expect(0, `fleetdns-\S+ +[0-9a-f]{12} +current +off `, outside.Addr+` +up +[\d.]+ ms`, "Nothing is wrong")

	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	closed, metrics := "127.0.0.1:"+coredns.FreePort(t), dns.ClientOf("{metrics}").Addr
	fleetdns(t, "", "status", "--request-timeout=2s", "--admin", strings.Join([]string{dns.admin, closed, silent.Addr().String(), metrics}, ",")).
		expect(1, "^"+dns.admin+" .* current", closed+": .*refused", silent.Addr().String()+": No reply came", metrics+": 404")

	broken := startReplica(t, closed)
	broken.Ask("example.org A")
	coredns.Eventually(t, func() error {
		if got := fleetdns(t, "", "status", "--admin", broken.admin); got.status != 1 || !strings.Contains(got.stdout, " down ") {
			return fmt.Errorf("the dead upstream is not shown:\n%s", got.stdout)
		}
		return nil
	})
}

func TestStatusComparesOnlySteadyData(t *testing.T) {
	t.Parallel()
	with := func(services func() int) string {
		return scripted(t, func() api.Status { return api.Status{Records: []api.Records{{Synced: true, Services: services()}}} })
	}
	var growing atomic.Int32
	seven, eight, busy := with(func() int { return 7 }), with(func() int { return 8 }), with(func() int { return int(growing.Add(1)) })
	fleetdns(t, "", "status", "--admin", seven+","+eight).expect(1, eight+": The replicas disagree on the data. Here it is 8 Services")
	fleetdns(t, "", "status", "--admin", seven+","+busy).expect(0)
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	const text = "a\x1b[2J\r\n\t\u009b\u202e\U000e0001z"
	names := []api.Tally{{Name: text, Questions: 1}}
	for command, admin := range map[string]string{
		"status": scripted(t, func() api.Status {
			return api.Status{Version: text, Problems: []string{text}, FailingClusters: []api.Cluster{{Name: "one", Reason: text}}}
		}),
		"explain x": scripted(t, func() api.Explanation {
			return api.Explanation{Rcode: text, Records: []string{text}, Reasons: []string{text}}
		}),
		"top":     scripted(t, func() api.Top { return api.Top{Names: []api.Row{{Tally: names[0], Names: names, Clients: names}}} }),
		"flush x": scripted(t, func() api.Flushed { return api.Flushed{Notes: []string{text}} }),
	} {
		args := append(strings.Fields(command), "--admin", admin)
		if got := fleetdns(t, "", args...); !strings.Contains(got.stdout, `a\u001b[2J\u000d\u000a\u0009\u009b\u202e\udb40\udc01z`) {
			t.Errorf("%s has lost the text", command)
		}
		again, _ := json.Marshal(decode[any](fleetdns(t, "", append(args, "-o", "json")...)))
		if want, _ := json.Marshal(text); !strings.Contains(string(again), string(want)) {
			t.Errorf("the JSON of %s has lost the text", command)
		}
	}
}

func TestExplain(t *testing.T) {
	t.Parallel()
	outside := e2e.StartUpstream(t)
	first, second, broken := startReplica(t, outside), startReplica(t, outside), startReplica(t, upstream.Start(t, upstream.Failing(dns.RcodeServerFailure)).Addr)
	explain := func(args ...string) result {
		return fleetdns(t, "", append([]string{"explain", "--admin", first.admin + "," + second.admin}, args...)...)
	}
	const both = `^At 127\S+, 127\S+:$`
	explain("Web.shop.svc.cluster.local").expect(0, both, `web.shop.svc.cluster.local. A: A 10.96.0.20 \(`)
	explain("web.default.svc.cluster.local").expect(1, both, "A: NXDOMAIN", `^ +.*\bshop\b`)
	explain("_http._tcp.web.shop.svc.cluster.local", "srv").expect(0, "SRV: SRV 0 50 80 web.shop")
	explain("10.96.0.20").expect(0, "20.0.96.10.in-addr.arpa. PTR: PTR web.shop")
	explain("web").expect(1, "add --from")
	explain("example.org").expect(0, both, outside)
	explain("example.org", "--admin", broken.admin).expect(1, both, "^At "+broken.admin+":\n  example.org. A: SERVFAIL")
}

func TestExplainWalksThePodsSearchPath(t *testing.T) {
	t.Parallel()
	dns, user := startReplica(t, e2e.StartUpstream(t)), onCall(t)
	type lookup struct {
		Search    []string
		Questions []api.Question
	}
	pods := 0
	from := func(spec core.PodSpec, args ...string) result {
		pods++
		pod := fmt.Sprint("asking/pod-", pods)
		startPod(t, pod, core.PodTemplateSpec{Spec: spec}, nil, "10.250.0.1")
		return fleetdns(t, user, append([]string{"explain", "--admin", dns.admin, "--from", pod}, args...)...)
	}
	ndots := func(n string) []core.PodDNSConfigOption { return []core.PodDNSConfigOption{{Name: "ndots", Value: &n}} }
	none := func(n string) core.PodSpec {
		return core.PodSpec{DNSPolicy: core.DNSNone, DNSConfig: &core.PodDNSConfig{
			Nameservers: []string{"10.96.0.10"}, Searches: []string{"cluster.local", "svc.cluster.local."}, Options: ndots(n),
		}}
	}
	for _, test := range []struct {
		spec core.PodSpec
		name string
		want []string
	}{
		{core.PodSpec{}, "web.shop", []string{"web.shop.asking.svc.cluster.local.", "web.shop.svc.cluster.local."}},
		{core.PodSpec{HostNetwork: true, DNSPolicy: core.DNSClusterFirstWithHostNet}, "web.shop", []string{"web.shop.asking.svc.cluster.local.", "web.shop.svc.cluster.local."}},
		{core.PodSpec{}, "example.org.", []string{"example.org."}},
		{core.PodSpec{}, "a.b.c.d.example.org", []string{"a.b.c.d.example.org."}},
		{core.PodSpec{DNSConfig: &core.PodDNSConfig{Options: ndots("1")}}, "web.shop", []string{"web.shop.", "web.shop.asking.svc.cluster.local.", "web.shop.svc.cluster.local."}},
		{none("2"), "example.org", []string{"example.org.cluster.local.", "example.org.svc.cluster.local.", "example.org."}},
	} {
		got := decode[struct{ Replicas []struct{ Result lookup } }](from(test.spec, test.name, "-o", "json").expect(0)).Replicas[0].Result
		var want []api.Question
		for _, name := range test.want {
			want = append(want, api.Question{Name: name, Type: "A", Client: "10.250.0.1"}, api.Question{Name: name, Type: "AAAA", Client: "10.250.0.1"})
		}
		if !slices.Equal(got.Questions, want) {
			t.Errorf("%s costs %v, want %v", test.name, got.Questions, want)
		}
	}
	from(core.PodSpec{DNSConfig: &core.PodDNSConfig{Searches: []string{"svc.cluster.local", "shop.svc.cluster.local"}}}, "web").
		expect(0, "ndots:5, and searches asking.svc.cluster.local. svc.cluster.local. cluster.local. .*shop.svc.cluster.local.$", "A 10.96.0.20")
	from(none("5"), "absent", "SRV").expect(1, "dnsPolicy None and asks 10.96.0.10", "costs 3 questions")
	from(none("5"), "shop").expect(1, "shop.svc.cluster.local. A: NODATA", "musl.* gives up after shop.svc.cluster.local.")
	from(core.PodSpec{HostNetwork: true}, "web.shop").expect(1, "needs dnsPolicy ClusterFirstWithHostNet")
	from(core.PodSpec{DNSPolicy: core.DNSDefault}, "web.shop").expect(1, "dnsPolicy Default")
	from(core.PodSpec{HostAliases: []core.HostAlias{{IP: "192.0.2.9", Hostnames: []string{"example.org"}}}}, "example.org").expect(0, "hostAliases .* 192.0.2.9")
	fleetdns(t, user, "explain", "web", "--from", "asking").expect(2, "not NAMESPACE/POD")
}

func TestTopAddsUpTheReplicas(t *testing.T) {
	t.Parallel()
	outside := e2e.StartUpstream(t)
	first, second := startReplica(t, outside), startReplica(t, outside)
	startPod(t, "busy/junk", core.PodTemplateSpec{}, nil, "127.0.0.7")
	for i, dns := range []replica{first, second} {
		junk := coredns.Client{T: t, Addr: dns.Addr, From: "127.0.0.7"}
		for j := range 6 {
			junk.Ask(fmt.Sprintf("x%d-%d.junk.test A", i, j))
		}
		for range 3 {
			dns.Ask("web.shop.svc.cluster.local A")
		}
		dns.Ask("servfail.test A")
	}
	fleetdns(t, onCall(t), "top", "--admin", first.admin+","+second.admin).expect(0, "^20 questions .* 2 replicas: .* 60% NXDOMAIN, 2 failed",
		`^busy/junk +127.0.0.7 +12 .* \*.junk.test. 100%`, `^NXDOMAIN .*\n\*.junk.test. +12 .* busy/junk 100% +x`, `^web.shop.svc.cluster.local. +6 `, `^FAILED .*\nservfail.test. +2 `)
	fleetdns(t, "", "top", "--admin", first.admin).expect(0, `^- +127.0.0.7 +6 `)
	fleetdns(t, reader(t), "top", "--admin", first.admin).expect(0, `^- +127.0.0.7 +6 `, "only by address: .*forbidden")
}

func TestTopNamesEachKindOfClient(t *testing.T) {
	t.Parallel()
	dual := startPod(t, "clients/dual", core.PodTemplateSpec{}, nil, "10.251.0.5", "fd00:251::5")
	node := &core.Node{ObjectMeta: meta.ObjectMeta{Name: dual.Spec.NodeName}}
	if err := e2e.API.Get(t.Context(), client.ObjectKeyFromObject(node), node); err != nil {
		t.Fatal(err)
	}
	node.Spec.PodCIDRs, node.Spec.PodCIDR = []string{"10.251.0.0/24", "fd00:251::/64"}, "10.251.0.0/24"
	e2e.API.MustUpdate(t, node)
	node.Status.Addresses = []core.NodeAddress{{Type: core.NodeInternalIP, Address: "10.252.0.2"}}
	e2e.API.MustUpdateStatus(t, node)
	startPod(t, "clients/agent", core.PodTemplateSpec{Spec: core.PodSpec{HostNetwork: true}}, nil, "10.252.0.1")
	ended := startPod(t, "clients/a-job", core.PodTemplateSpec{}, nil, "10.251.0.5")
	ended.Status.Phase = core.PodSucceeded
	e2e.API.MustUpdateStatus(t, ended)

	want := map[string]string{
		"10.251.0.5": "clients/dual", "fd00:251::5": "clients/dual", "10.251.0.1": "node clients-dual",
		"10.252.0.2": "node clients-dual", "10.252.0.1": "node clients-agent",
	}
	top := api.Top{Clients: []api.Row{{Tally: api.Tally{Name: "192.0.2.1"}}}}
	for address := range want {
		top.Clients = append(top.Clients, api.Row{Tally: api.Tally{Name: address}})
	}
	got := decode[struct{ Owners map[string]string }](fleetdns(t, onCall(t), "top", "-o", "json", "--admin", scripted(t, func() api.Top { return top })))
	if !maps.Equal(got.Owners, want) {
		t.Errorf("got %v, want %v", got.Owners, want)
	}
}

func TestFlush(t *testing.T) {
	t.Parallel()
	outside := upstream.Start(t, upstream.Answering("192.0.2.1"))
	first, second := startReplica(t, outside.Addr), startReplica(t, outside.Addr)
	expect := func(addresses ...string) {
		t.Helper()
		for _, dns := range []replica{first, first, second, second} {
			for i, name := range []string{"a.example.org", "b.example.org", "example.com"} {
				dns.Expect(name+" A", "192.0.2."+addresses[i])
			}
		}
	}
	expect("1", "1", "1")
	outside.Set(upstream.Answering("192.0.2.2"))
	admins := first.admin + "," + second.admin
	fleetdns(t, "", "flush", "A.example.org", "--admin", admins).expect(0, first.admin+" dropped 1 reply", second.admin+" dropped 1 reply")
	expect("2", "1", "1")
	fleetdns(t, "", "flush", "--zone", "example.org", "--admin", admins+",127.0.0.1:"+coredns.FreePort(t)).expect(1, "dropped 2 replies", "Not reached")
	expect("2", "2", "1")
}

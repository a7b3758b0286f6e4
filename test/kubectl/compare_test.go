package kubectl

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/text/encoding/unicode"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

type comparison struct {
	ClusterDomain string
	Questions     int
	Counts        map[string]int
	Differences   []struct{ Question string }
}

func (c comparison) differing() (questions []string) {
	for _, d := range c.Differences {
		questions = append(questions, d.Question)
	}
	return questions
}

func endpoint(address, hostname string, ready bool) discovery.Endpoint {
	e := discovery.Endpoint{Addresses: []string{address}, Conditions: discovery.EndpointConditions{Ready: &ready}}
	e.TargetRef = &core.ObjectReference{Kind: "Pod", Name: "pod-" + strings.NewReplacer(".", "-", ":", "-").Replace(address) + "x"}
	if hostname != "" {
		e.Hostname = &hostname
	}
	return e
}

var createShop sync.Once

// shop makes the Services that all tests share, since compare reads the whole cluster.
func shop(t *testing.T) {
	createShop.Do(func() {
		service := func(namespace, name string, spec core.ServiceSpec) {
			spec.Ports = []core.ServicePort{{Name: "http", Port: 80}}
			e2e.API.MustCreate(t, &core.Service{ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: name}, Spec: spec})
		}
		slice := func(namespace, name string, family discovery.AddressType, endpoints ...discovery.Endpoint) {
			e2e.API.MustCreate(t, &discovery.EndpointSlice{
				ObjectMeta:  meta.ObjectMeta{Namespace: namespace, GenerateName: name, Labels: map[string]string{discovery.LabelServiceName: name}},
				AddressType: family, Endpoints: endpoints, Ports: []discovery.EndpointPort{{Name: new("http"), Port: new(int32(80))}},
			})
		}
		e2e.API.MustCreate(t, &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: "shop"}},
			&core.Namespace{ObjectMeta: meta.ObjectMeta{Name: "vault", Labels: map[string]string{"hidden": "yes"}}})
		dual := new(core.IPFamilyPolicyRequireDualStack)
		service("shop", "web", core.ServiceSpec{ClusterIPs: []string{"10.96.0.20", "fd00:10:96::20"}, ClusterIP: "10.96.0.20", IPFamilyPolicy: dual})
		slice("shop", "web", "IPv4", endpoint("10.244.0.5", "", true))
		for _, name := range []string{"db", "idle", "large", "legacy"} {
			service("shop", name, core.ServiceSpec{ClusterIP: "None", IPFamilyPolicy: dual})
		}
		slice("shop", "db", "IPv4", endpoint("10.244.1.10", "db-0", true), endpoint("10.244.1.11", "db-1", false), endpoint("10.244.0.5", "", true))
		slice("shop", "db", "IPv6", endpoint("fd00:244::10", "db-0", true), endpoint("fd00:245::", "", true))
		slice("shop", "idle", "IPv4", endpoint("10.244.2.1", "", false))
		slice("shop", "orphan", "IPv4", endpoint("10.244.3.1", "", true), endpoint("10.244.1.10", "", true))
		slice("shop", "legacy", "FQDN", endpoint("www.example.org", "", true))
		// Its SRV records do not fit in a reply.
		var large []discovery.Endpoint
		for i := range 600 {
			large = append(large, endpoint(fmt.Sprintf("10.245.%d.%d", i/200, i%200+1), fmt.Sprintf("%s-%d", strings.Repeat("x", 58), i), true))
		}
		slice("shop", "large", "IPv4", large...)
		service("shop", strings.Repeat("y", 63), core.ServiceSpec{})
		for name, target := range map[string]string{"payments": "pay.example.org", "gone": "gone.test", "failing": "servfail.test", "address": "192.0.2.7"} {
			service("shop", name, core.ServiceSpec{Type: core.ServiceTypeExternalName, ExternalName: target})
		}
		service("vault", "keys", core.ServiceSpec{ClusterIP: "10.96.0.30"})
		slice("vault", "keys", "IPv4", endpoint("10.244.4.1", "", true))
	})
}

// server starts the cluster's DNS with kubernetes or clusterrecords. The options end with any further stanzas.
func server(t *testing.T, plugin, domain, outside string, options ...string) *coredns.Process {
	t.Helper()
	shop(t)
	stanza := fmt.Sprintf("%s %s in-addr.arpa ip6.arpa {\nkubeconfig %s\nfallthrough in-addr.arpa ip6.arpa\n%s\n}",
		plugin, domain, e2e.StockUser(t).Kubeconfig, strings.Join(options, "\n"))
	forward := map[string]string{"kubernetes": "forward . " + outside, "clusterrecords": e2e.SeqForward(outside)}[plugin]
	p := e2e.Start(t, e2e.ServerBlock(stanza, forward))
	p.Await("kubernetes.default.svc."+domain+". A", "10.96.0.1")
	coredns.Eventually(t, func() error {
		if !p.Ready() {
			return fmt.Errorf("%s is not ready", plugin)
		}
		return nil
	})
	return p
}

func reader(t *testing.T) string {
	return e2e.API.NewUser(t, kubeapi.Permit("", []string{"list"}, "services"), kubeapi.Permit(discovery.GroupName, []string{"list"}, "endpointslices")).Kubeconfig
}

func namesFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "names")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// host serves one name from a hosts stanza.
func host(t *testing.T, address string) *coredns.Process {
	return e2e.Start(t, e2e.ServerBlock("hosts /dev/null {\n"+address+" intranet.test\n}"))
}

func TestCompareOnlyCountsDocumentedDifferences(t *testing.T) {
	t.Parallel()
	outside, user := e2e.StartUpstream(t), reader(t)
	const domain, hide = "corp.internal", "namespace_labels hidden notin (yes)"
	stock := server(t, "kubernetes", domain, outside, hide, "pods insecure", "ttl 30")
	ours := server(t, "clusterrecords", domain, outside, hide, "pods insecure")
	names := namesFile(t, "shop.svc.corp.internal TXT\n_tcp.web.shop.svc.corp.internal SRV\npayments.shop.svc.corp.internal SRV\ncorp.internal SOA\nservfail.test\n")
	for _, sides := range [][2]string{{stock.Addr, ours.Addr}, {ours.Addr, stock.Addr}} {
		args := []string{"compare", "--old", sides[0], "--new", sides[1], "--names", names, "--settle=0"}
		fleetdns(t, user, args...).expect(0, "only the TTL", "both sides fail", "a large reply", "NXDOMAIN or NODATA", "an ExternalName",
			"a PTR to a name", "of the type FQDN", "Neither side has .*keys.vault.svc.corp.internal", "Real differences: 0")
	}
}

func TestCompareListsRealDifferences(t *testing.T) {
	t.Parallel()
	outside, user := e2e.StartUpstream(t), reader(t)
	stock := server(t, "kubernetes", "cluster.local", outside, "pods insecure")
	wrong := func(qtype, name, reply string) string {
		return fmt.Sprintf("pods insecure\n}\ntemplate IN %s %s {\nmatch ^%[2]s\n%s\nfallthrough", qtype, name, reply)
	}
	const suffix, absent = ".shop.svc.cluster.local.", "rcode NXDOMAIN"
	for name, test := range map[string]struct {
		options string
		want    []string
	}{
		"no pod names":      {"", []string{"10-244-0-5.shop.pod.cluster.local. A", "fd00-244--10.shop.pod.cluster.local. AAAA"}},
		"hidden namespace":  {"pods insecure\nnamespaces default shop", []string{"keys.vault.svc.cluster.local. A", "30.0.96.10.in-addr.arpa. PTR"}},
		"endpoints renamed": {"pods insecure\nendpoint_pod_names", []string{"10-244-0-5.web" + suffix + " A", "pod-10-244-0-5x.web" + suffix + " A", "fd00-245--0.db" + suffix + " AAAA"}},
		"second family":     {wrong("AAAA", "web"+suffix, "rcode NOERROR"), []string{"web" + suffix + " AAAA"}},
		"denial of a host":  {wrong("AAAA", "large"+suffix, absent), []string{"large" + suffix + " AAAA"}},
		"not ready":         {wrong("A", "db-1.db"+suffix, `answer "{{ .Name }} A 10.244.1.11"`), []string{"db-1.db" + suffix + " A"}},
		"port":              {wrong("SRV", "_http._tcp.web"+suffix, absent), []string{"_http._tcp.web" + suffix + " SRV"}},
		"alias":             {wrong("A", "payments"+suffix, "rcode SERVFAIL"), []string{"payments" + suffix + " A"}},
		"no upstream":       {wrong("ANY", "fleetdns-absent.example.org.", "rcode SERVFAIL"), []string{"fleetdns-absent.example.org. A"}},
	} {
		t.Run(name, func(t *testing.T) {
			ours := server(t, "clusterrecords", "cluster.local", outside, test.options)
			got := decode[comparison](fleetdns(t, user, "compare", "--old", stock.Addr, "--new", ours.Addr, "--settle=0", "--rate=50000", "-o", "json").expect(1)).differing()
			for _, want := range test.want {
				if !slices.Contains(got, want) {
					t.Errorf("%s is not among %q", want, got)
				}
			}
			if len(test.want) == 1 && len(got) != 1 {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestCompareNeverPassesASideThatAnswersNothing(t *testing.T) {
	t.Parallel()
	outside, user := e2e.StartUpstream(t), reader(t)
	good, other := server(t, "clusterrecords", "cluster.local", outside), server(t, "kubernetes", "cluster.local", outside)
	failing := func(rcode int) string { return upstream.Start(t, upstream.Failing(rcode)).Addr }
	compare := func(before, after string, flags ...string) result {
		return fleetdns(t, user, append([]string{"compare", "--old", before, "--new", after, "--settle=0"}, flags...)...)
	}
	compare(good.Addr, failing(dns.RcodeServerFailure)).expect(1, `^db.shop.svc.cluster.local. A +A 10.244.0.5, A 10.244.1.10 +SERVFAIL`, "-o json has all")
	compare(failing(dns.RcodeNameError), good.Addr).expect(1)
	compare(failing(dns.RcodeRefused), failing(dns.RcodeRefused)).expect(2, "no name got an address")
	compare(other.Addr, good.Addr, "--cluster-domain=wrong.test").expect(1)
	compare(good.Addr, strings.Replace(good.Addr, "127.0.0.1", "localhost", 1), "--cluster-domain=wrong.test").expect(2, "no name got an address")
	compare(good.Addr, "127.0.0.1:"+coredns.FreePort(t)).expect(2, "does not answer .*refused")
	compare(good.Addr, upstream.Start(t, upstream.Silent).Addr, "--request-timeout=2s").expect(2, "does not answer .*timeout")
	fleetdns(t, e2e.API.NewUser(t, kubeapi.Permit("", []string{"list"}, "services")).Kubeconfig,
		"compare", "--old", good.Addr, "--new", other.Addr).expect(2, "endpointslices.* is forbidden")
}

func TestCompareAsksAgain(t *testing.T) {
	t.Parallel()
	steady, names := upstream.Start(t, upstream.Answering("192.0.2.1")), namesFile(t, "intranet.test A")
	compareWith := func(address func(asked int32) string) result {
		var asked atomic.Int32
		other := upstream.Start(t, func(query *dns.Msg) *dns.Msg { return upstream.Answering(address(asked.Add(1)))(query) })
		return fleetdns(t, "", "compare", "--old", steady.Addr, "--new", other.Addr, "--names", names, "--settle=1s")
	}
	compareWith(func(asked int32) string { return map[bool]string{false: "192.0.2.9", true: "192.0.2.1"}[asked > 2] }).expect(0, "Asking again", "1 +equal")
	compareWith(func(asked int32) string { return fmt.Sprint("192.0.2.", asked+1) }).expect(0, "keep changing")
	compareWith(func(int32) string { return "192.0.2.9" }).expect(1, `intranet.test. A +A 192.0.2.1 +A 192.0.2.9`)
}

func TestCompareEndsEarlyWhenMuchDiffers(t *testing.T) {
	t.Parallel()
	var names strings.Builder
	for i := range 20_500 {
		fmt.Fprintf(&names, "host-%d.test A\n", i)
	}
	server := func(address string) string { return upstream.Start(t, upstream.Answering(address)).Addr }
	args := []string{"compare", "--old", server("192.0.2.1"), "--names", namesFile(t, names.String()), "--settle=0", "--rate=1000000", "--new"}
	fleetdns(t, "", append(args, server("192.0.2.1"))...).expect(0, "with 500 to go", "20500 +equal")
	fleetdns(t, "", append(args, server("192.0.2.2"))...).expect(1, "500 questions were left out")
}

func TestComparePacesItselfAndReconnects(t *testing.T) {
	t.Parallel()
	// This closes each connection after 128 questions, as older releases of CoreDNS do.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	newer := upstream.Start(t, upstream.Answering("192.0.2.1"))
	older := &dns.Server{Listener: listener, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		_ = w.WriteMsg(upstream.Answering("192.0.2.1")(query))
	})}
	go func() { _ = older.ActivateAndServe() }()
	defer listener.Close()
	var names strings.Builder
	for i := range 2064 {
		fmt.Fprintf(&names, "host-%d.test A\n", i)
	}
	start := time.Now()
	fleetdns(t, "", "compare", "--old", listener.Addr().String(), "--new", newer.Addr, "--names", namesFile(t, names.String()), "--rate=2000").expect(0, "2064 +equal")
	if took := time.Since(start); took < time.Second {
		t.Errorf("it took only %v", took)
	}
}

func TestCompareReadsNamesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	old, moved := host(t, "192.0.2.1"), host(t, "192.0.2.2")
	compare := func(text string) result {
		return fleetdns(t, "", "compare", "--old", old.Addr, "--new", moved.Addr, "--settle=0", "--names", namesFile(t, text))
	}
	const clean = "intranet.test A\n192.0.2.1\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{clean, wide, "\ufeffIntranet.Test.\u00a0a # ours\r\n\r\n\t192.0.2.1 ", "intranet.test A\r192.0.2.1\rintranet.test A"} {
		compare(text).expect(1, " 2 questions", "Real differences: 2")
	}
	compare("a.test\nhttps://b.test/").expect(2, `names:2: "https://b.test/" is not`)
	compare("a.test b.test").expect(2, `names:1: "b.test" is not a type`)
	compare("a..test").expect(2, `names:1: "a..test" is not`)
	compare("\x1b[2J").expect(2, `names:1: `)
	compare("").expect(2, "no name got an address")
}

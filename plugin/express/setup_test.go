package express

import (
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

func TestSetup(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{".:53", "express", ""},
		{"tls://.:853 .:53", "express", ""},
		{".:53", "express fast", `Testfile:1 - unexpected "fast"; express takes no arguments and no options`},
		{".:53", "express {\nworkers 4\n}", `Testfile:1 - unexpected "{"`},
		{".:53", "express\nexpress", "Testfile:2 - this plugin can only be used once"},
		{"tls://.:853", "express", "has only other transports"},
	} {
		controller := caddy.NewTestController("dns", c.text)
		controller.ServerBlockKeys = strings.Fields(c.key)
		if err := setup(controller); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q in %s: got %v, want %q", c.text, c.key, err, c.want)
		}
	}
}

func TestWorkersFitTheMemoryLimit(t *testing.T) {
	for limit, want := range map[int64]int{8 << 20: 256, 136 << 20: 1450, math.MaxInt64: 6144} {
		if got := maxWorkersFor(limit, 0); got != want {
			t.Errorf("%d workers in %d bytes, want %d", got, limit, want)
		}
	}
}

func TestWorkersRunOutBeforeStockForwardDoes(t *testing.T) {
	for limit, want := range map[string]int{"1000": 800, "1003": 802, "100000": 6144, "50": 6144, "0": 6144} {
		ports := inspectPorts(parseBlocks(t, ".:53 {\nexpress\n}\nstub.test:53 {\nforward . x {\nmax_concurrent "+limit+"\n}\n}"))
		if got := maxWorkersFor(math.MaxInt64, ports[53].forwardLimit); got != want {
			t.Errorf("%d workers beside max_concurrent %s, want %d", got, limit, want)
		}
	}
}

func parseBlocks(t *testing.T, text string) []lifecycle.Block {
	t.Helper()
	parsed, err := caddyfile.Parse("Corefile", strings.NewReader(text), nil)
	if err != nil {
		t.Fatal(err)
	}
	return lifecycle.BlocksOf(parsed, "Corefile")
}

func TestWhatIsNotReused(t *testing.T) {
	const view = "view inside {\nexpr true\n}\n"
	for _, c := range []struct{ lines, otherBlocks, want string }{
		{lines: "errors\nhealth {\nlameduck 5s\n}\nready\nprometheus\nclusterrecords {\nnovel\n}\nseqforward . x {\ncache\n}\nloop\nreload\nloadbalance"},
		{lines: "log", want: "Replies are not reused, because log (Corefile:3) must see each question"},
		{lines: "log . {\nclass error\n}", want: "Replies of the class error are not reused, because log (Corefile:3)"},
		{lines: "log a.test b.test {combined}", want: "Replies for a.test. and b.test. are not reused"},
		{lines: "acl {\nallow\n}"},
		{lines: "acl {\nallow net 10.0.0.0/8\nblock\n}", want: "Replies are not reused, because acl (Corefile:3)"},
		{lines: "acl a.test {\nblock type TXT MX net 10.0.0.1\n}", want: "Replies of the type TXT and MX for a.test. are not reused"},
		{lines: "template IN A a.test {\nmatch ^x\nfallthrough\n}", want: "Replies of the type A for a.test. that match are not reused"},
		{lines: "hosts", want: "Replies for the names in its file are not reused, because hosts"},
		{lines: "rewrite name a b\nrewrite continue ttl a 5\nrewrite stop {\nname regex (.*).a {1}.b\nanswer auto\n}\nrewrite type A TXT\nrewrite rcode a 2 3"},
		{lines: "rewrite edns0 subnet set 24 56", want: "Replies are not reused, because rewrite (Corefile:3)"},
		{lines: "rewrite name regex (.*) {1}.{a/b} metadata", want: "Replies are not reused, because rewrite (Corefile:3)"},
		{lines: "autopath a.test @kubernetes", want: "Replies for a.test. are not reused, because autopath"},
		{lines: "dnstap", want: "dnstap (Corefile:3)"},
		{lines: "homemade", want: "homemade (Corefile:3) is not known to be safe"},
		{lines: "errors {\nnovel\n}", want: `Replies are not reused, because errors (Corefile:3) has the option "novel"`},
		{lines: "k8s_external example.org {\nfallthrough\n}", want: "Replies for example.org. are not reused, because k8s_external"},
		{lines: "loadbalance round_robin"},
		{lines: "loadbalance weighted file", want: "loadbalance (Corefile:3) does more than shuffle"},
		{lines: "loadbalance {\nprefer 10.0.0.0/8\n}", want: "does more than shuffle"},
		{lines: "cache 30", want: "because cache (Corefile:3)"},
		{lines: "forward a.test x", want: "Replies for a.test. that clusterrecords does not give are not reused, because forward"},
		{lines: "seqforward . x", want: "because seqforward (Corefile:3) lacks the option cache"},
		{lines: view, want: "Replies are not reused, because view (Corefile:3)"},
		{otherBlocks: "stub.test {\nlog\n}"},
		{otherBlocks: "dns://stub.test:053 {\n" + view + "}", want: "Replies for stub.test. are not reused, because view (Corefile:6)"},
		{otherBlocks: ".:54 {\n" + view + "}\ntls://.:53 {\n" + view + "}"},
	} {
		blocks := parseBlocks(t, ".:53 {\nexpress\n"+c.lines+"\n}\n"+c.otherBlocks)
		got := policyOf(blocks[0], inspectPorts(blocks)).exceptions
		if len(got) != min(len(c.want), 1) || len(got) > 0 && !strings.Contains(got[0].String(), c.want) {
			t.Errorf("%q beside %q: got %q, want %q", c.lines, c.otherBlocks, got, c.want)
		}
	}
}

func TestTheManualNamesEachKnownDirective(t *testing.T) {
	page, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range slices.Sorted(maps.Keys(directives)) {
		if !strings.Contains(string(page), "*"+name+"*") {
			t.Errorf("README.md lacks %s", name)
		}
	}
}

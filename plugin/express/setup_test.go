package express

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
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
		found := surveyText(t, ".:53 {\nexpress\n}\nstub.test:53 {\nforward . x {\nmax_concurrent "+limit+"\n}\n}")
		if got := maxWorkersFor(math.MaxInt64, found.ports[53].forwardLimit); got != want {
			t.Errorf("%d workers beside max_concurrent %s, want %d", got, limit, want)
		}
	}
}

func surveyText(t *testing.T, text string) *survey {
	t.Helper()
	parsed, err := caddyfile.Parse("Corefile", strings.NewReader(text), nil)
	if err != nil {
		t.Fatal(err)
	}
	var blocks []lifecycle.Block
	for _, block := range parsed {
		directives := map[string]lifecycle.Directive{}
		for name, tokens := range block.Tokens {
			directives[name] = lifecycle.Directive{Place: corefile.Place{File: "Corefile", Line: tokens[0].Line}, Tokens: tokens}
		}
		blocks = append(blocks, lifecycle.Block{Keys: block.Keys, Directives: directives})
	}
	return newSurvey(blocks)
}

func TestWhatRulesReuseOut(t *testing.T) {
	const view = "view inside {\nexpr true\n}\n"
	for _, c := range []struct{ lines, otherBlocks, all string }{
		{lines: "errors\nhealth\nready\nprometheus\nclusterrecords\nseqforward . x\ncache 30 {\ndisable success cluster.local\n}\nloop\nreload\nloadbalance"},
		{lines: "log", all: "log (Corefile:3) must see each question"},
		{lines: "acl", all: "acl (Corefile:3)"},
		{lines: "autopath", all: "autopath (Corefile:3)"},
		{lines: "dnstap", all: "dnstap (Corefile:3)"},
		{lines: view, all: "view (Corefile:3)"},
		{lines: "homemade", all: "homemade (Corefile:3) is not known to be safe"},
		{lines: "k8s_external example.org"},
		{lines: "k8s_external in-addr.arpa {\nfallthrough\n}", all: "k8s_external (Corefile:3) can take over a name"},
		{lines: "loadbalance round_robin"},
		{lines: "loadbalance weighted file", all: "loadbalance (Corefile:3) does more than shuffle"},
		{lines: "loadbalance {\nprefer 10.0.0.0/8\n}", all: "does more than shuffle"},
		{otherBlocks: "stub.test {\nlog\n}"},
		{otherBlocks: "dns://stub.test:053 {\n" + view + "}", all: "view (Corefile:6)"},
		{otherBlocks: "stub.test {\n" + view + "}", all: "view (Corefile:6)"},
		{otherBlocks: ".:54 {\n" + view + "}\ntls://.:53 {\n" + view + "}"},
	} {
		found := surveyText(t, ".:53 {\nexpress\n"+c.lines+"\n}\n"+c.otherBlocks).about(0)
		if (found.noReuse == "") != (c.all == "") || !strings.Contains(found.noReuse, c.all) {
			t.Errorf("%q beside %q: got %q, want %q", c.lines, c.otherBlocks, found.noReuse, c.all)
		}
	}
}

func TestTheManualListsTheSafeDirectives(t *testing.T) {
	page, err := os.ReadFile("README.md")
	if err != nil {
		t.Fatal(err)
	}
	others := slices.DeleteFunc(slices.Sorted(slices.Values(safeDirectives)), func(name string) bool { return name == pluginName })
	if row := "| *" + strings.Join(others, "*, *") + "* | Replies are reused. |"; !strings.Contains(string(page), row) {
		t.Errorf("README.md lacks the row\n%s", row)
	}
}

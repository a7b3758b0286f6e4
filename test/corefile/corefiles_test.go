package corefile

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// sampleCorefiles are the project's own, and those of FLEETDNS_TESTDATA.
func sampleCorefiles(t *testing.T) []string {
	t.Helper()
	return append([]string{"testdata/legacy.Corefile", "testdata/sequential.Corefile"}, e2e.SharedData(t, "corefiles/*.Corefile")...)
}

var (
	obsoleteOption = regexp.MustCompile(`(?m)^\s*(upstream|resyncperiod)\b`)
	// stockLine is a stanza of a server block that -convert should have replaced.
	stockLine = regexp.MustCompile(`(?m)^    (kubernetes|forward|cache)\b`)
)

// TestCorefilesThereAndBack takes each Corefile the way of an operator: on stock, on our binary, converted, and reverted.
func TestCorefilesThereAndBack(t *testing.T) {
	t.Parallel()
	ns, user, upstream := e2e.NewNamespace(t, nil), e2e.StockUser(t), e2e.StartUpstream(t)
	web := ns.Service("web")
	// The rewriting comes after the tools, which so get each file as its users have it.
	moved := func(corefile string) string {
		return regexp.MustCompile(`(?m)^\s*kubernetes\b.*\{$`).ReplaceAllString(
			e2e.OnLoopback(corefile, user.Kubeconfig, upstream), "$0\nstartup_timeout 1m\nkubeconfig "+user.Kubeconfig)
	}
	answers := func(t *testing.T, binary, corefile string) (summaries []string) {
		t.Helper()
		dns := coredns.New(t).Start(binary, moved(corefile))
		dns.Await(ns.FQDN("web")+" A", web.Spec.ClusterIP)
		dns.Expect(web.Spec.ClusterIP+" PTR", ns.FQDN("web"))
		dns.Expect("example.org A", e2e.OutsideAddr)
		dns.Expect(e2e.OutsideAddr+" PTR", "example.org.")
		for _, question := range []string{
			ns.FQDN("web") + " SRV", ns.FQDN("web") + " AAAA", ns.FQDN("absent") + " A", "10-1-2-3." + ns.Name + ".pod.cluster.local A",
			"www.example.org A", "absent.test A", "servfail.test A", "a.b.c.d.internal.cloudapp.net A",
		} {
			reply := dns.Ask(question)
			summary := fmt.Sprint(question, ": ", coredns.Short(reply), " AA ", reply.Authoritative)
			for _, rr := range reply.Answer {
				summary += fmt.Sprint(" TTL ", rr.Header().Ttl)
			}
			summaries = append(summaries, summary)
		}
		return summaries
	}

	for _, path := range sampleCorefiles(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			original := e2e.ReadFile(t, path)
			converted := e2e.MustRun(t, "-convert", original).Stdout
			if stockLine.MatchString(converted) || !strings.Contains(converted, "express") || strings.Count(converted, "admin\n") != 1 || strings.Contains(converted, "lameduck 20s") != strings.Contains(original, "health") {
				t.Errorf("the wrong plugins are in place:\n%s", converted)
			}
			if again := e2e.MustRun(t, "-convert", converted).Stdout; again != converted {
				t.Errorf("a second -convert gives\n%s", again)
			}
			e2e.MustRun(t, "-validate", converted)
			reverted := e2e.MustRun(t, "-revert", converted).Stdout

			want := answers(t, e2e.StockBinary(t), reverted)
			same := func(what, corefile string) {
				if got := answers(t, e2e.Binary, corefile); !slices.Equal(got, want) {
					t.Errorf("%s:\n got %q\nwant %q, as on stock", what, got, want)
				}
			}
			same("converted", converted)

			if !obsoleteOption.MatchString(original) {
				expectWayBack(t, original, reverted)
				e2e.MustRun(t, "-validate", original)
				same("unchanged", original)
				return
			}
			for _, binary := range []string{e2e.StockBinary(t), e2e.Binary} {
				dns := coredns.New(t)
				if dns.Launch(binary, moved(original)); dns.AwaitExit() != 1 || !strings.Contains(dns.Log(), "unknown property 'upstream'") {
					t.Errorf("%s does not refuse the original", binary)
				}
			}
			e2e.RunTool(t, t.TempDir(), original, "-validate", "-conf", "stdin").Expect(t, 1, "unknown property 'upstream'")
			same("with one word changed", strings.Replace(original, "kubernetes", "clusterrecords", 1))
		})
	}
}

// rewrittenLine is one that the way there and back may change or move.
var rewrittenLine = regexp.MustCompile(`(?m)^\s*((cache|disable|denial|success|lameduck|health|hosts|ttl|policy random)\b.*|\})\r?\n`)

func expectWayBack(t *testing.T, original, reverted string) {
	t.Helper()
	if rewrittenLine.ReplaceAllString(reverted, "") != rewrittenLine.ReplaceAllString(original, "") || strings.Count(reverted, "cache") != strings.Count(original, "cache") {
		t.Errorf("the way back leads to\n%s", reverted)
	}
}

// An example with clusterrecords must serve web.shop, from the API server or from the sample cluster.
func TestExamplesInTheDocs(t *testing.T) {
	t.Parallel()
	const webAddr = "10.96.0.20"
	shop := e2e.ExistingNamespace(t, e2e.API, "shop")
	e2e.API.MustCreate(t, &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: shop.Name, Labels: map[string]string{"dns": "public"}}})
	shop.Service("web", func(s *core.Service) { s.Spec.ClusterIP = webAddr })
	user := e2e.API.NewUser(t, kubeapi.MulticlusterRole...)
	upstream := e2e.StartUpstream(t)

	for _, doc := range []string{"README.md", "plugin/clusterrecords/README.md", "plugin/seqforward/README.md", "plugin/express/README.md", "plugin/admin/README.md"} {
		examples := e2e.CorefileExample.FindAllStringSubmatch(e2e.ReadFile(t, filepath.Join(e2e.Root, doc)), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", doc)
		}
		for i, example := range examples {
			t.Run(fmt.Sprint(doc, " ", i+1), func(t *testing.T) {
				dns := e2e.Start(t, e2e.OnLoopback(example[1], user.Kubeconfig, upstream))
				if strings.Contains(example[1], "clusterrecords") {
					dns.Await(shop.FQDN("web")+" A", webAddr)
				}
				if strings.Contains(example[1], "forward") {
					dns.Expect("example.org A", e2e.OutsideAddr)
				}
			})
		}
	}
}

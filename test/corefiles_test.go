package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// onLoopback rewrites a Corefile so that it listens on free loopback ports, forwards only to
// upstream, and takes its cluster from kubeconfig unless it has manifests. All else stays.
func onLoopback(corefile, kubeconfig, upstream string) string {
	replace := func(pattern, with string) {
		corefile = regexp.MustCompile("(?m)"+pattern).ReplaceAllString(corefile, with)
	}

	replace(`^\s*(bind|endpoint|tls|kubeconfig) .*$`, "")
	replace(`^([^\s#:]+)(:\d+)? \{$`, "$1:{dns} {\nbind 127.0.0.1")
	replace(`^\s*(health|ready)\b[^{\n]*`, "$1 127.0.0.1:{$1} ")
	replace(`^\s*prometheus\b.*`, "prometheus 127.0.0.1:{metrics}")
	replace(`^(\s*(?:seq)?forward\s+\S+)[^{\n]*`, "$1 "+upstream+" ")
	replace(`manifests docs/`, "manifests "+projectRoot+"/docs/")
	if !strings.Contains(corefile, "manifests ") {
		replace(`^(\s*clusterrecords\b[^{\n]*)$`, "$1 {\n}")
		replace(`^\s*clusterrecords\b.*\{$`, "$0\nstartup_timeout 1m\nkubeconfig "+kubeconfig)
	}
	return corefile
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// sampleCorefiles are the project's own, and those of FLEETDNS_TESTDATA.
func sampleCorefiles(t *testing.T) []string {
	t.Helper()
	return append([]string{"testdata/legacy.Corefile", "testdata/sequential.Corefile"}, testdata(t, "corefiles/*.Corefile")...)
}

// testdata returns the files of FLEETDNS_TESTDATA that match, which are none only if that is not set.
func testdata(t *testing.T, pattern string) []string {
	t.Helper()
	dir := os.Getenv("FLEETDNS_TESTDATA")
	if dir == "" {
		return nil
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(projectRoot, dir)
	}
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) == 0 {
		t.Fatalf("FLEETDNS_TESTDATA names %s, which has no %s", dir, pattern)
	}
	return paths
}

var obsoleteOption = regexp.MustCompile(`(?m)^\s*(upstream|resyncperiod)\b`)

// TestCorefilesThereAndBack takes each Corefile the way of an operator: on stock, on our binary, converted, and reverted.
func TestCorefilesThereAndBack(t *testing.T) {
	t.Parallel()
	ns, user, upstream := newNamespace(t, nil), stockUser(t), startUpstream(t)
	web := ns.service("web")
	// The rewriting comes after the tools, which so get each file as its users have it.
	moved := func(corefile string) string {
		return regexp.MustCompile(`(?m)^\s*kubernetes\b.*\{$`).ReplaceAllString(
			onLoopback(corefile, user.Kubeconfig, upstream), "$0\nstartup_timeout 1m\nkubeconfig "+user.Kubeconfig)
	}
	answers := func(t *testing.T, binary, corefile string) (summaries []string) {
		t.Helper()
		dns := coredns.New(t).Start(binary, moved(corefile))
		dns.Await(ns.fqdn("web")+" A", web.Spec.ClusterIP)
		dns.Expect(web.Spec.ClusterIP+" PTR", ns.fqdn("web"))
		dns.Expect("example.org A", outsideAddr)
		dns.Expect(outsideAddr+" PTR", "example.org.")
		for _, question := range []string{
			ns.fqdn("web") + " SRV", ns.fqdn("web") + " AAAA", ns.fqdn("absent") + " A", "10-1-2-3." + ns.name + ".pod.cluster.local A",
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
			original := readFile(t, path)
			converted := mustRun(t, "-convert", original).stdout
			if !strings.Contains(converted, "clusterrecords") || strings.Contains(converted, "seqforward") != strings.Contains(original, "policy sequential") {
				t.Errorf("the wrong plugins are in place:\n%s", converted)
			}
			if again := mustRun(t, "-convert", converted).stdout; again != converted {
				t.Errorf("a second -convert gives\n%s", again)
			}
			mustRun(t, "-validate", converted)
			reverted := mustRun(t, "-revert", converted).stdout

			want := answers(t, stockBinary(t), reverted)
			same := func(what, corefile string) {
				if got := answers(t, binary, corefile); !slices.Equal(got, want) {
					t.Errorf("%s:\n got %q\nwant %q, as on stock", what, got, want)
				}
			}
			same("converted", converted)

			if !obsoleteOption.MatchString(original) {
				// So the answers of stock were those for the original too.
				if reverted != original {
					t.Errorf("the way back leads to\n%s", reverted)
				}
				mustRun(t, "-validate", original)
				same("unchanged", original)
				return
			}
			for _, binary := range []string{stockBinary(t), binary} {
				dns := coredns.New(t)
				if dns.Launch(binary, moved(original)); dns.AwaitExit() != 1 || !strings.Contains(dns.Log(), "unknown property 'upstream'") {
					t.Errorf("%s does not refuse the original", binary)
				}
			}
			runTool(t, t.TempDir(), original, "-validate", "-conf", "stdin").expect(t, 1, "unknown property 'upstream'")
			same("with one word changed", strings.Replace(original, "kubernetes", "clusterrecords", 1))
		})
	}
}

var corefileExample = regexp.MustCompile("(?s)```corefile\n(.*?)```")

// An example with clusterrecords must serve web.shop, from the API server or from the sample cluster.
func TestExamplesInTheDocs(t *testing.T) {
	t.Parallel()
	const webAddr = "10.96.0.20"
	shop := namespace{t, "shop", cluster}
	cluster.MustCreate(t, &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: shop.name, Labels: map[string]string{"dns": "public"}}})
	shop.service("web", func(s *core.Service) { s.Spec.ClusterIP = webAddr })
	user := cluster.NewUser(t, kubeapi.MulticlusterRole...)
	upstream := startUpstream(t)

	for _, doc := range []string{"README.md", "plugin/clusterrecords/README.md", "plugin/seqforward/README.md"} {
		examples := corefileExample.FindAllStringSubmatch(readFile(t, filepath.Join(projectRoot, doc)), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", doc)
		}
		for i, example := range examples {
			t.Run(fmt.Sprint(doc, " ", i+1), func(t *testing.T) {
				dns := start(t, onLoopback(example[1], user.Kubeconfig, upstream))
				if strings.Contains(example[1], "clusterrecords") {
					dns.Await(shop.fqdn("web")+" A", webAddr)
				}
				if strings.Contains(example[1], "forward") {
					dns.Expect("example.org A", outsideAddr)
				}
			})
		}
	}
}

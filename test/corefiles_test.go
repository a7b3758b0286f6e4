package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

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

func TestCorefilesRunAfterTheChangeOfOneWord(t *testing.T) {
	t.Parallel()
	paths := []string{"testdata/legacy.Corefile"}
	if dir := os.Getenv("FLEETDNS_TESTDATA"); dir != "" {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(projectRoot, dir)
		}
		more, _ := filepath.Glob(filepath.Join(dir, "corefiles", "*.Corefile"))
		if len(more) == 0 {
			t.Fatalf("FLEETDNS_TESTDATA names %s, which has no corefiles/*.Corefile", dir)
		}
		paths = append(paths, more...)
	}

	ns, user, upstream := newNamespace(t, nil), stockUser(t), startUpstream(t)
	web := ns.service("web")
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			corefile := strings.Replace(readFile(t, path), "kubernetes", "clusterrecords", 1)
			dns := start(t, onLoopback(corefile, user.Kubeconfig, upstream))
			dns.Await(ns.fqdn("web")+" A", web.Spec.ClusterIP)
			dns.Expect(web.Spec.ClusterIP+" PTR", ns.fqdn("web"))
			dns.Expect("example.org A", outsideAddr)
			dns.Expect(outsideAddr+" PTR", "example.org.")
			for _, obsolete := range []string{"upstream", "resyncperiod"} {
				if strings.Contains(corefile, obsolete) {
					dns.AwaitLog(obsolete+" is obsolete", 1)
				}
			}
		})
	}
}

var corefileExample = regexp.MustCompile("(?s)```corefile\n(.*?)```")

// An example with clusterrecords must serve web.shop, from the API server or from the sample cluster.
func TestExamplesInTheDocs(t *testing.T) {
	t.Parallel()
	const webAddr = "10.96.0.20"
	shop := namespace{t, "shop"}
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

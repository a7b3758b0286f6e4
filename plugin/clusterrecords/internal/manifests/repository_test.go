package manifests

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// expectLines checks that there is one line for each of want, and that each is in one.
func expectLines(t *testing.T, got string, want ...string) {
	t.Helper()
	if count := len(strings.FieldsFunc(got, func(r rune) bool { return r == '\n' })); count != len(want) {
		t.Errorf("want %d lines, got %d:\n%s", len(want), count, got)
	}
	for _, part := range want {
		if !strings.Contains(got, part) {
			t.Errorf("want %q in:\n%s", part, got)
		}
	}
}

func TestOtherFilesOfARepositoryAreSkipped(t *testing.T) {
	for name, text := range map[string]string{
		"values.yaml":                "replicas: 2\nservice: {kind: Service}\nitems: [a]\nmetadata: {}\n",
		"Chart.yaml":                 "apiVersion: v2\nname: shop\n",
		"templates/web/service.yaml": "{{- if .Values.web }}\napiVersion: v1\nkind: Service\n{{- end }}\n",
		"compose.yml":                "services:\n  web: {image: web}\n",
		"playbook.yml":               "- hosts: all\n  tasks: []\n",
		"stack.yaml":                 "Resources: {Name: !Ref Bucket}\n",
		"patch.json":                 `[{"op": "remove", "path": "/spec"}]`,
		"package.json":               `{"name": "shop"}`,
		"tsconfig.json":              "{\n  // the compiler's dialect\n  \"strict\": true\n  /* too */ \"a\": 1\n}",
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, "m/a.yaml", service("a", "10.0.0.1"), "m/Chart.yaml", "# none", "m/"+name, text)
			messages := logged(t)
			s := open(t, "m")
			s.expect(t, "a=10.0.0.1", 0)
			expectLines(t, messages(), "Skipping m/"+name+":")

			write(t, "m/"+name, service("b", "10.0.0.2"))
			s.expect(t, "a=10.0.0.1 b=10.0.0.2", 0)
			write(t, "m/"+name, text)
			s.expect(t, "a=10.0.0.1 b=10.0.0.2", 1)

			if _, err := New(index.New(), []string{"m/" + name}, slim.Selectors{}); err == nil {
				t.Error("a file that the Corefile names was skipped")
			}
		})
	}
}

func TestBrokenManifestsAreNotSkipped(t *testing.T) {
	for _, text := range []string{
		"apiVersion: v1\nitems:\n- apiVersion: v1\n",
		`{"apiVersion": "v1", "items": [`,
		"apiVersion: v1\nKind: Service\nmetadata: {name: web}\n",
		webYAML + "\ttype: ClusterIP\n",
		service("a", "${ADDRESS}"),
	} {
		inFolder(t, "m/templates/a.yaml", text)
		if _, err := New(index.New(), []string{"m"}, slim.Selectors{}); err == nil {
			t.Errorf("no error for %s", text)
		}
	}
}

func TestLongListsOfWarningsEndWithACount(t *testing.T) {
	inFolder(t, "m/a.yaml", strings.Repeat(service("a", "10.0.0.1")+"---\n", 14))
	for i := range 12 {
		write(t, fmt.Sprintf("m/values-%d.yaml", i), "a: 1")
	}
	messages := logged(t)
	open(t, "m")
	got := messages()
	if strings.Count(got, "\n") != 21 || !strings.Contains(got, "and 2 more files") || !strings.Contains(got, "and 3 more objects") {
		t.Errorf("got %s", got)
	}
}

func TestWhatIsNotServedIsSaidOnce(t *testing.T) {
	inFolder(t, "m/a.yaml", repeated(12, "kind: Service\nmetadata: {name: s%02d}\n---\n")+service("db", "None"))
	messages := logged(t)
	s := open(t, "m")
	expectLines(t, messages(),
		"12 Service(s) without spec.clusterIP: default/s00, default/s01, default/s02, default/s03, default/s04, "+
			"default/s05, default/s06, default/s07, default/s08, default/s09, and 2 more. Only a cluster allocates one: set it",
		"1 headless Service(s) without an EndpointSlice: default/db. Only a cluster selects pods: add a slice")

	write(t, "m/b.yaml", "kind: EndpointSlice\nmetadata: {name: db, labels: {kubernetes.io/service-name: db}}\nendpoints: [addresses: [10.1.0.1]]")
	s.expect(t, "db=1-endpoints "+strings.TrimSpace(repeated(12, "s%02d= ")), 0)
	expectLines(t, messages())

	must(t, os.Remove("m/b.yaml"))
	s.expect(t, "db=0-endpoints "+strings.TrimSpace(repeated(12, "s%02d= ")), 0)
	expectLines(t, messages(), "1 headless Service(s)")
}

// TestFieldManifests serves each file from public repositories that FLEETDNS_TESTDATA has, and then their folder.
func TestFieldManifests(t *testing.T) {
	data := os.Getenv("FLEETDNS_TESTDATA")
	if data == "" {
		t.Skip("FLEETDNS_TESTDATA is not set")
	}
	if !filepath.IsAbs(data) {
		data = filepath.Join("../../../..", data) // it counts from the project's top folder
	}
	t.Chdir(filepath.Join(data, "field/manifests"))
	files := map[string]struct {
		served   string
		warnings []string
	}{
		"aks-cluster-info-dump/default/deployments.json": {},
		"aks-cluster-info-dump/default/pods.json":        {},
		"aks-cluster-info-dump/default/services.json":    {served: "kubernetes=10.0.0.1"},
		"aks-cluster-info-dump/kube-system/services.json": {served: "dashboard-metrics-scraper=10.0.248.72 " +
			"healthmodel-replicaset-service=10.0.219.73 kube-dns=10.0.0.10 kubernetes-dashboard=10.0.93.247 metrics-server=10.0.53.31"},
		"bookinfo.yaml":          {"details= productpage= ratings= reviews=", []string{"4 Service(s) without spec.clusterIP"}},
		"headless-lab/pods.yaml": {},
		"headless-lab/services.yaml": {
			"external-svc=www.microsoft.com. headless-svc=0-endpoints normal-svc=",
			[]string{"without spec.clusterIP: default/normal-svc.", "without an EndpointSlice: default/headless-svc."},
		},
		"kubectl-get-svc.yaml": {served: "backend=10.111.19.62 food-frontend=10.111.27.151 kubernetes=10.96.0.1 mongo=10.103.48.12"},
		"online-boutique.yaml": {
			"adservice= cartservice= checkoutservice= currencyservice= emailservice= frontend= frontend-external= " +
				"paymentservice= productcatalogservice= recommendationservice= redis-cart= shippingservice=",
			[]string{"12 Service(s) without spec.clusterIP"},
		},
	}
	messages := logged(t)
	must(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if _, known := files[path]; err == nil && !entry.IsDir() && !known {
			t.Errorf("%s has no expected values", path)
		}
		return err
	}))
	for path, want := range files {
		open(t, path).expect(t, want.served, 0)
		expectLines(t, messages(), want.warnings...)
	}

	if count := open(t, ".").index.Snapshot().Count(index.Services); count != 28 {
		t.Errorf("the folder has %d Services, want 28", count)
	}
	expectLines(t, messages(), "default/kubernetes replaces the one at", "17 Service(s) without", "1 headless Service(s)")
}

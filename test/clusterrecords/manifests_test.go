package clusterrecords

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestManifestEditsAreFollowed(t *testing.T) {
	t.Parallel()
	const web, broken = "web.default.svc.cluster.local A", "coredns_clusterrecords_broken_manifests"
	service := func(addr string) string { return "kind: Service\nmetadata: {name: web}\nspec:\n  clusterIP: " + addr }

	dns := coredns.New(t)
	dns.WriteFile("data/cluster/web.yaml", service("10.96.0.1"))
	dns.Start(e2e.Binary, e2e.ServerBlock("root data", e2e.ClusterRecords(e2e.UsualZones, "manifests cluster"), "cache 600"))
	dns.Expect(web, "10.96.0.1")

	dns.WriteFile("data/cluster/web.yaml", service("10.96.0"))
	dns.AwaitLog(`data/cluster/web.yaml:1: Service default/web: spec.clusterIP "10.96.0" is not an IP address`, 1)
	dns.AwaitMetric(e2e.Positive, broken)
	dns.Expect(web, "10.96.0.1")

	dns.WriteFile("data/cluster/web.yaml", service("10.96.0.2"))
	dns.Await(web, "10.96.0.2")
	dns.AwaitMetric(e2e.Zero, broken)
}

// TestLongYAMLListFitsKubeadmsLimit counts on the server's refusing a file that does not fit Go's memory limit.
func TestLongYAMLListFitsKubeadmsLimit(t *testing.T) {
	t.Parallel()
	const item = `- apiVersion: v1
  kind: Service
  metadata:
    name: s%d
  spec:
    clusterIP: 10.96.%d.%d
    ports:
    - name: http
      port: 80
`
	list := []byte("apiVersion: v1\nitems:\n")
	for i := 0; len(list) < 8600<<10; i++ {
		list = fmt.Appendf(list, item, i, i/256, i%256)
	}
	dns := coredns.New(t)
	dns.Env = append(dns.Env, "GOMEMLIMIT=136MiB") // what the binary sets in a container of 170Mi
	dns.WriteFile("cluster/all.yaml", string(list)+"kind: List\n")
	dns.Start(e2e.Binary, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "manifests cluster")))
	dns.Expect("s50000.default.svc.cluster.local A", "10.96.195.80")

	dns.WriteFile("cluster/wide.yaml", "kind: Service\nkeys: {"+strings.Repeat("a,", 2<<20)+"}")
	dns.AwaitLog("cluster/wide.yaml: there is not enough memory to read this file within Go's limit of 136 MiB", 1)
	dns.Expect("s1.default.svc.cluster.local A", "10.96.0.1")
}

func TestManyFilesFitKubeadmsLimit(t *testing.T) {
	t.Parallel()
	const objects = `{"kind": "Service", "metadata": {"name": "s%[1]d"}, "spec": {"clusterIP": "10.96.%[2]d.%[3]d", "ports": [{"name": "http", "port": 80}]}}
{"kind": "EndpointSlice", "metadata": {"name": "s%[1]d-x7k2p", "labels": {"kubernetes.io/service-name": "s%[1]d"}}, "ports": [{"name": "http", "port": 80}],
"endpoints": [{"addresses": ["10.1.%[2]d.%[3]d"], "hostname": "a"}, {"addresses": ["10.2.%[2]d.%[3]d"], "hostname": "b"}, {"addresses": ["10.3.%[2]d.%[3]d"]}]}`
	dns := coredns.New(t)
	dns.Env = append(dns.Env, "GOMEMLIMIT=136MiB")
	for file := range 100 {
		var text []byte
		for i := file * 500; i < (file+1)*500; i++ {
			text = fmt.Appendf(text, objects, i, i/256, i%256)
		}
		dns.WriteFile(fmt.Sprint("cluster/", file, ".json"), string(text))
	}
	dns.Start(e2e.Binary, e2e.ServerBlock(e2e.ClusterRecords(e2e.UsualZones, "manifests cluster")))
	dns.Expect("b.s49999.default.svc.cluster.local A", "10.2.195.79")

	dns.WriteFile("cluster/0.json", `{"kind": "Service", "metadata": {"name": "s0"}, "spec": {"clusterIP": "10.97.0.1"}}`)
	dns.Await("s0.default.svc.cluster.local A", "10.97.0.1")
}

// dumpCluster returns all objects as "kubectl get ... -A" prints them: one List, as JSON and as YAML.
func dumpCluster(t *testing.T) (asJSON, asYAML string) {
	t.Helper()
	var items []any
	for _, kind := range []schema.GroupVersionKind{
		{Version: "v1", Kind: "NamespaceList"}, {Version: "v1", Kind: "ServiceList"}, {Version: "v1", Kind: "PodList"},
		{Group: "discovery.k8s.io", Version: "v1", Kind: "EndpointSliceList"},
		{Group: "multicluster.x-k8s.io", Version: "v1alpha1", Kind: "ServiceImportList"},
	} {
		list := new(unstructured.UnstructuredList)
		list.SetGroupVersionKind(kind)
		if err := e2e.API.List(t.Context(), list); err != nil {
			t.Fatal(err)
		}
		for _, item := range list.Items {
			items = append(items, item.Object)
		}
	}
	text, err := json.MarshalIndent(map[string]any{"apiVersion": "v1", "kind": "List", "items": items}, "", "    ")
	if err != nil {
		t.Fatal(err)
	}
	converted, err := yaml.JSONToYAML(text)
	if err != nil {
		t.Fatal(err)
	}
	return string(text), string(converted)
}

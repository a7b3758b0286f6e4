//go:build cluster

package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
	"github.com/fleetdns/fleetdns/test/internal/deploy"
)

// distribution is stock CoreDNS in the shape of a file in testdata/distributions, with the Helm page's steps for it.
type distribution struct {
	helmSteps
	t                 *testing.T
	shape, stockImage string
}

func shapeFile(name string) string {
	return filepath.Join(node.Project, "test/cluster/testdata/distributions", name)
}

// onDistribution puts a shape in the place of kubeadm's DNS until the test ends, and follows the Helm page's first step.
func onDistribution(t *testing.T, shape, old string) distribution {
	t.Helper()
	onStock(t)
	d := distribution{startHelmPage(t, old), t, shape, deployedImage(t)}
	const removePods = "kubectl -n kube-system delete pods -l 'k8s-app in (kube-dns,coredns)' --now"
	t.Cleanup(func() {
		shell(t, "helm uninstall fleetdns distribution -n kube-system --ignore-not-found && "+removePods)
		node.Run(t, "kubeadm", "init", "phase", "addon", "coredns", "--config", node.Path("kubeadm.yaml"))
		// The test's context has ended, so kubectl has to do the waiting.
		node.Kubectl(t, "-n kube-system rollout status deployment/coredns")
	})
	shell(t, "kubectl -n kube-system delete deployment/coredns configmap/coredns service/kube-dns && "+removePods)
	d.apply("")
	awaitCleanLookups(t)
	shell(t, d.makeFolder)
	// A second pod would only make each rollout longer.
	addValues(t, "replicaCount: 1")
	return d
}

// apply does what the distribution does at a start or an upgrade: it undoes edits.
func (d distribution) apply(values string) {
	d.t.Helper()
	must(d.t, os.WriteFile(checkout("overrides.yaml"), []byte(values), 0o644))
	shell(d.t, fmt.Sprintf("helm upgrade --install distribution %q -n kube-system --wait %s -f %q -f overrides.yaml --set image=%s,autoscaler.image=%s",
		shapeFile("chart"), strings.Join(deploy.ApplyOnClient(d.t, filepath.Join(node.Project, ".cache")), " "),
		shapeFile(d.shape+".yaml"), d.stockImage, cluster.PauseImage))
}

// run follows some steps, of which no client may notice any. Then only the pods whose names start with serving may be left.
func (d distribution) run(what, serving string, steps ...string) {
	d.t.Helper()
	unnoticed(d.t, what, func() {
		for _, step := range steps {
			shell(d.t, step)
		}
		awaitDNSPods(d.t)
	})
	if pods := dnsPods(d.t); len(pods) != 1 || !strings.HasPrefix(pods[0].Name, serving+"-") {
		d.t.Fatalf("after %s, want one pod of %s:\n%s", what, serving, node.Kubectl(d.t, "-n kube-system get pods"))
	}
}

func (d distribution) goIn(first ...string) {
	d.t.Helper()
	d.run("going in", "fleetdns", append(first, d.compare, d.join, d.stopOld)...)
}

func (d distribution) leave(old string) {
	d.t.Helper()
	d.run("going back", old, d.goBack)
	expectNothingLeft(d.t)
}

func TestDistributionK3s(t *testing.T) {
	d := onDistribution(t, "k3s", "")
	node.Run(t, "mkdir", "-p", "/var/lib/rancher/k3s/server/manifests")
	d.goIn(distributionsPage.blocks(t, "k3s", 2)...)
	awaitAddrs(t, "server.test", "192.0.2.21")
	awaitAddrs(t, "alias.test", "192.0.2.21")
	awaitAddrs(t, "git.corp.test", "192.0.2.22")

	// A node joins. The annotation has the kubelet look at the pod's volumes now, and not within a minute.
	shell(t, `kubectl -n kube-system patch configmap coredns -p '{"data": {"NodeHosts": "192.0.2.24 agent.test"}}' &&
		kubectl -n kube-system annotate pods -l fleetdns.io/dns look=now`)
	awaitAddrs(t, "agent.test", "192.0.2.24")
	d.leave("coredns")
}

func TestDistributionRKE2(t *testing.T) {
	const name = "rke2-coredns-rke2-coredns"
	d := onDistribution(t, "rke2", name)
	node.Kubectl(t, "apply -f %s", shapeFile("rke2-crd.yaml"))
	t.Cleanup(func() { node.Kubectl(t, "delete -f %s", shapeFile("rke2-crd.yaml")) })
	blocks := distributionsPage.blocks(t, "RKE2", 3)

	d.run("going in", "fleetdns", blocks[0], d.compare, "OLD="+name+"\n"+blocks[1], d.stopOld, d.join, blocks[2])
	d.apply(node.Kubectl(t, "-n kube-system get helmchartconfig rke2-coredns -o jsonpath={.spec.valuesContent}"))
	d.run("RKE2's upgrade of its chart", "fleetdns")
	d.leave(name)
}

// TestDistributionCoreDNSChart has a Service that the chart does not find by itself, and that knows the pods' ports by name.
func TestDistributionCoreDNSChart(t *testing.T) {
	d := onDistribution(t, "coredns-helm", "")
	unnoticed(t, "going in without the Service's name", func() {
		shell(t, d.compare)
		shell(t, d.join)
		expectRefusal(t, d.stopOld, "is in no Service's EndpointSlices")
		addValues(t, "dns: {joinService: coredns}")
		expectRefusal(t, d.join, "uninstall the release")
	})
	d.goIn("helm uninstall fleetdns -n kube-system")
	d.leave("coredns")
}

func TestDistributionTalos(t *testing.T) {
	d := onDistribution(t, "talos", "")
	d.goIn(distributionsPage.blocks(t, "Talos", 1)...)
	unnoticed(t, "upgrade-k8s", func() { d.apply("") })
	if pods := dnsPods(t); len(pods) != 2 {
		t.Fatalf("there are %d DNS pods, so the old one has not come back", len(pods))
	}
	d.run("stopping the old pod again", "fleetdns", d.stopOld)
	d.leave("coredns")
}

// TestDistributionEKS also has a node-local cache, which costs less than a test of its own.
func TestDistributionEKS(t *testing.T) {
	d := onDistribution(t, "eks", "")
	d.create("kube-system", "node-local.yaml")
	node.Kubectl(t, "-n kube-system wait pod/node-local-dns --for=condition=Ready --timeout=%s", cluster.Patience)
	cache := node.Kubectl(t, "-n kube-system get pod node-local-dns -o jsonpath={.status.podIP}")
	// Each name is new to the cache, so it has to ask.
	ask := func(n int) error {
		return checkAddr(cache, fmt.Sprintf("10-0-0-%d.default.pod.cluster.local", n), fmt.Sprintf("10.0.0.%d", n))
	}

	cluster.Await(t, "kube-proxy to take up the cache's Service", func() error { return ask(1) })
	d.goIn(distributionsPage.blocks(t, "EKS", 1)...)
	must(t, ask(2))
	// This is refused for a pod that the cluster's budget selects too.
	node.Kubectl(t, "drain %s --pod-selector=fleetdns.io/dns --delete-emptydir-data --dry-run=server --timeout=20s", dnsPods(t)[0].Spec.NodeName)
	d.leave("coredns")
	must(t, ask(3))
}

// create applies a file of testdata/distributions until the test ends.
func (d distribution) create(namespace, file string) {
	d.t.Helper()
	manifests := strings.NewReplacer("IMAGE", d.stockImage, "PAUSE", cluster.PauseImage).Replace(readFile(d.t, shapeFile(file)))
	must(d.t, os.WriteFile(checkout(file), []byte(manifests), 0o644))
	d.t.Cleanup(func() { node.Kubectl(d.t, "-n %s delete --now -f %s", namespace, checkout(file)) })
	node.Kubectl(d.t, "-n %s create -f %s", namespace, checkout(file))
}

func TestDistributionAKS(t *testing.T) {
	d := onDistribution(t, "aks", "")
	addValues(t, `extraStanzas: "hosts /dev/null {\n192.0.2.23 ours.test\nfallthrough\n}"`)
	unnoticed(t, "going in", func() {
		distributionsPage.follow(t, "AKS")
		shell(t, d.compare)
		expectRefusal(t, d.stopOld, "not ready in the EndpointSlices of the Service kube-dns")
	})

	namespace, address := node.NewNamespace(t), node.Kubectl(t, "-n kube-system get service fleetdns -o jsonpath={.spec.clusterIP}")
	choice := strings.NewReplacer("ADDRESS", address, "NAMESPACE", namespace, "\n", "\n  ").Replace(distributionsPage.fenced(t, "AKS", "yaml")[0])
	node.Apply(t, namespace, fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: client}\nspec:\n  containers: [{name: client, image: %s, command: [prober, /tmp/log]}]\n  %s",
		node.Kubectl(t, "get pod prober -o jsonpath={.spec.containers[0].image}"), choice))
	node.Kubectl(t, "-n %s wait pod/client --for=condition=Ready --timeout=%s", namespace, cluster.Patience)
	for name, want := range map[string]string{"ours.test": "192.0.2.23", "git.corp.test": "192.0.2.22", "fleetdns.kube-system": address, "blocked.example.org": ""} {
		if got := node.Kubectl(t, "-n %s exec client -- %s %s", namespace, cluster.Glibc, name); got != want {
			t.Errorf("the pod that chose fleetdns got %q for %s, want %q", got, name, want)
		}
	}
	// Other pods are still AKS's.
	awaitAddrs(t, "ours.test")

	d.run("going back", "coredns", "helm uninstall fleetdns -n kube-system && kubectl -n kube-system delete pods -l fleetdns.io/dns --now")
	expectNothingLeft(t)
}

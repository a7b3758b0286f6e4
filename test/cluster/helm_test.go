//go:build cluster

package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
	"github.com/fleetdns/fleetdns/test/internal/deploy"
)

// helmSteps are the blocks of the Helm page.
type helmSteps struct{ makeFolder, compare, join, stopOld, goBack string }

// startHelmPage gives a test helm, no folder of an earlier test, and the page's blocks for an old DNS of that name, if it is not coredns.
func startHelmPage(t *testing.T, old string) helmSteps {
	t.Helper()
	must(t, os.RemoveAll(checkout("site-helm")))
	node.AddProgram(t, deploy.Helm(t, filepath.Join(node.Project, ".cache")))
	in, set := helmPage.blocks(t, "Going in", 4), "OLD="+old+"\n"
	return helmSteps{set + in[0], in[1], in[2], set + in[3], set + helmPage.blocks(t, "Going back", 1)[0]}
}

func addValues(t *testing.T, values string) {
	t.Helper()
	edit(t, "site-helm/values.yaml", `\z`, values+"\n")
}

// expectRefusal runs a script that must fail, and name the cause.
func expectRefusal(t *testing.T, script, cause string) {
	t.Helper()
	if output, err := tryShell(t, script); err == nil || !strings.Contains(output, cause) {
		t.Fatalf("%s\nwant a refusal with %q, got %v:\n%s", script, cause, err, output)
	}
}

// awaitKubelet waits until the kubelet runs a new pod.
func awaitKubelet(t *testing.T) {
	t.Helper()
	namespace := node.NewNamespace(t)
	node.Kubectl(t, "-n %s run pause --image=%s", namespace, cluster.PauseImage)
	node.Kubectl(t, "-n %s wait pod/pause --for=condition=Ready --timeout=%s", namespace, cluster.Patience)
}

// awaitCleanLookups waits until the prober has got over a step that it was allowed to notice.
func awaitCleanLookups(t *testing.T) {
	t.Helper()
	cluster.Await(t, "a second without trouble", func() error {
		lookups := node.During(t, func() { time.Sleep(time.Second) })
		// A client that has begun no lookup is still waiting for an earlier one.
		idle := func(client string) bool { return len(lookups.By(client)) == 0 }
		if bad := slices.Concat(lookups.Failed(), lookups.Stalled()); len(bad) > 0 || idle(cluster.Glibc) || idle(cluster.Musl) || idle(cluster.Socket) {
			return fmt.Errorf("a client is stalled, or these went wrong:\n%s", bad)
		}
		return nil
	})
}

func TestChart(t *testing.T) {
	onStock(t)
	steps := startHelmPage(t, "")

	unnoticed(t, "comparing pods that give other answers", func() {
		shell(t, steps.makeFolder)
		edit(t, "site-helm/Corefile", "(?m)^    loop$", "    loop\n    template IN A example.org {\n        rcode NXDOMAIN\n    }")
		expectRefusal(t, strings.Replace(steps.compare, " compare ", " compare --settle=0 ", 1), "NXDOMAIN")
		edit(t, "site-helm/Corefile", `(?s)    template .*?\}\n`, "")
	})
	unnoticed(t, "going in", func() {
		shell(t, steps.compare)
		expectRefusal(t, steps.stopOld, "is in no Service's EndpointSlices")
		shell(t, steps.join)
		shell(t, steps.stopOld)
		expectRefusal(t, steps.compare, "would leave the Service kube-dns with no pod")
		awaitDNSPods(t)
	})
	expectServing(t, converted)
	expectRecords(t)

	unnoticed(t, "changing the Corefile", func() {
		addValues(t, `extraStanzas: "hosts /dev/null {\n192.0.2.23 extra.test\nfallthrough\n}"`)
		shell(t, steps.join)
		awaitDNSPods(t)
	})
	awaitAddrs(t, "extra.test", "192.0.2.23")

	old := dnsPods(t)[0]
	unnoticed(t, "a broken Corefile", func() {
		edit(t, "site-helm/Corefile", "clusterrecords", "clusterecords")
		shell(t, "helm upgrade fleetdns build/deploy/chart -n kube-system -f site-helm/values.yaml --set-file corefile=site-helm/Corefile")
		awaitCrashes(t, "clusterecords")
	})
	// The kubelet has a copy of the old ConfigMap, which that of another node would not have.
	// Its restart makes the pods unready for a moment.
	node.RestartKubelet(t)
	awaitKubelet(t)
	awaitCleanLookups(t)
	node.Kubectl(t, "-n kube-system wait pdb/fleetdns --for=jsonpath={.status.disruptionsAllowed}=1 --timeout=2m")
	unnoticed(t, "an eviction in the stalled rollout, and the rollback", func() {
		shell(t, fmt.Sprintf(`echo '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "%s"}}' |
			kubectl create --raw /api/v1/namespaces/kube-system/pods/%[1]s/eviction -f -`, old.Name))
		node.Kubectl(t, "-n kube-system wait pod/%s --for=delete --timeout=2m", old.Name)
		node.Kubectl(t, "-n kube-system wait replicaset/%s --for=jsonpath={.status.readyReplicas}=2 --timeout=2m", old.OwnerReferences[0].Name)

		helmPage.follow(t, "If a rollout stalls")
		awaitDNSPods(t)
	})
	expectServing(t, converted)

	unnoticed(t, "going back", func() {
		shell(t, steps.goBack)
		awaitDNSPods(t)
	})
	expectServing(t, stock)
	expectNothingLeft(t)
}

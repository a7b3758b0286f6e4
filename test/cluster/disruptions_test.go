//go:build cluster

package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

// TestDisruptionsWithStock gives the figures to compare with. Its planned steps may lose lookups.
func TestDisruptionsWithStock(t *testing.T) {
	// Going back to stock would leave our rollout settings in the Deployment.
	onNewCluster(t, newerKubernetes)
	node.AddWorkers(t)
	disruptReplicas(t, measured)
}

func TestDisruptionsWithTwoReplicas(t *testing.T) {
	onFleetDNS(t)
	node.AddWorkers(t)
	disruptReplicas(t, unnoticed)
	if pods := dnsPods(t); pods[0].Spec.NodeName == pods[1].Spec.NodeName {
		t.Errorf("the rollout has left both replicas on %s", pods[0].Spec.NodeName)
	}
}

// disruptReplicas does each harm to the Deployment coredns. planned runs the steps that give a pod notice.
func disruptReplicas(t *testing.T, planned func(t *testing.T, step string, do func())) {
	t.Helper()
	const workload = "deployment/coredns"
	// Both replicas began on the first node, so this also moves one to a worker.
	planned(t, "deleting a pod", func() { deleteDNSPod(t, workload) })
	if _, lookups := cutOffWorker(t); len(lookups.Stalled()) == 0 {
		t.Error("no lookup stalled, so the node was not cut off")
	}
	measured(t, "killing a pod", func() { killDNSPod(t) })
	planned(t, "draining a node", func() { drainWorker(t, workload) })
	planned(t, "rolling out", func() { rollOut(t, workload) })
	unnoticed(t, "afterwards", func() { time.Sleep(2 * time.Second) })
}

func deleteDNSPod(t *testing.T, workload string) {
	t.Helper()
	node.Kubectl(t, "-n kube-system delete pod %s", dnsPods(t)[0].Name)
	awaitRollout(t, workload)
}

func killDNSPod(t *testing.T) {
	t.Helper()
	worker, pod := podOnWorker(t)
	killContainer(t, worker, pod)
	awaitReadyAfterRestart(t, pod)
}

func drainWorker(t *testing.T, workload string) {
	t.Helper()
	worker, _ := podOnWorker(t)
	node.Drain(t, worker)
	awaitRollout(t, workload)
	node.Kubectl(t, "uncordon %s", worker.Name())
}

func rollOut(t *testing.T, workload string) {
	t.Helper()
	node.Kubectl(t, "-n kube-system rollout restart %s", workload)
	awaitRollout(t, workload)
}

func awaitRollout(t *testing.T, workload string) {
	t.Helper()
	node.Kubectl(t, "-n kube-system rollout status %s", workload)
	awaitDNSPods(t)
}

// cutOffWorker cuts off one that has a DNS pod, until the other nodes have shown that they do without it.
// It returns the worker, and the lookups of all nodes in that time.
func cutOffWorker(t *testing.T) (*cluster.Node, cluster.Lookups) {
	t.Helper()
	worker, pod := podOnWorker(t)
	const forKubeProxy, watched = 3 * time.Second, 3 * time.Second
	var noticed, back time.Time
	all := node.During(t, func() {
		node.CutOff(t, worker, func() {
			node.Kubectl(t, "-n kube-system wait pod/%s --for=condition=Ready=false --timeout=%s", pod.Name, cluster.Patience)
			noticed = time.Now()
			time.Sleep(forKubeProxy + watched)
			back = time.Now()
		})
		node.Kubectl(t, "-n kube-system wait node/%s pod/%s --for=condition=Ready --timeout=%s", worker.Name(), pod.Name, cluster.Patience)
	})
	others := all.Where(func(l cluster.Lookup) bool { return l.Node != worker.Name() })
	logCost(t, "cutting a node off, for the other nodes", others)
	expectNoTrouble(t, "once the cluster has noticed", others.Where(func(l cluster.Lookup) bool { return l.Start.Sub(noticed) > forKubeProxy }))
	return worker, all.Where(func(l cluster.Lookup) bool { return l.Start.Before(back) })
}

// podOnWorker returns a DNS pod that is not on the first node, and its node.
func podOnWorker(t *testing.T) (*cluster.Node, core.Pod) {
	t.Helper()
	pods := dnsPods(t)
	for _, worker := range node.Nodes()[1:] {
		if i := slices.IndexFunc(pods, runsOn(worker)); i >= 0 {
			return worker, pods[i]
		}
	}
	t.Fatal("no worker has a DNS pod")
	return nil, core.Pod{}
}

func runsOn(n *cluster.Node) func(core.Pod) bool {
	return func(pod core.Pod) bool { return pod.Spec.NodeName == n.Name() }
}

// measured is unnoticed for a step that may lose lookups.
func measured(t *testing.T, step string, do func()) {
	t.Helper()
	logCost(t, step, node.During(t, do))
}

// logCost counts a lookup that stalled and then failed as failed.
func logCost(t *testing.T, step string, all cluster.Lookups) {
	t.Helper()
	var costs []string
	for _, clients := range [][]string{{cluster.Glibc, cluster.Musl}, {cluster.Socket}} {
		lookups := all.By(clients...)
		answered := lookups.Where(func(l cluster.Lookup) bool { return l.Fault == "" })
		costs = append(costs, fmt.Sprintf("%s: %d failed and %d stalled of %d",
			strings.Join(clients, " and "), len(lookups.Failed()), len(answered.Stalled()), len(lookups)))
	}
	t.Logf("%s: trouble for %.1f s; %s", step, all.Trouble().Seconds(), strings.Join(costs, "; "))
}

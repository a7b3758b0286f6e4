//go:build cluster

package cluster_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

// TestUpgradeAndBack is the whole page in order, on a cluster of its own.
func TestUpgradeAndBack(t *testing.T) {
	onNewCluster(t, olderKubernetes)
	if config := kubeadmConfig(t); strings.Contains(config, "disabled") {
		t.Fatalf("kubeadm leaves an add-on alone from the start:\n%s", config)
	}
	stockImage := deployedImage(t)
	unnoticed(t, "going in", func() {
		changeImage(t)
		convertCorefile(t)
	})

	image := deployedImage(t)
	node.InstallKubernetes(t, newerKubernetes)
	unnoticed(t, "upgrading the control plane", func() { upgradeControlPlane(t) })
	node.AddWorkers(t)
	unnoticed(t, "upgrading the kubelet", func() { upgradeKubelet(t) })
	if got := deployedImage(t); got != image {
		t.Errorf("the upgrade changed the image from %s to %s", image, got)
	}
	expectServing(t, converted)
	config := kubeadmConfig(t)
	const disabled = "dns:\n  disabled: true\n"
	if !strings.Contains(config, disabled) {
		t.Errorf("the next upgrade would put stock back:\n%s", config)
	}
	// The pods have had to find the new API server.
	expectRecords(t)

	unnoticed(t, "reverting the Corefile", func() {
		kubeadmPage.follow(t, "1. Revert the Corefile")
		awaitDNSPods(t)
	})
	expectServing(t, unconverted)
	unnoticed(t, "restoring stock", func() { restoreStock(t) })
	expectServing(t, stock)
	expectNothingLeft(t)
	if got := deployedImage(t); got != stockImage {
		t.Errorf("the image is %s, want %s", got, stockImage)
	}
	if got, want := kubeadmConfig(t), strings.Replace(config, disabled, "dns: {}\n", 1); got != want {
		t.Errorf("kubeadm's configuration is\n%s\nwant\n%s", got, want)
	}

	node.Run(t, "kubeadm", "upgrade", "apply", "phase", "addon", "coredns", "v"+newerKubernetes)
	if deployedImage(t) == stockImage {
		t.Error("kubeadm does not bring DNS up to date again")
	}
	node.Kubectl(t, "-n kube-system rollout status deployment/coredns")
	awaitDNSPods(t)
}

// upgradeControlPlane takes that and kube-proxy to the newer version.
func upgradeControlPlane(t *testing.T) {
	t.Helper()
	kubeadmPage.follow(t, "Upgrading Kubernetes")
	node.Kubectl(t, "-n kube-system rollout status daemonset/kube-proxy")
	if proxy := node.Kubectl(t, "-n kube-system get daemonset kube-proxy -o wide"); !strings.Contains(proxy, ":v"+newerKubernetes) {
		t.Fatalf("kube-proxy was not upgraded:\n%s", proxy)
	}
	if version := node.Kubectl(t, "get --raw /version"); !strings.Contains(version, `"v`+newerKubernetes) {
		t.Fatalf("the API server is at %s", version)
	}
}

// upgradeKubelet drains the first node, as Kubernetes's manual says to. A kubelet that starts reports each of its pods
// as not ready for a moment, and cannot take that back while the API server is away.
func upgradeKubelet(t *testing.T) {
	t.Helper()
	node.Drain(t, node.Node)
	awaitRollout(t, "deployment/coredns")

	// The new kubelet replaces the control plane's pods once more, so the API server goes away for a while.
	const apiServer = "-n kube-system pod/kube-apiserver-node"
	old := node.Kubectl(t, "get %s -o jsonpath={.metadata.uid}", apiServer)
	node.RestartKubelet(t)
	cluster.Await(t, "the new kubelet and its API server", func() error {
		output, err := tryShell(t, fmt.Sprintf(`set -x; uid=$(kubectl get %[1]s -o jsonpath={.metadata.uid}) && [ "$uid" != %[2]s ] &&
			kubectl wait %[1]s --for=condition=Ready &&
			kubectl wait node/node --for=jsonpath={.status.nodeInfo.kubeletVersion}="$VERSION"`, apiServer, old))
		if err != nil {
			return errors.New(output)
		}
		return nil
	})
	node.Kubectl(t, "uncordon node")
	awaitDNSPods(t)
}

//go:build cluster

package cluster_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var (
	// ourImage is the NAME:TAG@DIGEST of dist/image.tar in the node's registry.
	ourImage string
	// spoiled is set by a failed test, which may have left the cluster in any state.
	spoiled bool
)

// onStock gives a test the cluster with kubeadm's own DNS.
func onStock(t *testing.T) {
	t.Helper()
	onAnyCluster(t)
	if installed() {
		restoreStock(t)
	}
}

// onFleetDNS gives a test the cluster after all of "Going in", with the present image and manifests.
// A test that changes the DNS or the site puts them back, or goes all the way back to stock.
func onFleetDNS(t *testing.T) {
	t.Helper()
	onAnyCluster(t)
	if !installed() {
		changeImage(t)
		convertCorefile(t)
		return
	}
	edit(t, "site/kustomization.yaml", `sha256:\w+`, ourDigest())
	kubeadmPage.follow(t, "Later changes")
	awaitDNSPods(t)
}

// onNewCluster gives a test a cluster that nothing has been done to.
func onNewCluster(t *testing.T, version string) {
	t.Helper()
	node.Start(t, version)
	spoiled = false
	prepare(t)
}

// onAnyCluster gives a test a cluster of one node. One that wants three calls node.AddWorkers.
func onAnyCluster(t *testing.T) {
	t.Helper()
	if !node.Up() || spoiled {
		onNewCluster(t, newerKubernetes)
		return
	}
	prepare(t)
	node.RemoveWorkers(t)
	awaitDNSPods(t)
}

func prepare(t *testing.T) {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			spoiled = !*keep
			pods, _ := tryShell(t, "kubectl get pods -A -o wide; kubectl -n kube-system logs -l k8s-app=kube-dns --prefix --tail=20")
			t.Log(pods)
		}
	})
	layOutCheckout(t)
	// The tag is of the kind that make push gives, which kubeadm refuses.
	ourImage = node.PushArchive(t, filepath.Join(node.Project, "dist/image.tar"), "fleetdns/coredns:1.15.0-fleetdns-test")
}

func ourDigest() string {
	_, digest, _ := strings.Cut(ourImage, "@")
	return digest
}

func installed() bool {
	_, err := os.Stat(checkout("site"))
	return err == nil
}

// changeImage follows "Going in" until our image serves kubeadm's Corefile.
func changeImage(t *testing.T) {
	t.Helper()
	kubeadmPage.follow(t, "1. Save the way back")
	rollOutImage(t)
}

// rollOutImage follows the two steps of "Going in" that put the site's image in kubeadm's place.
func rollOutImage(t *testing.T) {
	t.Helper()
	kubeadmPage.follow(t, "2. Tell kubeadm to leave DNS alone")
	blocks := kubeadmPage.blocks(t, "3. Change the image", 2)
	// kubectl diff fails when there is a difference, so its output has to tell.
	if diff, _ := tryShell(t, blocks[0]); !strings.Contains(diff, ourDigest()) {
		t.Fatalf("the difference does not show our image:\n%s", diff)
	}
	shell(t, blocks[1])
	awaitDNSPods(t)
}

func convertCorefile(t *testing.T) {
	t.Helper()
	kubeadmPage.follow(t, "4. Convert the Corefile")
	awaitDNSPods(t)
}

// restoreStock follows "Going back" as in a hurry, from its second step.
func restoreStock(t *testing.T) {
	t.Helper()
	kubeadmPage.follow(t, "2. Restore the stock image")
	kubeadmPage.follow(t, "3. Give DNS back to kubeadm")
	must(t, os.RemoveAll(checkout("site")))
	awaitDNSPods(t)
}

//go:build cluster

package cluster_test

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

// TestInstall has two rollouts: in the first the stock pods stop, and in the second ours do.
func TestInstall(t *testing.T) {
	onStock(t)
	expectServing(t, stock)
	stockName := path.Base(deployedImage(t))

	unnoticed(t, "changing the image", func() { changeImage(t) })
	expectServing(t, unconverted)
	// The registry has no such tag, so the pull went by the digest.
	if got, want := deployedImage(t), cluster.Registry+"/fleetdns/"+stockName+"@"+ourDigest(); got != want {
		t.Errorf("the image is named %s, want %s", got, want)
	}

	unnoticed(t, "converting the Corefile", func() { convertCorefile(t) })
	expectServing(t, converted)
}

func TestBrokenCorefile(t *testing.T) {
	onFleetDNS(t)
	edit(t, "site/Corefile", "clusterrecords", "clusterecords")
	defer edit(t, "site/Corefile", "clusterecords", "clusterrecords")
	before := node.Kubectl(t, "-n kube-system get pods -l k8s-app=kube-dns -o name")

	output, err := tryShell(t, kubeadmPage.blocks(t, "Later changes", 1)[0])
	if err == nil || !strings.Contains(output, "clusterecords") || strings.Contains(output, "deployment.apps") {
		t.Fatalf("the page's check did not stop the mistake: %v\n%s", err, output)
	}

	unnoticed(t, "applying it unchecked", func() {
		shell(t, "kubectl apply -k site")
		awaitCrashes(t, "clusterecords")
	})
	unnoticed(t, "taking it back", func() {
		kubeadmPage.follow(t, "If a rollout does not finish")
		awaitDNSPods(t)
	})
	if after := node.Kubectl(t, "-n kube-system get pods -l k8s-app=kube-dns -o name"); after != before {
		t.Errorf("the pods were\n%s\nand are\n%s", before, after)
	}
	expectServing(t, converted)
}

// awaitCrashes waits until a DNS pod has been restarted twice, which takes longer than minReadySeconds, and names the cause.
func awaitCrashes(t *testing.T, cause string) {
	t.Helper()
	cluster.Await(t, "a pod to keep crashing", func() error {
		for _, pod := range dnsPods(t) {
			for _, status := range pod.Status.ContainerStatuses {
				end := status.LastTerminationState.Terminated
				if status.RestartCount >= 2 && end != nil && strings.Contains(end.Message, cause) {
					return nil
				}
			}
		}
		return fmt.Errorf("none has ended twice with %q", cause)
	})
}

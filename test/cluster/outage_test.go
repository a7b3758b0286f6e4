//go:build cluster

package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

func TestContainersRestartWhileTheAPIServerIsDown(t *testing.T) {
	onFleetDNS(t)
	pods := dnsPods(t)
	for _, pod := range pods {
		file := fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~empty-dir/snapshot/snapshot", pod.UID)
		cluster.Await(t, "the snapshot of "+pod.Name, func() error { return node.Command(t, "test", "-f", file).Run() })
	}

	startAPIServer := stopAPIServer(t)
	for _, pod := range pods {
		container := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
		node.Run(t, "ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", container)
	}
	for _, pod := range pods {
		awaitAnswersFromSnapshot(t, pod)
	}
	// In this time the readiness probes fail again and again, which the kubelet can tell no one.
	unnoticed(t, "answering from the snapshots", func() { time.Sleep(15 * time.Second) })

	// The kubelet may report the pods as not ready before they have synced, so this is not held to zero.
	lookups := node.During(t, func() {
		startAPIServer()
		awaitReadyAfterRestart(t)
	})
	t.Logf("the API server's return: %d of %d lookups failed, and %d stalled\n%s", len(lookups.Failed()), len(lookups), len(lookups.Stalled()), lookups.Failed())

	// Other tests expect pods that have never restarted.
	restartDNS(t)
	unnoticed(t, "afterwards", func() { time.Sleep(2 * time.Second) })
}

// stopAPIServer takes the static pod from the kubelet. start returns once it is back.
func stopAPIServer(t *testing.T) (start func()) {
	t.Helper()
	const manifest, aside = "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/kube-apiserver.yaml"
	isReady := func() error { return node.Command(t, "kubectl", "get", "--raw=/readyz", "--request-timeout=5s").Run() }
	node.Run(t, "mv", manifest, aside)
	cluster.Await(t, "the API server to stop", func() error {
		conn, err := node.Dial(t.Context(), "tcp", cluster.NodeAddr+":6443")
		if err != nil {
			return nil
		}
		return errors.Join(conn.Close(), errors.New("it still listens"))
	})
	return func() {
		node.Run(t, "mv", aside, manifest)
		cluster.Await(t, "the API server", isReady)
	}
}

var positiveSnapshotAge = regexp.MustCompile(`(?m)^coredns_clusterrecords_snapshot_age_seconds\{.*\} (0\.|[1-9])`)

func awaitAnswersFromSnapshot(t *testing.T, pod core.Pod) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DialContext: node.Dial, DisableKeepAlives: true}, Timeout: 5 * time.Second}
	cluster.Await(t, pod.Name+" to answer from its snapshot", func() error {
		response, err := client.Get("http://" + pod.Status.PodIP + ":9153/metrics")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if metrics, _ := io.ReadAll(response.Body); !positiveSnapshotAge.Match(metrics) {
			return errors.New("its metrics show no snapshot in use")
		}
		// The metrics are served a moment before DNS is.
		conn, err := node.Dial(t.Context(), "tcp", pod.Status.PodIP+":53")
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// awaitReadyAfterRestart is not misled by the status that the API server has from before the outage.
func awaitReadyAfterRestart(t *testing.T) {
	t.Helper()
	cluster.Await(t, "the restarted containers to be ready", func() error {
		for _, pod := range dnsPods(t) {
			if status := pod.Status.ContainerStatuses[0]; status.RestartCount == 0 || !status.Ready {
				return fmt.Errorf("%s has restarted %d times, and ready is %t", pod.Name, status.RestartCount, status.Ready)
			}
		}
		return nil
	})
}

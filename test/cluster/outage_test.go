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
	"github.com/fleetdns/fleetdns/test/internal/coredns"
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
		killContainer(t, node.Node, pod)
	}
	for _, pod := range pods {
		awaitAnswersFromSnapshot(t, pod)
	}
	// This is time enough for the readiness probes to fail, if they would. The kubelet could tell no one yet.
	unnoticed(t, "answering from the snapshots", func() { time.Sleep(15 * time.Second) })
	unnoticed(t, "the API server's return", func() {
		// Whether a pod syncs before the kubelet reports on it is a race, which this makes one pod lose.
		const rule = "iptables %s INPUT -s %s -p tcp --dport 6443 -j REJECT --reject-with tcp-reset"
		shell(t, fmt.Sprintf(rule, "-I", pods[0].Status.PodIP))
		startAPIServer()
		awaitReadyAfterRestart(t, pods...)
		awaitAnswersFromSnapshot(t, pods[0])
		shell(t, fmt.Sprintf(rule, "-D", pods[0].Status.PodIP))

		// A new name shows that the pods have synced, and a new rule that kube-proxy has caught up with all before it.
		namespace := node.NewNamespace(t)
		addr := node.Kubectl(t, "-n %s create service clusterip new --tcp=80 -o jsonpath={.spec.clusterIP}", namespace)
		for _, pod := range pods {
			awaitName(t, pod, "new."+namespace+".svc.cluster.local.")
		}
		node.AwaitRules(t, addr)
	})

	// Other tests expect pods that have never restarted.
	restartDNS(t)
	unnoticed(t, "afterwards", func() { time.Sleep(2 * time.Second) })
}

// killContainer gives a DNS pod's process no notice, as when it runs out of memory.
func killContainer(t *testing.T, on *cluster.Node, pod core.Pod) {
	t.Helper()
	container := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	on.Run(t, "ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", container)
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

// awaitReadyAfterRestart is not misled by the status that the API server has from before the restart.
func awaitReadyAfterRestart(t *testing.T, pods ...core.Pod) {
	t.Helper()
	for _, pod := range pods {
		restarts := fmt.Sprintf("jsonpath={.status.containerStatuses[0].restartCount}=%d", pod.Status.ContainerStatuses[0].RestartCount+1)
		for _, condition := range []string{restarts, "condition=Ready"} {
			node.Kubectl(t, "-n kube-system wait pod/%s --for=%s --timeout=%s", pod.Name, condition, cluster.Patience)
		}
	}
}

func awaitName(t *testing.T, pod core.Pod, name string) {
	t.Helper()
	cluster.Await(t, pod.Name+" to know "+name, func() error {
		return node.InNetwork(func() error {
			reply, err := coredns.Client{Addr: pod.Status.PodIP + ":53"}.Try(coredns.Query(name + " A"))
			if err == nil && len(reply.Answer) == 0 {
				return errors.New(reply.String())
			}
			return err
		})
	})
}

//go:build cluster

package cluster_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

// TestStockRolloutLosesQuestions is the control for the other tests. It shows that the prober notices a pod which
// exits too soon, and that the cause is the one that the manual gives.
func TestStockRolloutLosesQuestions(t *testing.T) {
	onStock(t)
	var stranded int
	lookups := node.During(t, func() { stranded = restartDNS(t) })
	if stranded == 0 {
		t.Error("no conntrack entry outlived its pod")
	}
	if len(lookups.By(cluster.Socket).Failed()) == 0 {
		t.Error("no question from the one socket was lost")
	}
	t.Logf("%d conntrack entries outlived their pods. These lookups stalled:\n%s", stranded, lookups.Stalled())
}

func TestStoppingPodsOutlastTheirClients(t *testing.T) {
	onFleetDNS(t)
	unnoticed(t, "restarting", func() {
		if stranded := restartDNS(t); stranded > 0 {
			t.Errorf("%d conntrack entries outlived their pods", stranded)
		}
	})
}

// restartDNS replaces the DNS pods, and returns how many UDP ports were still bound to one when it had exited.
func restartDNS(t *testing.T) (stranded int) {
	t.Helper()
	old := dnsPods(t)
	node.Kubectl(t, "-n kube-system rollout restart deployment/coredns")
	counts := make(chan int, len(old))
	for _, pod := range old {
		go func() {
			count, err := entriesAtExit(t.Context(), pod)
			if err != nil {
				t.Errorf("watching %s: %v", pod.Name, err)
			}
			counts <- count
		}()
	}
	for range old {
		stranded += <-counts
	}
	awaitRollout(t, "deployment/coredns")
	return stranded
}

// entriesAtExit waits until a pod stops listening, and then counts the node's conntrack entries from kube-dns to it.
func entriesAtExit(ctx context.Context, pod core.Pod) (int, error) {
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, cluster.Patience, true, func(ctx context.Context) (bool, error) {
		conn, err := node.Dial(ctx, "tcp", pod.Status.PodIP+":53")
		if err == nil {
			conn.Close()
		}
		return err != nil && ctx.Err() == nil, nil
	})
	if err != nil {
		return 0, err
	}
	var table []byte
	err = node.InNetwork(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/nf_conntrack")
		return err
	})
	entry := regexp.MustCompile(fmt.Sprintf(` udp .* dst=%s .* src=%s `, regexp.QuoteMeta(cluster.DNSAddr), regexp.QuoteMeta(pod.Status.PodIP)))
	return len(entry.FindAll(table, -1)), err
}

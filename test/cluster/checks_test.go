//go:build cluster

package cluster_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

// unnoticed runs a step, and fails the test if any of the probers' lookups fails or stalls meanwhile.
func unnoticed(t *testing.T, step string, do func()) {
	t.Helper()
	lookups := node.During(t, do)
	t.Logf("%s: %d lookups with glibc, %d with musl, %d from one socket", step,
		len(lookups.By(cluster.Glibc)), len(lookups.By(cluster.Musl)), len(lookups.By(cluster.Socket)))
	expectNoTrouble(t, step, lookups)
}

func expectNoTrouble(t *testing.T, step string, lookups cluster.Lookups) {
	t.Helper()
	if len(lookups) == 0 {
		t.Errorf("%s: there was no lookup", step)
	}
	if failed := lookups.Failed(); len(failed) > 0 {
		t.Errorf("%s: lookups failed:\n%s", step, failed)
	}
	if stalled := lookups.Stalled(); len(stalled) > 0 {
		t.Errorf("%s: lookups stalled:\n%s", step, stalled)
	}
}

// dnsPods returns the pods that run a CoreDNS, whether or not the Service selects them.
func dnsPods(t *testing.T) []core.Pod {
	t.Helper()
	var list core.PodList
	must(t, json.Unmarshal([]byte(node.Kubectl(t, "-n kube-system get pods -o json")), &list))
	return slices.DeleteFunc(list.Items, func(pod core.Pod) bool { return pod.Spec.Containers[0].Name != "coredns" })
}

// awaitDNSPods waits until each is ready and none is stopping. A rollout counts as done while its last
// old pod is still in lameduck, which is before the moment that matters to clients.
func awaitDNSPods(t *testing.T) {
	t.Helper()
	cluster.Await(t, "the DNS pods to settle", func() error {
		for _, pod := range dnsPods(t) {
			statuses := pod.Status.ContainerStatuses
			if pod.DeletionTimestamp != nil || len(statuses) == 0 || !statuses[0].Ready {
				return fmt.Errorf("%s is stopping or not ready", pod.Name)
			}
		}
		return nil
	})
}

// server is what a DNS pod runs.
type server struct{ ourBinary, clusterRecords bool }

var (
	stock       = server{}
	unconverted = server{ourBinary: true}
	converted   = server{ourBinary: true, clusterRecords: true}
)

// expectServing checks that there are two DNS pods, and asks each process itself what it is.
func expectServing(t *testing.T, want server) {
	t.Helper()
	pods := dnsPods(t)
	if len(pods) != 2 {
		t.Fatalf("there are %d DNS pods, want 2", len(pods))
	}
	for _, pod := range pods {
		metrics := node.Kubectl(t, "get --raw /api/v1/namespaces/kube-system/pods/%s:9153/proxy/metrics", pod.Name)
		got := server{
			ourBinary:      strings.Contains(metrics, `revision="fleetdns-`),
			clusterRecords: strings.Contains(metrics, "coredns_clusterrecords_synced{"),
		}
		if got != want {
			t.Errorf("%s runs %+v, want %+v", pod.Name, got, want)
		}
		if restarts := pod.Status.ContainerStatuses[0].RestartCount; restarts > 0 {
			t.Errorf("%s has restarted %d times", pod.Name, restarts)
		}
	}
}

// deployedImage returns the name that kubeadm reads.
func deployedImage(t *testing.T) string {
	t.Helper()
	return node.Kubectl(t, "-n kube-system get deployment coredns -o jsonpath={.spec.template.spec.containers[0].image}")
}

func kubeadmConfig(t *testing.T) string {
	t.Helper()
	return node.Kubectl(t, "-n kube-system get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration}")
}

// expectNothingLeft checks that none of our objects is in the cluster.
func expectNothingLeft(t *testing.T) {
	t.Helper()
	objects := node.Kubectl(t, "-n kube-system get deployment,service,configmap,secret,serviceaccount,pdb,clusterrole,clusterrolebinding -o name")
	for object := range strings.FieldsSeq(objects) {
		if strings.Contains(object, "fleetdns") {
			t.Errorf("%s is left", object)
		}
	}
}

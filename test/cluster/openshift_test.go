//go:build cluster

package cluster_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// TestDistributionOpenShift has OpenShift's objects beside kubeadm's DNS, so it asks their Service itself.
func TestDistributionOpenShift(t *testing.T) {
	const service = "10.96.0.12"
	onStock(t)
	stockImage := deployedImage(t)
	distribution{t: t, stockImage: stockImage}.create("openshift-dns", "openshift.yaml")
	t.Cleanup(func() { must(t, os.RemoveAll(checkout("site"))) })
	node.Kubectl(t, "wait crd/dnses.operator.openshift.io --for=condition=Established")
	node.Apply(t, "default", "apiVersion: operator.openshift.io/v1\nkind: DNS\nmetadata: {name: default}\nspec: {managementState: Managed}")
	node.Kubectl(t, "-n openshift-dns rollout status daemonset/dns-default")
	cluster.Await(t, "the Service", func() error { return checkAddr(service, cluster.OutsideZone, cluster.OutsideAddr) })

	ctx, stop := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	defer asking.Wait()
	defer stop()
	asking.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if err := checkAddr(service, "dns-default.openshift-dns.svc.cluster.local", service); err != nil {
				t.Error(err)
			}
		}
	})
	expect := func(image, state string) {
		t.Helper()
		images := node.Kubectl(t, "-n openshift-dns get daemonset dns-default -o jsonpath={..containers[*].image}")
		got := node.Kubectl(t, "get dns.operator.openshift.io default -o jsonpath={.spec.managementState}")
		if err := sameSet(append(strings.Fields(images), got), []string{image, cluster.PauseImage, state}); err != nil {
			t.Error(err)
		}
	}

	blocks := distributionsPage.blocks(t, "OpenShift", 4)
	shell(t, blocks[0])
	shell(t, blocks[1])
	expect(stockImage, "Managed")
	// A real cluster's pod is old. If its own minReadySeconds are still running, the controller may miss those of its successor.
	cluster.Await(t, "the stock pod to have been ready for 10 s", func() error {
		since, err := time.Parse(time.RFC3339, node.Kubectl(t, `-n openshift-dns get pods -l dns.operator.openshift.io/daemonset-dns -o jsonpath={..conditions[?(@.type=="Ready")].lastTransitionTime}`))
		if err == nil && time.Since(since) < 10*time.Second {
			return errors.New("it is too young")
		}
		return err
	})
	shell(t, blocks[2])
	expect(ourImage, "Unmanaged")
	shell(t, blocks[3])
	expect(stockImage, "Managed")
	if left := node.Kubectl(t, "-n openshift-dns get configmap,pdb,clusterrole,clusterrolebinding -o name"); strings.Contains(left, "fleetdns") {
		t.Errorf("something of ours is left among\n%s", left)
	}
}

// checkAddr asks a server once, from the node, for a name that must have just this address.
func checkAddr(server, name, want string) error {
	return node.InNetwork(func() error {
		reply, err := coredns.Client{Addr: server + ":53"}.Try(coredns.Query(name + " A"))
		if err != nil {
			return err
		}
		var got []string
		for _, record := range reply.Answer {
			got = append(got, dns.Field(record, 1))
		}
		return sameSet(got, []string{want})
	})
}

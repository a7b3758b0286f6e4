//go:build cluster

package cluster_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

func TestGoingBackWithoutTheSite(t *testing.T) {
	onFleetDNS(t)
	must(t, os.RemoveAll(checkout("site")))
	unnoticed(t, "going back", func() {
		kubeadmPage.follow(t, "Without the folder `site`")
		awaitDNSPods(t)
	})
	expectServing(t, stock)
	expectNothingLeft(t)
	if config := kubeadmConfig(t); !strings.Contains(config, "dns: {}") {
		t.Errorf("kubeadm still leaves DNS alone:\n%s", config)
	}
}

// TestStockPutBackOnOurCorefile has kubeadm replace the pods after someone has converted its ConfigMap.
func TestStockPutBackOnOurCorefile(t *testing.T) {
	onFleetDNS(t)
	kubeadmPage.follow(t, "3. Give DNS back to kubeadm")
	shell(t, `kubeadm init phase addon coredns --config site/ClusterConfiguration &&
		kubectl -n kube-system rollout status deployment/coredns &&
		kubectl -n kube-system get configmap coredns -o yaml | ./coredns -convert -conf stdin | kubectl apply -f - &&
		kubectl -n kube-system rollout restart deployment/coredns`)
	cluster.Await(t, "a stock pod to refuse the Corefile", func() error {
		log, _ := tryShell(t, "kubectl -n kube-system logs -l k8s-app=kube-dns")
		if !strings.Contains(log, "Unknown directive 'express'") {
			return errors.New(log)
		}
		return nil
	})

	kubeadmPage.follow(t, "If the stock pods do not start")
	awaitDNSPods(t)
	expectServing(t, stock)

	unnoticed(t, "going in again", func() { rollOutImage(t) })
	expectServing(t, converted)
}

func TestMoreMemory(t *testing.T) {
	onFleetDNS(t)
	limit := func() string { return dnsPods(t)[0].Spec.Containers[0].Resources.Limits.Memory().String() }
	kubeadmPage.follow(t, "More memory")
	awaitDNSPods(t)
	if got := limit(); got != "512Mi" {
		t.Errorf("the limit is %s, want 512Mi", got)
	}
	kubeadmPage.follow(t, "Later changes")
	awaitDNSPods(t)
	if got := limit(); got != "170Mi" {
		t.Errorf("after the site is applied the limit is %s, want 170Mi", got)
	}
}

//go:build cluster

package cluster_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
)

func TestChart(t *testing.T) {
	onStock(t)
	must(t, os.RemoveAll(checkout("site-helm")))
	node.AddProgram(t, deploy.Helm(t, filepath.Join(node.Project, ".cache")))
	steps := helmPage.blocks(t, "Going in", 4)
	join := steps[2]

	for i, name := range []string{"making the folder", "starting the pods", "joining kube-dns", "stopping stock"} {
		unnoticed(t, name, func() {
			shell(t, steps[i])
			awaitDNSPods(t)
		})
	}
	expectServing(t, converted)
	expectRecords(t)

	unnoticed(t, "changing the Corefile", func() {
		edit(t, "site-helm/Corefile", "ttl 30", "ttl 20")
		shell(t, join)
		awaitDNSPods(t)
	})
	unnoticed(t, "a broken Corefile, and its rollback", func() {
		edit(t, "site-helm/Corefile", "clusterrecords", "clusterecords")
		shell(t, "helm upgrade fleetdns build/deploy/chart -n kube-system -f site-helm/values.yaml --set-file corefile=site-helm/Corefile")
		awaitCrashes(t, "clusterecords")
		shell(t, "helm rollback fleetdns -n kube-system --wait")
		awaitDNSPods(t)
	})
	expectServing(t, converted)

	unnoticed(t, "going back", func() {
		helmPage.follow(t, "Going back")
		awaitDNSPods(t)
	})
	expectServing(t, stock)
	expectNothingLeft(t)
}

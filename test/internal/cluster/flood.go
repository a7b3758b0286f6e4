//go:build linux

package cluster

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// FloodZone is where the flooder's names are.
const FloodZone = "flood." + OutsideZone

// StartFlooder starts a pod that floods kube-dns until the test ends, and returns its address.
func (c *Cluster) StartFlooder(t testing.TB) (addr string) {
	t.Helper()
	content := files{"/usr/local/bin/flooder": c.program("flooder")}
	flooderImage := c.push(t, Registry+"/flooder:1", image(t, content, v1.Config{Entrypoint: []string{"/usr/local/bin/flooder"}}))
	c.Kubectl(t, "run flooder --restart=Never --image=%s", flooderImage)
	t.Cleanup(func() { c.Kubectl(t, "delete pod flooder --grace-period=1") })
	c.Kubectl(t, "wait --for=condition=Ready pod/flooder --timeout=%s", Patience)
	return c.Kubectl(t, "get pod flooder -o jsonpath={.status.podIP}")
}

//go:build linux

// Package cluster runs a real Kubernetes cluster, with kubeadm, the kubelet, containerd and kube-proxy. It has one
// node until a test asks for three. Each is a set of namespaces, and their network has no way out. It needs root.
//
// A node is not a real machine in these ways: it has no systemd, etcd is a plain process, and the images
// under kubeadm's names are made here from conda-forge's programs and the CoreDNS that go.mod pins.
package cluster

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// NodeAddr is the first node's address. Pods reach a server there that a test runs with InNetwork.
	NodeAddr = "10.99.0.1"
	// PodNetwork is where pods get their addresses. Each node has a /24 of it.
	PodNetwork = "10.244.0.0/16"
	// MaxNodes counts the first node and the workers.
	MaxNodes = 3
	// DNSAddr is the address of the Service kube-dns.
	DNSAddr = "10.96.0.10"
	// Registry is the cluster's own, and stands in for registry.k8s.io as well.
	Registry = NodeAddr + ":5000"
	// OutsideZone is all that the nodes' resolver knows. Each name in it has OutsideAddr.
	OutsideZone = "example.org."
	// OutsideAddr is only ever an answer: nothing connects to it.
	OutsideAddr = "192.0.2.1"

	// Patience bounds each wait. It is generous, since the machine may be busy.
	Patience = 5 * time.Minute
)

// Cluster is the cluster that belongs to a folder, whether it is up or not. It is not safe for parallel tests.
type Cluster struct {
	// Node is the first, which has the control plane, the registry and the resolver.
	*Node
	// Project is the root of the checkout.
	Project string

	// all has the first node and then the workers, whether they are up or not.
	all []*Node
}

// New returns the cluster of a folder. With keep, its nodes outlive the process that starts them.
func New(project, dir string, keep bool) *Cluster {
	c := &Cluster{Project: project}
	for index := range MaxNodes {
		c.all = append(c.all, &Node{Dir: dir, index: index, keep: keep})
	}
	c.Node = c.all[0]
	return c
}

// Nodes returns those that are up, of which the first is the control plane's.
func (c *Cluster) Nodes() []*Node {
	return slices.DeleteFunc(slices.Clone(c.all), func(n *Node) bool { return !n.Up() })
}

// Start replaces any nodes in the folder with a new cluster of one, at a version such as 1.34.3, whose DNS is kubeadm's own.
func (c *Cluster) Start(t testing.TB, version string) {
	t.Helper()
	c.checkMachine(t)
	must(t, c.Stop())
	installPackages(t)
	c.buildPrograms(t)
	must(t, os.MkdirAll(c.Path(), 0o755))
	c.linkPrograms(t, version)
	c.boot(t)
	c.pushKubernetesImages(t)
	c.initialize(t, version)
	c.startProbers(t, c.Node)
	c.markUp(t)
}

// Stop ends the nodes, if there are any. Their state goes, except that their logs move to Dir/log.
func (c *Cluster) Stop() (err error) {
	for _, n := range c.all {
		err = errors.Join(err, n.stop())
	}
	return err
}

// Await waits until check returns nil, and otherwise fails the test with its last error.
func Await(t testing.TB, what string, check func() error) {
	t.Helper()
	if err := retry(t.Context(), check); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

func retry(ctx context.Context, check func() error) (last error) {
	_ = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, Patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	return last
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

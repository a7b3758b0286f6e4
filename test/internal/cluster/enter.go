//go:build linux

package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// writeEntrance writes the script that runs a command on the node. Tests and people use the same one.
func (n *Node) writeEntrance(t testing.TB, pid int) {
	t.Helper()
	// Nothing of the caller's environment goes in, lest a KUBECONFIG or a proxy lead elsewhere.
	const script = `#!/bin/sh
if flock --shared --nonblock '%[1]s/lock' true; then echo 'The cluster is not up.' >&2; exit 1; fi
exec nsenter --target %[2]d --mount --net --pid --uts --ipc env --ignore-environment --chdir="$PWD" \
	PATH='%[3]s' HOME='%[1]s' TERM="$TERM" KUBECONFIG=/etc/kubernetes/admin.conf "$@"
`
	must(t, os.WriteFile(n.Path("enter"), fmt.Appendf(nil, script, n.Path(), pid, n.searchPath()), 0o755))
}

// Command prepares a command for the node. On the first, kubectl and kubeadm are the administrator's.
// It is killed after twice Patience.
func (n *Node) Command(t testing.TB, args ...string) *exec.Cmd {
	// The test's own context has ended by the time that its cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, n.Path("enter"), args...)
	cmd.Dir, cmd.WaitDelay = n.Path(), time.Second
	return cmd
}

// Run returns what a command prints on the node, and fails the test if the command fails.
func (n *Node) Run(t testing.TB, args ...string) string {
	t.Helper()
	return output(t, n.Command(t, args...))
}

// Kubectl runs kubectl with arguments that hold no spaces, as in Kubectl(t, "get pods -n %s", namespace).
func (c *Cluster) Kubectl(t testing.TB, format string, values ...any) string {
	t.Helper()
	return c.Run(t, strings.Fields("kubectl "+fmt.Sprintf(format, values...))...)
}

// Apply gives manifests to kubectl apply.
func (c *Cluster) Apply(t testing.TB, namespace, manifests string) {
	t.Helper()
	cmd := c.Command(t, "kubectl", "-n", namespace, "apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifests)
	output(t, cmd)
}

// NewNamespace returns a namespace that is ready for pods, and goes when the test ends.
func (c *Cluster) NewNamespace(t testing.TB) string {
	t.Helper()
	name := "test-" + strings.ToLower(rand.Text()[:6])
	c.Kubectl(t, "create namespace %s", name)
	t.Cleanup(func() { c.Kubectl(t, "delete namespace %s --wait=false", name) })
	c.awaitServiceAccount(t, name)
	return name
}

// awaitServiceAccount waits for the one that a controller gives each namespace. Until then its pods are refused.
func (c *Cluster) awaitServiceAccount(t testing.TB, namespace string) {
	t.Helper()
	c.Kubectl(t, "-n %s wait --for=create serviceaccount/default --timeout=%s", namespace, Patience)
}

// InNetwork calls open in the node's network. The sockets that it opens, on its own goroutine, stay there.
func (n *Node) InNetwork(open func() error) error { return n.inNetworkOf("1", open) }

// inNetworkOf is InNetwork for one of the node's processes, which may be in a pod.
func (n *Node) inNetworkOf(process string, open func() error) error {
	pid, err := n.pid()
	if err != nil {
		return err
	}
	network, err := os.Open(fmt.Sprintf("/proc/%d/root/proc/%s/ns/net", pid, process))
	if err != nil {
		return err
	}
	defer network.Close()

	result := make(chan error)
	go func() {
		// The thread stays locked, so that Go uses it for nothing else afterwards.
		runtime.LockOSThread()
		if err := unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err != nil {
			result <- err
			return
		}
		result <- open()
	}()
	return <-result
}

// Dial connects from the node to an IP address and port, such as a Service's or a pod's.
func (n *Node) Dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	// A name would be looked up on another goroutine, and so in the machine's network.
	if _, err := netip.ParseAddrPort(addr); err != nil {
		return nil, err
	}
	err = n.InNetwork(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

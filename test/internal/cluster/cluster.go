//go:build linux

// Package cluster runs a real Kubernetes cluster of one node, with kubeadm, the kubelet, containerd and
// kube-proxy. The node is a set of namespaces whose network has no way out. It needs root.
//
// The node is not a real machine in these ways: it has no systemd, etcd is a plain process, and the images
// under kubeadm's names are made here from conda-forge's programs and the CoreDNS that go.mod pins.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// NodeAddr is the node's address. Pods reach a server there that a test runs with InNetwork.
	NodeAddr = "10.99.0.1"
	// PodNetwork is where pods get their addresses.
	PodNetwork = "10.244.0.0/24"
	// DNSAddr is the address of the Service kube-dns.
	DNSAddr = "10.96.0.10"
	// Registry is the node's own, and stands in for registry.k8s.io as well.
	Registry = NodeAddr + ":5000"
	// OutsideZone is all that the node's resolver knows. Each name in it has OutsideAddr.
	OutsideZone = "example.org."
	// OutsideAddr is only ever an answer: nothing connects to it.
	OutsideAddr = "192.0.2.1"

	// Patience bounds each wait. It is generous, since the machine may be busy.
	Patience = 5 * time.Minute
)

// Cluster is the cluster that belongs to a folder, whether it is up or not. It is not safe for parallel tests.
type Cluster struct {
	// Project is the root of the checkout.
	Project string
	// Dir holds the fetched programs, and the node's state while there is a node.
	Dir string
	// Keep lets the node outlive the process that starts it.
	Keep bool

	// lifeline is the node's standard input. The node ends when that does, even if this process is killed.
	lifeline *os.File
}

// Path names a file in the node's state, which goes when the cluster does. The path is the same on the node.
func (c *Cluster) Path(elem ...string) string {
	return filepath.Join(c.Dir, "node", filepath.Join(elem...))
}

// Up reports whether the node is running, and kubeadm has made a cluster of it.
func (c *Cluster) Up() bool {
	_, err := os.Stat(c.Path("initialized"))
	return err == nil && c.running()
}

// Start replaces any node in the folder with a new cluster at a version such as 1.34.3, whose DNS is kubeadm's own.
func (c *Cluster) Start(t testing.TB, version string) {
	t.Helper()
	c.checkMachine(t)
	must(t, c.Stop())
	installPackages(t)
	c.buildPrograms(t)
	must(t, os.MkdirAll(c.Path("var/log"), 0o755))
	c.linkPrograms(t, version)
	c.boot(t)
	c.pushKubernetesImages(t)
	c.initialize(t, version)
	c.startProber(t)
	must(t, os.WriteFile(c.Path("initialized"), nil, 0o644))
}

// boot starts the node's first process. When that ends, the kernel ends all the others and drops the mounts.
func (c *Cluster) boot(t testing.TB) {
	t.Helper()
	cgroups, err := c.makeCgroups()
	must(t, err)
	mounts, err := os.Readlink("/proc/self/ns/mnt")
	must(t, err)
	output, err := os.Create(c.Path("var/log/node.log"))
	must(t, err)
	defer output.Close()
	lock, err := os.Create(c.Path("lock"))
	must(t, err)
	defer lock.Close()
	must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	input, lifeline, err := os.Pipe()
	must(t, err)
	defer input.Close()
	c.lifeline = lifeline

	// A cgroup namespace is rooted where its maker is, so the shell moves first. catatonit reaps containerd's shims.
	const moveAndStart = `for dir in $CGROUPS; do echo 0 > "$dir/cgroup.procs" || exit; done; exec unshare --cgroup catatonit -- "$@"`
	cmd := exec.Command("sh", "-c", moveAndStart, "sh", c.program("node"), "-state", c.Path(), "-outside", mounts, fmt.Sprint("-keep=", c.Keep))
	cmd.Env = []string{"PATH=" + c.searchPath(), "CGROUPS=" + strings.Join(cgroups, " ")}
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = "/", input, output, output, []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:       true,
		Cloneflags:   unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Unshareflags: unix.CLONE_NEWNS, // Go then makes every mount private.
	}
	must(t, cmd.Start())
	go func() { _ = cmd.Wait() }()
	must(t, lock.Close())
	must(t, os.WriteFile(c.Path("pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o644))
	c.writeEntrance(t, cmd.Process.Pid)

	Await(t, "the node to boot", func() error {
		if !c.running() {
			t.Fatalf("the node did not boot:\n%s", readFile(t, output.Name()))
		}
		_, err := os.Stat(c.Path("booted"))
		return err
	})
}

// running reports whether the node's processes hold their lock. Unlike a process ID, that cannot be someone else's.
func (c *Cluster) running() bool {
	lock, err := os.Open(c.Path("lock"))
	if err != nil {
		return false
	}
	defer lock.Close()
	return errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func (c *Cluster) pid() (int, error) {
	if !c.running() {
		return 0, errors.New("the cluster is not up")
	}
	text, err := os.ReadFile(c.Path("pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

// Stop ends the node, if there is one. Its state goes, except that its logs move to Dir/log.
func (c *Cluster) Stop() error {
	if c.running() {
		pid, err := c.pid()
		if err != nil {
			return err
		}
		if err := unix.Kill(pid, unix.SIGKILL); err != nil {
			return err
		}
	}
	if c.lifeline != nil {
		c.lifeline.Close()
		c.lifeline = nil
	}
	// A cgroup cannot be removed until its last process has ended, so this also waits for that.
	if err := retry(context.Background(), c.removeCgroups); err != nil {
		return fmt.Errorf("stopping the node: %w", err)
	}
	if _, err := os.Stat(c.Path("var/log")); err == nil {
		kept := filepath.Join(c.Dir, "log")
		if err := errors.Join(os.RemoveAll(kept), os.Rename(c.Path("var/log"), kept)); err != nil {
			return err
		}
	}
	return os.RemoveAll(c.Path())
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

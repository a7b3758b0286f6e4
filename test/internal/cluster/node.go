//go:build linux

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

	"golang.org/x/sys/unix"
)

// Node is one machine of the cluster, whether it is up or not.
type Node struct {
	// Dir holds the fetched programs, and the state of each node while it is up.
	Dir string

	index int
	keep  bool
	// lifeline is the node's standard input. The node ends when that does, even if this process is killed.
	lifeline *os.File
}

// Place is where a node is in the cluster's network.
type Place struct{ Name, Addr, Pods string }

// PlaceOf gives the place of a node, from 0 for the first.
func PlaceOf(index int) Place {
	place := Place{Name: "node", Addr: fmt.Sprint("10.99.0.", index+1), Pods: fmt.Sprintf("10.244.%d.0/24", index)}
	if index > 0 {
		place.Name += strconv.Itoa(index + 1)
	}
	return place
}

// Name is node, node2 or node3, in Kubernetes too.
func (n *Node) Name() string { return PlaceOf(n.index).Name }

// Path names a file in the node's state, which goes when the node does. The path is the same on the node.
func (n *Node) Path(elem ...string) string {
	return filepath.Join(n.Dir, n.Name(), filepath.Join(elem...))
}

// Up reports whether the node is running, and kubeadm has made it part of a cluster.
func (n *Node) Up() bool {
	_, err := os.Stat(n.Path("initialized"))
	return err == nil && n.running()
}

func (n *Node) markUp(t testing.TB) {
	t.Helper()
	must(t, os.WriteFile(n.Path("initialized"), nil, 0o644))
}

// boot starts the node's first process. When that ends, the kernel ends all the others and drops the mounts.
func (n *Node) boot(t testing.TB) {
	t.Helper()
	must(t, os.MkdirAll(n.Path("var/log"), 0o755))
	cgroups, err := n.makeCgroups()
	must(t, err)
	mounts, err := os.Readlink("/proc/self/ns/mnt")
	must(t, err)
	output, err := os.Create(n.Path("var/log/node.log"))
	must(t, err)
	defer output.Close()
	lock, err := os.Create(n.Path("lock"))
	must(t, err)
	defer lock.Close()
	must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	input, lifeline, err := os.Pipe()
	must(t, err)
	defer input.Close()
	n.lifeline = lifeline

	// A cgroup namespace is rooted where its maker is, so the shell moves first. catatonit reaps containerd's shims.
	const moveAndStart = `for dir in $CGROUPS; do echo 0 > "$dir/cgroup.procs" || exit; done; exec unshare --cgroup catatonit -- "$@"`
	cmd := exec.Command("sh", "-c", moveAndStart, "sh", n.program("node"),
		"-state", n.Path(), "-outside", mounts, fmt.Sprint("-index=", n.index), fmt.Sprint("-keep=", n.keep))
	cmd.Env = []string{"PATH=" + n.searchPath(), "CGROUPS=" + strings.Join(cgroups, " ")}
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = "/", input, output, output, []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:       true,
		Cloneflags:   unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		Unshareflags: unix.CLONE_NEWNS, // Go then makes every mount private.
	}
	must(t, cmd.Start())
	go func() { _ = cmd.Wait() }()
	must(t, lock.Close())
	must(t, os.WriteFile(n.Path("pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o644))
	n.writeEntrance(t, cmd.Process.Pid)

	Await(t, "the node to boot", func() error {
		if !n.running() {
			t.Fatalf("the node did not boot:\n%s", readFile(t, output.Name()))
		}
		_, err := os.Stat(n.Path("booted"))
		return err
	})
}

// running reports whether the node's processes hold their lock. Unlike a process ID, that cannot be someone else's.
func (n *Node) running() bool {
	lock, err := os.Open(n.Path("lock"))
	if err != nil {
		return false
	}
	defer lock.Close()
	return errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func (n *Node) pid() (int, error) {
	if !n.running() {
		return 0, errors.New("the cluster is not up")
	}
	text, err := os.ReadFile(n.Path("pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

// stop ends the node, if it runs, and keeps only its logs.
func (n *Node) stop() error {
	if n.running() {
		pid, err := n.pid()
		if err != nil {
			return err
		}
		if err := unix.Kill(pid, unix.SIGKILL); err != nil {
			return err
		}
	}
	if n.lifeline != nil {
		n.lifeline.Close()
		n.lifeline = nil
	}
	// A cgroup cannot be removed until its last process has ended, so this also waits for that.
	if err := retry(context.Background(), n.removeCgroups); err != nil {
		return fmt.Errorf("stopping %s: %w", n.Name(), err)
	}
	if _, err := os.Stat(n.Path("var/log")); err == nil {
		kept := filepath.Join(n.Dir, "log", n.Name())
		if err := errors.Join(os.RemoveAll(kept), os.MkdirAll(filepath.Dir(kept), 0o755), os.Rename(n.Path("var/log"), kept)); err != nil {
			return err
		}
	}
	return os.RemoveAll(n.Path())
}

//go:build linux

package cluster

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// CNIDir is where Debian keeps the network plugins.
const CNIDir = "/usr/lib/cni"

// etcdVersion is the newest that conda-forge has.
const etcdVersion = "3.4.16"

// packages gives the Debian package for each program that the node needs from the machine.
var packages = map[string]string{
	"catatonit":         "catatonit",
	"conntrack":         "conntrack",
	"containerd":        "containerd",
	"gcc":               "gcc",
	"ip":                "iproute2",
	"musl-gcc":          "musl-tools",
	"nsenter":           "util-linux",
	"runc":              "runc",
	"xtables-nft-multi": "iptables",
	CNIDir + "/bridge":  "containernetworking-plugins",
}

// The node keeps its changes in these folders to itself. Each is under the same name in its state.
var (
	OverlaidDirs = []string{"/etc", "/usr"}
	EmptiedDirs  = []string{"/run", "/var/lib", "/var/log"}
)

func (c *Cluster) checkMachine(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("running a cluster needs root")
	}
	for _, dir := range slices.Concat(OverlaidDirs, EmptiedDirs) {
		if strings.HasPrefix(c.Dir, dir+"/") {
			t.Fatalf("the cluster cannot be kept in %s, because the node has a %s of its own", c.Dir, dir)
		}
	}
}

func installPackages(t testing.TB) {
	t.Helper()
	var missing []string
	for _, program := range slices.Sorted(maps.Keys(packages)) {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, packages[program])
		}
	}
	if len(missing) == 0 {
		return
	}
	t.Log("Installing", missing)
	output(t, exec.Command("apt-get", "update", "-qq"))
	install := exec.Command("apt-get", append([]string{"install", "-y", "-qq", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}, missing...)...)
	install.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	output(t, install)
}

// linkPrograms puts a version of Kubernetes on the node's path, and fetches it first if need be.
func (c *Cluster) linkPrograms(t testing.TB, version string) {
	t.Helper()
	prefix := filepath.Join(c.Dir, "kubernetes-"+version)
	complete := filepath.Join(prefix, "complete")
	if _, err := os.Stat(complete); errors.Is(err, fs.ErrNotExist) {
		t.Log("Fetching Kubernetes", version, "from conda-forge with micromamba")
		must(t, os.RemoveAll(prefix))
		output(t, exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge",
			"kubernetes-server="+version, "kubernetes-client="+version, "etcd="+etcdVersion))
		must(t, os.WriteFile(complete, nil, 0o644))
	}
	must(t, os.RemoveAll(c.Path("bin")))
	must(t, os.Symlink(filepath.Join(prefix, "bin"), c.Path("bin")))
}

// AddProgram puts one of the machine's programs on the node's path.
func (c *Cluster) AddProgram(t testing.TB, path string) {
	t.Helper()
	link := c.program(filepath.Join("added", filepath.Base(path)))
	must(t, errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), os.RemoveAll(link), os.Symlink(path, link)))
}

// buildPrograms builds the node's own. With the Makefile's flags, stock CoreDNS costs only a link.
func (c *Cluster) buildPrograms(t testing.TB) {
	t.Helper()
	build := exec.Command("go", "build", "-trimpath", "-tags=grpcnotrace", "-ldflags=-s -w", "-o", c.program("")+"/",
		"github.com/coredns/coredns", "./test/internal/cluster/node", "./test/internal/cluster/prober", "./test/internal/cluster/flooder")
	build.Dir, build.Env = c.Project, append(os.Environ(), "CGO_ENABLED=0")
	output(t, build)

	source := filepath.Join(c.Project, "test/container/testdata/lookup.c")
	output(t, exec.Command("gcc", "-o", c.program(Glibc), source))
	output(t, exec.Command("musl-gcc", "-static", "-o", c.program(Musl), source))
	output(t, exec.Command("musl-gcc", "-static", "-o", c.program("pause"), filepath.Join(c.Project, "test/internal/cluster/testdata/pause.c")))
}

func (n *Node) program(name string) string { return filepath.Join(n.Dir, "programs", name) }

// searchPath gives every node the first one's version of Kubernetes.
func (n *Node) searchPath() string {
	return strings.Join([]string{filepath.Join(n.Dir, PlaceOf(0).Name, "bin"), n.program("added"), os.Getenv("PATH")}, ":")
}

// output returns what a command prints, and fails the test if the command fails.
func output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// CgroupRoot is where the hierarchies are mounted, on the machine and on the node.
const CgroupRoot = "/sys/fs/cgroup"

// UnifiedCgroups reports whether the machine has cgroup v2 alone. A hybrid machine counts as v1, as it does for the kubelet.
func UnifiedCgroups() bool {
	var filesystem unix.Statfs_t
	return unix.Statfs(CgroupRoot, &filesystem) == nil && filesystem.Type == unix.CGROUP2_SUPER_MAGIC
}

// Hierarchy is one of cgroup v1.
type Hierarchy struct {
	// Controllers is a list such as "cpu,cpuacct", or a name such as "name=systemd".
	Controllers string
	// own is the cgroup of this process.
	own string
}

// Mountpoint is where the hierarchy is, by custom.
func (h Hierarchy) Mountpoint() string {
	return filepath.Join(CgroupRoot, strings.TrimPrefix(h.Controllers, "name="))
}

// Hierarchies lists those of cgroup v1 that this process is in.
func Hierarchies() (all []Hierarchy, err error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			all = append(all, Hierarchy{Controllers: fields[1], own: fields[2]})
		}
	}
	return all, err
}

// DelegateControllers gives the children of a v2 cgroup every controller that it has.
func DelegateControllers(dir string) error {
	text, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	request := "+" + strings.Join(strings.Fields(string(text)), " +")
	if err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte(request), 0); err != nil {
		return fmt.Errorf("enabling %s, which needs a writable cgroup with no processes of its own, or the machine's root: %w", request, err)
	}
	return nil
}

// makeCgroups makes the cgroups that the node takes for its roots, so that the kubelet touches no others.
func (n *Node) makeCgroups() ([]string, error) {
	dirs, err := n.cgroupDirs()
	if err != nil {
		return nil, err
	}
	// A later run may be in other cgroups, and must still find these.
	if err := os.WriteFile(n.Path("cgroups"), []byte(strings.Join(dirs, "\n")), 0o644); err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
		prepare := inheritCPUSet
		if UnifiedCgroups() {
			prepare = func(dir string) error { return DelegateControllers(filepath.Dir(dir)) }
		}
		if err := prepare(dir); err != nil {
			return nil, err
		}
	}
	return dirs, nil
}

// cgroupDirs puts the node below this process in v1, so that its limits hold for the pods. In v2 a cgroup with
// processes cannot hand controllers down, so the node goes below the root.
func (n *Node) cgroupDirs() (dirs []string, err error) {
	name := fmt.Sprintf("fleetdns-%08x", crc32.ChecksumIEEE([]byte(n.Path())))
	if UnifiedCgroups() {
		return []string{filepath.Join(CgroupRoot, name)}, nil
	}
	hierarchies, err := Hierarchies()
	for _, h := range hierarchies {
		dirs = append(dirs, filepath.Join(h.Mountpoint(), h.own, name))
	}
	return dirs, err
}

// inheritCPUSet fills a new v1 cpuset, which takes no process while it is empty.
func inheritCPUSet(dir string) error {
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(dir, "..", name))
		if errors.Is(err, fs.ErrNotExist) {
			return nil // This is another hierarchy.
		}
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), value, 0); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) removeCgroups() error {
	roots, err := os.ReadFile(n.Path("cgroups"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var dirs []string
	for root := range strings.FieldsSeq(string(roots)) {
		// A folder that cannot be read is gone, or else makes the removal of its parent fail.
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

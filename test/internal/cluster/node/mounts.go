//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fleetdns/fleetdns/test/internal/cluster"
)

// mountFilesystems keeps what Kubernetes writes off the machine. Its hostPath volumes make folders even in /usr.
func mountFilesystems(state string) {
	mount("proc", "/proc", "proc", 0, "")
	for _, dir := range cluster.OverlaidDirs {
		changes, work := filepath.Join(state, dir), filepath.Join(state, "overlay", dir)
		makeDirs(changes, work)
		mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, changes, work))
	}
	for _, dir := range cluster.EmptiedDirs {
		makeDirs(filepath.Join(state, dir))
		mount(filepath.Join(state, dir), dir, "", unix.MS_BIND, "")
		// The folder may be on a nosuid mount, where the image's file capability would not count.
		mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT, "")
	}
}

// mountCgroups mounts /sys anew, so that it shows the node's own links, and the node's cgroups as the roots.
func mountCgroups() {
	unified := cluster.UnifiedCgroups()
	check("unmounting /sys", unix.Unmount("/sys", unix.MNT_DETACH))
	mount("sysfs", "/sys", "sysfs", 0, "")
	if unified {
		mountCgroupV2()
	} else {
		mountCgroupV1()
	}
}

func mountCgroupV1() {
	hierarchies, err := cluster.Hierarchies()
	check("listing cgroups", err)
	mount("tmpfs", cluster.CgroupRoot, "tmpfs", 0, "")
	for _, h := range hierarchies {
		makeDirs(h.Mountpoint())
		mount("cgroup", h.Mountpoint(), "cgroup", 0, h.Controllers)
	}
}

// mountCgroupV2 also moves the node's processes to a leaf, since only an empty cgroup can hand its controllers down.
func mountCgroupV2() {
	mount("cgroup2", cluster.CgroupRoot, "cgroup2", 0, "")
	for _, pid := range []int{1, os.Getpid()} {
		writeFile(filepath.Join(cluster.CgroupRoot, "daemons/cgroup.procs"), fmt.Sprint(pid))
	}
	check("preparing cgroups", cluster.DelegateControllers(cluster.CgroupRoot))
}

// shieldSysctls puts copies in the place of the settings that the kubelet changes and that no namespace confines.
func shieldSysctls() {
	for _, name := range []string{
		"kernel.keys.root_maxbytes", "kernel.keys.root_maxkeys", "kernel.panic", "kernel.panic_on_oops",
		"vm.overcommit_memory", "vm.panic_on_oom",
	} {
		value, err := os.ReadFile(sysctlPath(name))
		check("reading a sysctl", err)
		writeFile("/run/sysctl/"+name, string(value))
		mount("/run/sysctl/"+name, sysctlPath(name), "", unix.MS_BIND, "")
	}
}

func sysctlPath(name string) string { return "/proc/sys/" + strings.ReplaceAll(name, ".", "/") }

// shareMounts lets the kubelet's mounts reach containers. They were made private first, so none reaches the machine.
func shareMounts() { mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") }

func mount(source, target, kind string, flags uintptr, options string) {
	check("mounting "+target, unix.Mount(source, target, kind, flags, options))
}

func makeDirs(dirs ...string) {
	for _, dir := range dirs {
		check("making a folder", os.MkdirAll(dir, 0o755))
	}
}

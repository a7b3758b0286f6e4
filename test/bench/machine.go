package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/fleetdns/fleetdns/test/internal/command"
)

type machine struct {
	cpu, kernel          string
	memoryMiB, limitMiB  float64 // limitMiB is 0 if no cgroup sets one
	serverCore, loadCore int
}

func inspectMachine() (m machine, err error) {
	read := func(name string) string {
		text, readErr := os.ReadFile("/proc/" + name)
		err = errors.Join(err, readErr)
		return string(text)
	}
	m.cpu = cmp.Or(field(read("cpuinfo"), "model name"), runtime.GOARCH)
	m.kernel = strings.TrimSpace(read("sys/kernel/osrelease"))
	memory, cgroups, allowed := read("meminfo"), read("self/cgroup"), field(read("self/status"), "Cpus_allowed_list")
	if err != nil {
		return m, fmt.Errorf("the benchmark needs Linux: %w", err)
	}
	if m.memoryMiB, err = fieldMiB(memory, "MemTotal"); err != nil {
		return m, err
	}
	if limit := memoryLimitMiB("/sys/fs/cgroup", cgroups); limit < m.memoryMiB {
		m.limitMiB = limit
	}
	m.serverCore, m.loadCore, err = chooseCores(allowed)
	return m, err
}

func (m machine) String() string {
	limit := "no cgroup memory limit"
	if m.limitMiB > 0 {
		limit = fmt.Sprintf("a cgroup memory limit of %.0f MiB for all processes together", m.limitMiB)
	}
	return fmt.Sprintf("%s, %.0f GiB, Linux %s, %s.\nThe server has core %d; the load, the upstream and the API server share core %d.",
		m.cpu, m.memoryMiB/1024, m.kernel, limit, m.serverCore, m.loadCore)
}

// chooseCores takes the first two of a list such as "0-3,8".
func chooseCores(list string) (server, load int, err error) {
	if _, err := fmt.Sscanf(list, "%d-", &server); err == nil {
		return server, server + 1, nil
	}
	if _, err := fmt.Sscanf(list, "%d,%d", &server, &load); err != nil {
		return 0, 0, fmt.Errorf("the benchmark needs two cores, and may use only %q", list)
	}
	return server, load, nil
}

// memoryLimitMiB returns the least limit of the cgroups, of either version, and of their parents. It is 0 if none has one.
func memoryLimitMiB(root, cgroups string) (least float64) {
	for line := range strings.Lines(cgroups) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(rest, ":")
		name := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		for group = path.Clean("/" + group); name != ""; group = path.Dir(group) {
			text, _ := os.ReadFile(filepath.Join(root, controller, group, name)) // a container sees only some levels
			if bytes, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64); err == nil && (least == 0 || bytes/(1<<20) < least) {
				least = bytes / (1 << 20)
			}
			if group == "/" {
				break
			}
		}
	}
	return least
}

func pinSelf(core int) error {
	_, err := command.Output(exec.Command(program("taskset"), "--all-tasks", "--cpu-list", "--pid", strconv.Itoa(core), strconv.Itoa(os.Getpid())))
	return err
}

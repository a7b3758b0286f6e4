//go:build linux

package container

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// Pod is a network of its own, with only loopback, and what a cluster would supply to a container in it.
type Pod struct {
	// Volumes holds the keys and values of each ConfigMap, Secret or projection, by the volume's name.
	Volumes map[string]map[string]string
	// Files are mounted read-only at their paths, as /etc/resolv.conf and the service account are.
	Files map[string]string
	// Env is added to the environment, as KUBERNETES_SERVICE_HOST is. It also supplies each valueFrom, by name.
	Env map[string]string

	t       testing.TB
	network *os.File
}

// NewPod makes a Pod, which ends with the test.
func NewPod(t testing.TB) *Pod {
	t.Helper()
	network, err := newNetwork()
	must(t, err)
	t.Cleanup(func() { _ = network.Close() })
	return &Pod{
		Volumes: map[string]map[string]string{},
		Files:   map[string]string{"/etc/resolv.conf": "nameserver 127.0.0.2\n", "/etc/hosts": "127.0.0.1 localhost\n"},
		Env:     map[string]string{},
		t:       t,
		network: network,
	}
}

// Container is a started container. Of its Process, the log, signals and exit status are of use;
// to ask it something, use the Pod.
type Container struct {
	*coredns.Process

	t         testing.TB
	id, state string
}

// Launch starts the first container of the spec from the image, whichever image it names. It does not wait.
func (p *Pod) Launch(image *Image, pod core.PodSpec) *Container {
	p.t.Helper()
	process := coredns.New(p.t)
	c := &Container{Process: process, t: p.t, id: "fleetdns-" + rand.Text(), state: filepath.Join(process.Dir, "state")}
	bundle := filepath.Join(c.Dir, "bundle")

	spec := image.unpack(p.t, bundle)
	must(p.t, p.setCommand(spec.Process, image, pod.Containers[0]))
	must(p.t, confine(spec, pod))
	must(p.t, p.mount(spec, pod, filepath.Join(c.Dir, "mounts")))
	spec.Linux.CgroupsPath = c.id
	spec.Linux.Namespaces = append(
		slices.DeleteFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == specs.NetworkNamespace }),
		specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), p.network.Fd())})
	config, err := json.Marshal(spec)
	must(p.t, err)
	c.WriteFile("bundle/config.json", string(config))

	c.Run(exec.Command("runc", "--root", c.state, "run", "--bundle", bundle, c.id))
	// Killing runc would leave the container. One that has exited is gone already.
	p.t.Cleanup(func() { _ = exec.Command("runc", "--root", c.state, "delete", "--force", c.id).Run() })
	return c
}

// Start is Launch, and waits until CoreDNS listens.
func (p *Pod) Start(image *Image, pod core.PodSpec) *Container {
	p.t.Helper()
	c := p.Launch(image, pod)
	c.AwaitStart()
	return c
}

// Proc returns the path of something under /proc for the container's process, such as "root/tmp".
func (c *Container) Proc(name string) string {
	c.t.Helper()
	var state specs.State
	must(c.t, json.Unmarshal(run(c.t, "runc", "--root", c.state, "state", c.id), &state))
	return fmt.Sprintf("/proc/%d/%s", state.Pid, name)
}

// PeakMemory returns the most bytes that have been counted against the container's limit.
func (c *Container) PeakMemory() uint64 {
	c.t.Helper()
	var event struct {
		Data struct {
			Memory struct{ Usage struct{ Max uint64 } }
		}
	}
	must(c.t, json.Unmarshal(run(c.t, "runc", "--root", c.state, "events", "--stats", c.id), &event))
	return event.Data.Memory.Usage.Max
}

// Status returns the first value of a field of the process's status in the kernel, such as Uid or CapEff.
func (c *Container) Status(field string) string {
	c.t.Helper()
	text, err := os.ReadFile(c.Proc("status"))
	must(c.t, err)
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == field+":" {
			return words[1]
		}
	}
	c.t.Fatalf("the status has no %s", field)
	return ""
}

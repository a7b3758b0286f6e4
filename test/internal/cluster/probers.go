//go:build linux

package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// The log is on the node's disk, so that it can be read while the API server is down or the node is cut off.
const (
	proberLog = "var/log/prober/lookups"
	proberPod = `
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {app: prober}}
spec:
  nodeName: %s
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: prober
      image: %s
      resources:
        requests: {cpu: 200m}
      volumeMounts: [{name: log, mountPath: /log}]
  volumes: [{name: log, hostPath: {path: /var/log/prober, type: DirectoryOrCreate}}]
`
)

// prober names the node's pod: prober, prober2 or prober3.
func (n *Node) prober() string { return strings.Replace(n.Name(), "node", "prober", 1) }

// startProbers starts the pods that look up names through kube-dns for as long as their nodes are up.
func (c *Cluster) startProbers(t testing.TB, nodes ...*Node) {
	t.Helper()
	content := files{}
	for _, program := range []string{"prober", Glibc, Musl} {
		content["/usr/local/bin/"+program] = c.program(program)
	}
	proberImage := c.push(t, Registry+"/prober:1", image(t, content.withLibraries(), v1.Config{Entrypoint: []string{"prober", "/log/lookups"}}))
	c.awaitServiceAccount(t, "default")
	for _, n := range nodes {
		c.Apply(t, "default", fmt.Sprintf(proberPod, n.prober(), n.Name(), proberImage))
	}
	for _, n := range nodes {
		c.Kubectl(t, "wait --for=condition=Ready pod/%s --timeout=%s", n.prober(), Patience)
		n.awaitLookups(t, 0, time.Now())
	}
}

// LookUp returns the addresses that Glibc or Musl finds for a name in the first node's prober.
func (c *Cluster) LookUp(t testing.TB, client, name string) []string {
	t.Helper()
	return strings.Fields(c.Kubectl(t, "exec prober -- %s %s", client, name))
}

// During returns the lookups that began on any node while do ran. It waits for those that are under way, and fails
// the test if a client has stopped.
func (c *Cluster) During(t testing.TB, do func()) (all Lookups) {
	t.Helper()
	offsets := map[*Node]int{}
	for _, n := range c.Nodes() {
		offsets[n] = bytes.LastIndexByte(readFile(t, n.Path(proberLog)), '\n') + 1
	}
	start := time.Now()
	do()
	end := time.Now()
	for n, offset := range offsets {
		all = append(all, n.awaitLookups(t, offset, end)...)
	}
	slices.SortFunc(all, func(a, b Lookup) int { return a.Start.Compare(b.Start) })
	return all.Where(func(l Lookup) bool { return l.Start.After(start) && l.Start.Before(end) })
}

// awaitLookups returns the log from an offset on, once each client has finished a lookup that it began after a moment.
func (n *Node) awaitLookups(t testing.TB, offset int, moment time.Time) (all Lookups) {
	t.Helper()
	Await(t, n.prober(), func() error {
		log, err := os.ReadFile(n.Path(proberLog))
		if err != nil {
			return err
		}
		for line := range bytes.Lines(log[offset:]) {
			if !bytes.HasSuffix(line, []byte("\n")) {
				break // It is only half written.
			}
			var lookup Lookup
			must(t, json.Unmarshal(line, &lookup))
			lookup.Node = n.Name()
			all, offset = append(all, lookup), offset+len(line)
		}
		for _, client := range []string{Glibc, Musl, Socket} {
			if !slices.ContainsFunc(all.By(client), func(l Lookup) bool { return l.Start.After(moment) }) {
				return fmt.Errorf("%s has made no lookup since %s", client, moment)
			}
		}
		return nil
	})
	return all
}

// InPod calls open in the network of a node's prober, as InNetwork does in the node's own.
func (c *Cluster) InPod(t testing.TB, n *Node, open func() error) {
	t.Helper()
	// A line has a container, its process and its status.
	tasks := strings.Fields(n.Run(t, "ctr", "-n", "k8s.io", "tasks", "list"))
	line := slices.Index(tasks, c.proberContainer(t, n))
	if line < 0 {
		t.Fatalf("%s does not run: %v", n.prober(), tasks)
	}
	must(t, n.inNetworkOf(tasks[line+1], open))
}

// WithoutProbers freezes them while do runs, so that the only DNS traffic is the test's own.
func (c *Cluster) WithoutProbers(t testing.TB, do func()) {
	t.Helper()
	for _, n := range c.Nodes() {
		container := c.proberContainer(t, n)
		n.Run(t, "ctr", "-n", "k8s.io", "tasks", "pause", container)
		defer n.Run(t, "ctr", "-n", "k8s.io", "tasks", "resume", container)
	}
	do()
}

func (c *Cluster) proberContainer(t testing.TB, n *Node) string {
	t.Helper()
	return strings.TrimPrefix(c.Kubectl(t, "get pod %s -o jsonpath={.status.containerStatuses[0].containerID}", n.prober()), "containerd://")
}

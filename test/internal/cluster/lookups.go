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

// The prober's clients. The two C libraries open a socket for each question, and each has a program of its name.
const (
	Glibc = "glibc"
	Musl  = "musl"
	// Socket sends all its questions from one UDP port, as some proxies do. So it meets every time
	// what the C libraries meet only when they happen to get a port that they have had before.
	Socket = "socket"
)

// Stall is the time from which a lookup counts as stalled. musl asks again after 2.5 s, and glibc after 5 s.
const Stall = 2400 * time.Millisecond

// Lookup is a line of the prober's log.
type Lookup struct {
	Client string
	Name   string
	Start  time.Time
	Took   time.Duration
	// Fault is empty if the answer was right.
	Fault string
}

func (l Lookup) String() string {
	return fmt.Sprintf("%s %s: %s took %s. %s", l.Start.Format("15:04:05.000"), l.Client, l.Name, l.Took.Round(time.Millisecond), l.Fault)
}

// The log is on the node's disk, so that it can be read while the API server is down.
const proberPod = `
apiVersion: v1
kind: Pod
metadata: {name: prober}
spec:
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

// startProber starts the pod that looks up names through kube-dns for as long as the cluster is up.
func (c *Cluster) startProber(t testing.TB) {
	t.Helper()
	content := files{}
	for _, program := range []string{"prober", Glibc, Musl} {
		content["/usr/local/bin/"+program] = c.program(program)
	}
	proberImage := c.push(t, Registry+"/prober:1", image(t, content.withLibraries(), v1.Config{Entrypoint: []string{"prober", "/log/lookups"}}))
	c.awaitServiceAccount(t, "default")
	c.Apply(t, "default", fmt.Sprintf(proberPod, proberImage))
	c.Kubectl(t, "wait --for=condition=Ready pod/prober --timeout=%s", Patience)
	Await(t, "the prober's log", func() error {
		_, err := os.Stat(c.Path("var/log/prober/lookups"))
		return err
	})
	c.awaitLookups(t, time.Now())
}

// LookUp returns the addresses that Glibc or Musl finds for a name in the prober's pod.
func (c *Cluster) LookUp(t testing.TB, client, name string) []string {
	t.Helper()
	return strings.Fields(c.Kubectl(t, "exec prober -- %s %s", client, name))
}

// Lookups is what the prober saw in some time.
type Lookups []Lookup

// During returns the lookups that began while do ran. It waits for those that are under way, and fails
// the test if a client has stopped.
func (c *Cluster) During(t testing.TB, do func()) Lookups {
	t.Helper()
	start := time.Now()
	do()
	end := time.Now()
	return c.awaitLookups(t, end).where(func(l Lookup) bool { return l.Start.After(start) && l.Start.Before(end) })
}

// awaitLookups returns the whole log, once each client has finished a lookup that it began after a moment.
func (c *Cluster) awaitLookups(t testing.TB, moment time.Time) (all Lookups) {
	t.Helper()
	Await(t, "the prober", func() error {
		all = nil
		for line := range bytes.Lines(readFile(t, c.Path("var/log/prober/lookups"))) {
			var lookup Lookup
			if err := json.Unmarshal(line, &lookup); err != nil {
				return err // The last line may be only half written.
			}
			all = append(all, lookup)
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

// By returns the lookups of some clients.
func (all Lookups) By(clients ...string) Lookups {
	return all.where(func(l Lookup) bool { return slices.Contains(clients, l.Client) })
}

// Failed returns the lookups that got a wrong answer or none.
func (all Lookups) Failed() Lookups { return all.where(func(l Lookup) bool { return l.Fault != "" }) }

// Stalled returns the lookups that had to ask again.
func (all Lookups) Stalled() Lookups {
	return all.where(func(l Lookup) bool { return l.Took >= Stall })
}

func (all Lookups) where(keep func(Lookup) bool) Lookups {
	return slices.DeleteFunc(slices.Clone(all), func(l Lookup) bool { return !keep(l) })
}

// String lists the first few.
func (all Lookups) String() string {
	const shown = 10
	var text strings.Builder
	for _, lookup := range all[:min(len(all), shown)] {
		fmt.Fprintln(&text, lookup)
	}
	if len(all) > shown {
		fmt.Fprintf(&text, "and %d more\n", len(all)-shown)
	}
	return text.String()
}

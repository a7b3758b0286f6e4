package kubeapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Kill ends kube-apiserver with no chance to close its watches. etcd runs on.
func (c *Cluster) Kill(t testing.TB) {
	t.Helper()
	dir := c.env.ControlPlane.GetAPIServer().CertDir
	t.Cleanup(func() { _ = os.RemoveAll(dir) }) // after a restart envtest no longer does
	pid := signal(t, "--cert-dir="+dir, syscall.SIGKILL)

	// A large process takes a while to end, and keeps its port until it has.
	err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH), nil
	})
	if err != nil {
		t.Fatalf("kube-apiserver has not ended: %v", err)
	}
}

// signal goes to the process that has the argument. envtest does not tell
// a process's id, but gives each a folder that it made for that one alone.
func signal(t testing.TB, argument string, signal syscall.Signal) (pid int) {
	t.Helper()
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if command, _ := os.ReadFile(path); bytes.Contains(command, []byte("\x00"+argument+"\x00")) {
			pid, _ = strconv.Atoi(filepath.Base(filepath.Dir(path))) // the pattern matched a number
			if err := syscall.Kill(pid, signal); err != nil {
				t.Fatal(err)
			}
			return pid
		}
	}
	t.Fatalf("no process runs with %s", argument)
	return 0
}

// Restart follows Kill, and waits until the server is healthy. Flags are as for Start.
func (c *Cluster) Restart(t testing.TB, flags ...string) {
	t.Helper()
	server := c.env.ControlPlane.GetAPIServer()
	setFlags(server, flags)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
}

// Erase deletes an object in etcd, as another API server would while this one is away.
// The key is such as "services/specs/NAMESPACE/NAME".
func (c *Cluster) Erase(t testing.TB, key string) {
	t.Helper()
	if reply := c.askEtcd(t, "deleterange", map[string]any{"key": []byte("/registry/" + key)}); reply.Deleted != "1" {
		t.Fatalf("etcd has no %s", key)
	}
}

// Compact makes etcd forget all history. Watches feel that only on a server with "watch-cache=false".
func (c *Cluster) Compact(t testing.TB) {
	t.Helper()
	// The write makes sure that there is something new to compact.
	now := c.askEtcd(t, "put", map[string]any{"key": []byte("/compacted")}).Header.Revision
	c.askEtcd(t, "compaction", map[string]any{"revision": now, "physical": true})
}

type etcdReply struct {
	Header  struct{ Revision string }
	Deleted string
}

func (c *Cluster) askEtcd(t testing.TB, call string, request map[string]any) (reply etcdReply) {
	t.Helper()
	body, _ := json.Marshal(request) // it holds only plain values
	url := strings.TrimSuffix(c.env.ControlPlane.Etcd.URL.String(), "/") + "/v3/kv/" + call
	response, err := http.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK || json.Unmarshal(body, &reply) != nil {
		t.Fatalf("etcd's %s: %s %s (%v)", call, response.Status, body, err)
	}
	return reply
}

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/command"
	"github.com/fleetdns/fleetdns/test/internal/filelock"
)

// Output returns all that cmd printed, and fails the test if cmd fails.
func Output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := command.Output(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// buildStock builds CoreDNS's own main package. With the project's flags that costs only a link.
var buildStock = sync.OnceValues(func() (string, error) {
	path := filepath.Join(Cache, "stock", "coredns")
	cmd := exec.Command("go", "build", "-trimpath", "-tags=grpcnotrace", "-ldflags=-s -w", "-o", path, "github.com/coredns/coredns")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return path, filelock.Do(Cache, "stock", func() error {
		_, err := command.Output(cmd)
		return err
	})
})

// StockBinary returns CoreDNS as it is published, at the version that go.mod pins.
func StockBinary(t *testing.T) string {
	t.Helper()
	path, err := buildStock()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// ToolRun is how the binary ended, when it was not asked to serve.
type ToolRun struct {
	Stdout, stderr string
	status         int
}

// RunTool runs the binary with none of the developer's environment.
func RunTool(t *testing.T, dir, stdin string, args ...string) ToolRun {
	t.Helper()
	return RunToolWith(t, []string{}, dir, stdin, args...)
}

// RunToolWith is RunTool with an environment.
func RunToolWith(t *testing.T, env []string, dir, stdin string, args ...string) ToolRun {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), Binary, args...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, env, strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return ToolRun{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Expect fails the test unless the run ended with the status, and reported each text.
func (r ToolRun) Expect(t *testing.T, status int, reports ...string) ToolRun {
	t.Helper()
	if r.status != status {
		t.Fatalf("got status %d, want %d:\n%s", r.status, status, r.stderr)
	}
	for _, report := range reports {
		if !strings.Contains(r.stderr, report) {
			t.Errorf("%q is not in\n%s", report, r.stderr)
		}
	}
	return r
}

// MustRun pipes a Corefile through -validate, -convert or -revert.
func MustRun(t *testing.T, flag, corefile string) ToolRun {
	t.Helper()
	return RunTool(t, t.TempDir(), corefile, flag, "-conf", "stdin").Expect(t, 0)
}

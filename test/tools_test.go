package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// buildStock builds CoreDNS's own main package. With the project's flags that costs only a link.
var buildStock = sync.OnceValues(func() (string, error) {
	path := filepath.Join(projectRoot, ".cache", "stock", "coredns")
	cmd := exec.Command("go", "build", "-trimpath", "-tags=grpcnotrace", "-ldflags=-s -w", "-o", path, "github.com/coredns/coredns")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building stock CoreDNS: %w\n%s", err, output)
	}
	return path, nil
})

// stockBinary returns CoreDNS as it is published, at the version that go.mod pins.
func stockBinary(t *testing.T) string {
	t.Helper()
	path, err := buildStock()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// toolRun is how the binary ended, when it was not asked to serve.
type toolRun struct {
	stdout, stderr string
	status         int
}

// runTool runs the binary with none of the developer's environment.
func runTool(t *testing.T, dir, stdin string, args ...string) toolRun {
	t.Helper()
	return runToolWith(t, []string{}, dir, stdin, args...)
}

func runToolWith(t *testing.T, env []string, dir, stdin string, args ...string) toolRun {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, env, strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return toolRun{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (r toolRun) expect(t *testing.T, status int, reports ...string) toolRun {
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

// mustRun pipes a Corefile through -validate, -convert or -revert.
func mustRun(t *testing.T, flag, corefile string) toolRun {
	t.Helper()
	return runTool(t, t.TempDir(), corefile, flag, "-conf", "stdin").expect(t, 0)
}

package deploy

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resmap"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// ChartDir returns the chart's folder.
func ChartDir() string { return filepath.Join(e2e.Root, "build", "deploy", "chart") }

// HelmCommand returns helm with none of the developer's settings, so it knows no cluster that the arguments do not name.
func HelmCommand(t *testing.T, stdin string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Helm(t, e2e.Cache), args...)
	cmd.Env, cmd.Stdin = []string{"HOME=" + t.TempDir()}, strings.NewReader(stdin)
	return cmd
}

// Chart renders the release fleetdns in a namespace. Its values, in YAML and in flags, must give it one workload.
func Chart(t *testing.T, namespace, values string, flags ...string) *Manifests {
	t.Helper()
	args := append([]string{"template", "fleetdns", ChartDir(), "--namespace", namespace, "--values", "-"}, flags...)
	text := e2e.Output(t, HelmCommand(t, values, args...))

	rendering.Lock()
	defer rendering.Unlock()
	rendered, err := resmap.NewFactory(provider.NewDefaultDepProvider().GetResourceFactory()).NewResMapFromBytes([]byte(text))
	must(t, err)
	return decode(t, "the chart", rendered)
}

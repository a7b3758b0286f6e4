package corefile

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetdns/fleetdns/test/internal/deploy"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// kubectlIn returns a function that runs kubectl in a namespace of the test's API server, and gives its output.
func kubectlIn(t *testing.T, namespace string) func(t *testing.T, stdin, args string) string {
	t.Helper()
	program := deploy.Kubectl(t, e2e.Cache)
	home := t.TempDir()
	kubeconfig := filepath.Join(home, "kubeconfig")
	if err := os.WriteFile(kubeconfig, e2e.API.AdminKubeconfig(), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(t *testing.T, stdin, args string) string {
		t.Helper()
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), program, strings.Fields("-n "+namespace+" "+args)...)
		cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + kubeconfig}
		cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("kubectl %s: %v\n%s\n%s", args, err, &stderr, stdin)
		}
		return string(output)
	}
}

func TestPipeFromKubectlGetToKubectlApply(t *testing.T) {
	t.Parallel()
	ns := e2e.NewNamespace(t, nil)
	kubectl := kubectlIn(t, ns.Name)

	// From its text, kubectl chooses a block for the first Corefile and quotes for the others.
	corefile := e2e.ReadFile(t, "testdata/sequential.Corefile")
	stock := map[string]string{
		"block":  corefile,
		"quoted": "# <a> & \"b\", é \n" + corefile,
		"crlf":   strings.ReplaceAll(corefile, "\n", "\r\n"),
	}
	ours := map[string]string{}
	for name, text := range stock {
		ours[name] = e2e.MustRun(t, "-convert", text).Stdout
		e2e.API.MustCreate(t, &core.ConfigMap{ObjectMeta: ns.Meta(name), Data: map[string]string{"Corefile": text, "other": "kubernetes"}})
	}
	if maps.Equal(stock, ours) {
		t.Fatal("there is nothing to convert")
	}

	get := func(args string) func(*testing.T) string {
		return func(t *testing.T) string { return kubectl(t, "", "get cm "+args) }
	}
	documents := func(t *testing.T) string {
		saved := get("block -o yaml")(t) + "---\n" + get("quoted -o yaml")(t)
		return strings.ReplaceAll(saved, "\n", "\r\n")
	}
	// Each step starts from the one before. From the second on, the input has a last-applied annotation with a Corefile in it.
	want := maps.Clone(stock)
	for _, step := range []struct {
		name, flag string
		input      func(*testing.T) string
		form       string
		changes    []string
	}{
		{"one object", "-convert", get("block -o yaml"), "Corefile: |", []string{"block"}},
		{"a YAML List", "-convert", get("-o yaml"), `Corefile: "`, []string{"quoted", "crlf"}},
		{"a JSON List", "-revert", get("-o json"), `"kind": "List"`, []string{"block", "quoted", "crlf"}},
		{"documents with CRLF", "-convert", documents, "last-applied-configuration: |\r\n", []string{"block", "quoted"}},
		{"one JSON object", "-revert", get("quoted -o json"), "last-applied-configuration", []string{"quoted"}},
	} {
		input := step.input(t)
		output := e2e.MustRun(t, step.flag, input).Stdout
		if !strings.Contains(input, step.form) || !strings.Contains(output, step.form) {
			t.Errorf("%s: %q is not in both\n%s\nand\n%s", step.name, step.form, input, output)
		}
		kubectl(t, output, "apply -f -")

		for _, name := range step.changes {
			want[name] = map[string]string{"-convert": ours[name], "-revert": e2e.MustRun(t, "-revert", ours[name]).Stdout}[step.flag]
		}
		for name, text := range want {
			var stored core.ConfigMap
			if err := e2e.API.Get(t.Context(), client.ObjectKey{Namespace: ns.Name, Name: name}, &stored); err != nil {
				t.Fatal(err)
			}
			if !maps.Equal(stored.Data, map[string]string{"Corefile": text, "other": "kubernetes"}) {
				t.Fatalf("%s: %s holds %q, want the Corefile %q", step.name, name, stored.Data, text)
			}
		}
	}
}

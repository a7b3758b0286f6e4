// Package kubectl tests the built kubectl-fleetdns against built servers and a real API server.
package kubectl

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.MainWithAPI(m) }

// result is how the command ended.
type result struct {
	t              *testing.T
	stdout, stderr string
	status         int
}

// fleetdns runs the command with none of the developer's environment. The kubeconfig may be empty.
func fleetdns(t *testing.T, kubeconfig string, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), filepath.Join(e2e.Root, "kubectl-fleetdns"), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig}, &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	r := result{t, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	t.Logf("%q\n%s%s", args, r.stderr, r.stdout)
	if strings.ContainsFunc(r.stdout+r.stderr, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }) {
		t.Errorf("the output is not plain text: %q", r.stdout+r.stderr)
	}
	return r
}

// expect checks the status, and that each pattern matches in the output.
func (r result) expect(status int, patterns ...string) result {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("got status %d, want %d", r.status, status)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(r.stderr + r.stdout) {
			r.t.Errorf("nothing matches %q", pattern)
		}
	}
	return r
}

func decode[T any](r result) (value T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &value); err != nil {
		r.t.Fatal(err)
	}
	return value
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	fleetdns(t, "", "--help").expect(0, "kubectl fleetdns compare", "--settle")
	for args, want := range map[string]string{
		"stats":                   `no command "stats"`,
		"compare --odl x":         "unknown flag: --odl",
		"compare -o yaml":         "table or json",
		"compare extra":           `does not take "extra"`,
		"compare --old 127.0.0.1": "needs --old and --new",
		"compare --old 127.0.0.1 --new 127.0.0.1:53":       "are both 127.0.0.1:53",
		"compare --old 127.0.0.1 --new a/b":                "--new: no kubeconfig",
		"compare --old 127.0.0.1 --new 127.0.0.2 --rate 0": "--rate must be",
		"compare --request-timeout soon":                   "timeout",
		"explain":                                          "explain needs a NAME",
		"explain a..b":                                     "not a DNS name",
		"explain a B":                                      `"B" is not a type`,
		"top --zone":                                       "top does not take --zone",
		"flush *.example.org":                              "flush --zone example.org",
		"status":                                           "--admin needs no cluster",
	} {
		fleetdns(t, "", strings.Fields(args)...).expect(2, want)
	}
}

func TestLinksNeitherCoreDNSNorTheClientset(t *testing.T) {
	t.Parallel()
	imports := e2e.Output(t, exec.Command("go", "list", "-deps", filepath.Join(e2e.Root, "build/kubectl-fleetdns")))
	if found := regexp.MustCompile(`github.com/coredns/.*|k8s.io/client-go/kubernetes.*`).FindString(imports); found != "" {
		t.Errorf("it links %s", found)
	}
}

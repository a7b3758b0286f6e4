// Package release tests what is shipped, as someone gets it who has only the repository:
// the image, the archive, "go install", and each plugin in another CoreDNS.
package release

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

const module = "github.com/fleetdns/fleetdns"

var (
	// repository has the working tree, committed or not, as its one commit.
	repository string
	committed  = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	// checkout is a clone of it. The tests that use it share its binaries, and take turns.
	checkout string
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "fleetdns-release-")
	if err == nil {
		err = setUp(dir)
	}
	status := 1
	if err == nil {
		status = m.Run()
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func setUp(dir string) error {
	repository, checkout = filepath.Join(dir, "fleetdns.git"), filepath.Join(dir, "checkout")
	// Nothing of the developer's applies: no make variable, no repository that a hook names, and no login.
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "GIT_") || name == "MAKEFLAGS" || name == "MAKELEVEL" || name == "IMAGE" {
			if err := os.Unsetenv(name); err != nil {
				return err
			}
		}
	}
	err := errors.Join(
		os.Setenv("GIT_CONFIG_GLOBAL", os.DevNull), os.Setenv("GIT_CONFIG_NOSYSTEM", "1"), os.Setenv("GIT_ALLOW_PROTOCOL", "file"),
		os.Setenv("PLATFORMS", runtime.GOOS+"/"+runtime.GOARCH), // any other is a cold build
		os.Setenv("DOCKER_CONFIG", dir), os.WriteFile(filepath.Join(dir, "config.json"), []byte("{}"), 0o600))
	if err != nil {
		return err
	}

	git := []string{"git", "--git-dir", repository, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.org"}
	date := committed.Format(time.RFC3339)
	for _, args := range [][]string{
		{"git", "init", "--bare", repository},
		append(git, "add", "--all"),
		append(git, "commit", "--message", "The working tree"),
		{"git", "clone", repository, checkout},
		{"go", "mod", "download"},
	} {
		cmd := command("../..", []string{"GIT_AUTHOR_DATE=" + date, "GIT_COMMITTER_DATE=" + date}, args...)
		if text, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, text)
		}
	}
	return nil
}

func command(dir string, env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	return cmd
}

// run runs a command in dir, with more in its environment, and returns its standard output.
func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := command(dir, env, args...)
	cmd.Stderr = &stderr
	text, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, text, &stderr)
	}
	return strings.TrimSpace(string(text))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// versionOf returns the versions that a binary reports, in the form of the default tag.
func versionOf(t *testing.T, binary string) string {
	t.Helper()
	text := run(t, "", nil, binary, "-version")
	versions := regexp.MustCompile(`^CoreDNS-(\S+)\n.*, (fleetdns-[^+\s]+)`).FindStringSubmatch(text)
	if versions == nil {
		t.Fatalf("want both versions, got %q", text)
	}
	return versions[1] + "-" + versions[2]
}

// expectToServe runs a whole fleetdns binary on the Corefile of "make run".
func expectToServe(t *testing.T, binary string) {
	t.Helper()
	dns := coredns.New(t).Start(binary, strings.NewReplacer(
		".:1053", ".:{dns}",
		"docs/sample-cluster", filepath.Join(checkout, "docs/sample-cluster"),
		"/etc/resolv.conf", upstream.Start(t, upstream.Answering("192.0.2.1")).Addr,
	).Replace(e2e.ReadFile(t, filepath.Join(checkout, "Corefile"))))
	dns.Expect("web.shop.svc.cluster.local A", "10.96.0.20")
	dns.Expect("example.org A", "192.0.2.1")
}

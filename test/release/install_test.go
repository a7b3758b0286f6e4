package release

import (
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// elsewhere returns an environment in which the go command fetches this module from the local
// repository, and keeps it out of the developer's module cache, which still supplies the others.
func elsewhere(t *testing.T) []string {
	t.Helper()
	owner, private := filepath.Dir(module), t.TempDir()
	linkAllBut(t, goEnv(t, "GOMODCACHE"), private, owner, "cache/download/"+owner, "cache/vcs")
	return []string{
		"GOMODCACHE=" + private,
		"GOFLAGS=-modcacherw " + goEnv(t, "GOFLAGS"),
		"GOPRIVATE=" + owner, "GONOPROXY=" + owner, "GONOSUMDB=" + owner, "GOWORK=off",
		"GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
}

func goEnv(t *testing.T, name string) string {
	t.Helper()
	return run(t, "", nil, "go", "env", name)
}

// cacheAsProxy returns a GOPROXY that serves what is in the developer's module cache.
func cacheAsProxy(t *testing.T) string {
	t.Helper()
	return "file://" + filepath.Join(goEnv(t, "GOMODCACHE"), "cache/download")
}

// linkAllBut fills a folder with links to all in another but some paths. Unpacking every module again would be slow.
func linkAllBut(t *testing.T, from, to string, paths ...string) {
	t.Helper()
	check(t, os.MkdirAll(to, 0o700))
	entries, err := os.ReadDir(from)
	check(t, err)
	for _, entry := range entries {
		excluded, below := false, []string(nil)
		for _, path := range paths {
			excluded = excluded || path == entry.Name()
			if rest, found := strings.CutPrefix(path, entry.Name()+"/"); found {
				below = append(below, rest)
			}
		}
		source, target := filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())
		if len(below) > 0 {
			linkAllBut(t, source, target, below...)
		} else if !excluded {
			check(t, os.Symlink(source, target))
		}
	}
}

func TestGoInstall(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	offline := append(elsewhere(t), "GOPROXY="+cacheAsProxy(t), "GOSUMDB=off", "GOBIN="+dir)
	run(t, dir, offline, "go", "install", "-ldflags=-s -w", module+"/build/coredns@latest")
	expectToServe(t, filepath.Join(dir, "coredns"))

	if left, _ := filepath.Glob(filepath.Join(goEnv(t, "GOMODCACHE"), module+"@v0.0.0-"+committed.Format("20060102150405")+"-*")); len(left) > 0 {
		t.Errorf("the test's version is in the developer's module cache: %s", left)
	}
}

func TestDist(t *testing.T) {
	run(t, checkout, nil, "make", "dist")
	dir := t.TempDir()
	for _, program := range []string{"coredns", "kubectl-fleetdns"} {
		archive := filepath.Join(checkout, "dist", fmt.Sprintf("%s_%s_%s_%s.tar.gz", program, defaultTag(t), runtime.GOOS, runtime.GOARCH))
		want := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(e2e.ReadFile(t, archive))), filepath.Base(archive))
		if got := e2e.ReadFile(t, archive+".sha256"); got != want {
			t.Errorf("the checksum is %q, want %q", got, want)
		}
		unzipped, err := gzip.NewReader(strings.NewReader(e2e.ReadFile(t, archive)))
		check(t, err)
		_, files := filesOf(t, unzipped)
		expectLicences(t, files, program)
		run(t, dir, nil, "tar", "-xzf", archive)
	}

	expectToServe(t, filepath.Join(dir, "coredns"))
	if usage := run(t, dir, nil, "./kubectl-fleetdns", "--help"); !strings.Contains(usage, "kubectl fleetdns status") {
		t.Errorf("the command's usage is\n%s", usage)
	}
	if changes := run(t, checkout, nil, "git", "status", "--porcelain"); changes != "" {
		t.Errorf("make dist changed the checkout:\n%s", changes)
	}
}

package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/command"
	"github.com/fleetdns/fleetdns/test/internal/filelock"
)

// Helm returns the path of helm: the one on PATH, or else conda-forge's, which it fetches into cache.
func Helm(t testing.TB, cache string) string {
	t.Helper()
	return tool(t, cache, "helm", "kubernetes-helm", "4.2.0")
}

// ApplyOnClient returns the flags with which Helm patches objects itself. Helm 3 always does, and has no such flag.
func ApplyOnClient(t testing.TB, cache string) []string {
	t.Helper()
	version, err := command.Output(exec.Command(Helm(t, cache), "version", "--template={{.Version}}"))
	must(t, err)
	if strings.Contains(version, "v3.") {
		return nil
	}
	return []string{"--server-side=false"}
}

// Prometheus returns the path of the server: the one on PATH, or else conda-forge's, which it fetches into cache.
func Prometheus(t testing.TB, cache string) string {
	t.Helper()
	return tool(t, cache, "prometheus", "prometheus", "2.34.0")
}

func tool(t testing.TB, cache, program, pkg, version string) string {
	t.Helper()
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	prefix, err := filepath.Abs(filepath.Join(cache, pkg+"-"+version))
	must(t, err)
	path := filepath.Join(prefix, "bin", program)
	err = filelock.Do(cache, pkg, func() error {
		if _, err := exec.LookPath(path); err == nil {
			return nil
		}
		// micromamba will not reuse the folder of an attempt that was interrupted.
		if err := os.RemoveAll(prefix); err != nil {
			return err
		}
		_, err := command.Output(exec.Command("micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", pkg+"="+version))
		return err
	})
	if err != nil {
		t.Fatalf("%s is not on PATH, and could not be fetched: %v", program, err)
	}
	return path
}

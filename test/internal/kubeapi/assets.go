package kubeapi

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/fleetdns/fleetdns/test/internal/filelock"
)

const (
	kubernetesVersion = "1.34.3"
	etcdVersion       = "3.4.16"
	setupEnvtest      = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"
)

// assets returns a folder with etcd and kube-apiserver, fetching them into cache if need be.
func assets(cache string) (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		if !hasServers(dir) {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS names %s, which lacks etcd or kube-apiserver", dir)
		}
		return dir, nil
	}

	if _, err := exec.LookPath("micromamba"); err == nil {
		prefix := filepath.Join(cache, "kubernetes-"+kubernetesVersion+"-etcd-"+etcdVersion)
		dir := filepath.Join(prefix, "bin")
		return dir, filelock.Do(cache, "kubernetes", func() error {
			if hasServers(dir) {
				return nil
			}
			// micromamba will not reuse the folder of an attempt that was interrupted.
			if err := os.RemoveAll(prefix); err != nil {
				return err
			}
			_, err := fetch("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge",
				"kubernetes-server="+kubernetesVersion, "etcd="+etcdVersion)
			return err
		})
	}

	minor := kubernetesVersion[:strings.LastIndex(kubernetesVersion, ".")]
	return fetch("go", "run", setupEnvtest, "use", minor+".x", "--print", "path", "--bin-dir", filepath.Join(cache, "envtest"))
}

func hasServers(dir string) bool {
	_, noEtcd := exec.LookPath(filepath.Join(dir, "etcd"))
	_, noAPIServer := exec.LookPath(filepath.Join(dir, "kube-apiserver"))
	return noEtcd == nil && noAPIServer == nil
}

func fetch(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("fetching etcd and kube-apiserver with %q: %w; or set KUBEBUILDER_ASSETS to a folder that has them", cmd, err)
	}
	return strings.TrimSpace(string(output)), nil
}

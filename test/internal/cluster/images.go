//go:build linux

package cluster

import (
	"archive/tar"
	"bytes"
	"maps"
	"net/http"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// PauseImage does nothing until it is stopped. It serves as the sandbox, and as any workload.
const PauseImage = Registry + "/pause:1"

// files gives, for each path in an image, the file on this machine that goes there.
type files map[string]string

var libraryPath = regexp.MustCompile(`(?m)\s(/\S+) \(0x`)

// withLibraries adds the loader and the libraries that the files need. Debian's shell stands in for
// conda-forge's programs, which need the loader although ldd calls them static.
func (f files) withLibraries() files {
	// ldd's status tells only that some file is not dynamic. A library that it misses stops the container.
	listing, _ := exec.Command("ldd", append(slices.Collect(maps.Values(f)), "/bin/sh")...).Output()
	for _, match := range libraryPath.FindAllStringSubmatch(string(listing), -1) {
		f[match[1]] = match[1]
	}
	return f
}

// PushArchive pushes an OCI archive to the node's registry as REPOSITORY:TAG, and returns its NAME:TAG@DIGEST.
// As with make push, the digest is that of an index.
func (c *Cluster) PushArchive(t testing.TB, archive, repositoryAndTag string) string {
	t.Helper()
	dir := t.TempDir()
	output(t, exec.Command("tar", "-xf", archive, "-C", dir))
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	digest, err := index.Digest()
	must(t, err)
	return c.push(t, Registry+"/"+repositoryAndTag, index) + "@" + digest.String()
}

// pushKubernetesImages gives the registry what the kubeadm on the node's path will ask for.
func (c *Cluster) pushKubernetesImages(t testing.TB) {
	t.Helper()
	pause := image(t, files{"/pause": c.program("pause")}, v1.Config{Entrypoint: []string{"/pause"}, User: "65535"})
	c.push(t, PauseImage, pause)

	version := c.Run(t, "kubeadm", "version", "-o", "short")
	for wanted := range strings.FieldsSeq(c.Run(t, "kubeadm", "config", "images", "list", "--kubernetes-version", version)) {
		mirrored := strings.Replace(wanted, "registry.k8s.io", Registry, 1)
		switch program, _, _ := strings.Cut(path.Base(wanted), ":"); program {
		case "etcd": // It runs outside the cluster.
		case "pause":
			c.push(t, mirrored, pause)
		case "coredns":
			// It runs as root, with the one capability that kubeadm's pod leaves it.
			c.push(t, mirrored, image(t, files{"/coredns": c.program("coredns")}, v1.Config{Entrypoint: []string{"/coredns"}}))
		default:
			content := files{"/usr/local/bin/" + program: c.Path("bin", program)}
			if program == "kube-proxy" {
				maps.Copy(content, iptables(t))
			}
			c.push(t, mirrored, image(t, content.withLibraries(), v1.Config{}))
		}
	}
}

func iptables(t testing.TB) files {
	t.Helper()
	program, err := exec.LookPath("xtables-nft-multi")
	must(t, err)
	extensions, err := filepath.Glob("/usr/lib/*/xtables/*.so")
	must(t, err)
	content := files{}
	for _, extension := range extensions {
		content[extension] = extension
	}
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			content["/usr/sbin/"+family+suffix] = program
		}
	}
	return content
}

// image makes an image of one layer. That is not compressed, which would cost more time than all else here.
func image(t testing.TB, content files, config v1.Config) v1.Image {
	t.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	must(t, archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}))
	for _, target := range slices.Sorted(maps.Keys(content)) {
		data := readFile(t, content[target])
		must(t, archive.WriteHeader(&tar.Header{Name: path.Clean(target)[1:], Mode: 0o755, Size: int64(len(data))}))
		_, err := archive.Write(data)
		must(t, err)
	}
	must(t, archive.Close())

	config.Env = []string{"PATH=/usr/local/bin:/usr/sbin"}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err := mutate.ConfigFile(base, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	whole, err := mutate.AppendLayers(base, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
	must(t, err)
	return whole
}

func (c *Cluster) push(t testing.TB, imageName string, content remote.Taggable) string {
	t.Helper()
	tag, err := name.NewTag(imageName, name.Insecure)
	must(t, err)
	transport := &http.Transport{DialContext: c.Dial}
	defer transport.CloseIdleConnections()
	must(t, remote.Push(tag, content, remote.WithTransport(transport), remote.WithContext(t.Context())))
	return imageName
}

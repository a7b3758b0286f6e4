//go:build linux

// Package container runs the image with skopeo, umoci and runc, as a kubelet and containerd
// would run a pod. It needs root.
package container

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Image is an image that a node has pulled.
type Image struct {
	ref    string // in an OCI layout
	config v1.Config
}

// Load copies the image out of an OCI archive. It fails the test if this machine cannot run it.
func Load(t testing.TB, archive string) *Image {
	t.Helper()
	for _, tool := range []string{"skopeo", "umoci", "runc"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Fatalf("running the image needs skopeo, umoci and runc: %v", err)
		}
	}
	if os.Geteuid() != 0 {
		t.Fatal("running the image needs root")
	}
	dir := t.TempDir()
	var filesystem unix.Statfs_t
	must(t, unix.Statfs(dir, &filesystem))
	if filesystem.Flags&unix.ST_NOSUID != 0 {
		t.Fatalf("%s is mounted nosuid, where file capabilities do not count: set TMPDIR", dir)
	}

	image := &Image{ref: filepath.Join(dir, "layout") + ":image"}
	run(t, "skopeo", "copy", "oci-archive:"+archive, "oci:"+image.ref)
	var file v1.ConfigFile
	must(t, json.Unmarshal(run(t, "skopeo", "inspect", "--config", "oci:"+image.ref), &file))
	image.config = file.Config
	return image
}

// unpack makes a bundle, and returns its configuration, which has the image's user, environment and folder.
func (i *Image) unpack(t testing.TB, bundle string) *specs.Spec {
	t.Helper()
	run(t, "umoci", "unpack", "--image", i.ref, bundle)
	text, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	must(t, err)
	spec := new(specs.Spec)
	must(t, json.Unmarshal(text, spec))
	return spec
}

func run(t testing.TB, name string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(name, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return output
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

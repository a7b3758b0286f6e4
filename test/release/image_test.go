package release

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/buildinfo"
	"debug/elf"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// savedImage returns the one image of the checkout's dist/image.tar.
func savedImage(t *testing.T) (v1.Descriptor, v1.Image) {
	t.Helper()
	dir := t.TempDir()
	run(t, dir, nil, "tar", "-xf", filepath.Join(checkout, "dist/image.tar"))
	index, err := layout.ImageIndexFromPath(dir)
	check(t, err)
	manifest, err := index.IndexManifest()
	check(t, err)
	if len(manifest.Manifests) != 1 {
		t.Fatalf("want one image, got %v", manifest.Manifests)
	}
	image, err := index.Image(manifest.Manifests[0].Digest)
	check(t, err)
	return manifest.Manifests[0], image
}

// defaultTag returns the tag that goes with the binary for this machine.
func defaultTag(t *testing.T) string {
	t.Helper()
	binary := filepath.Join(checkout, "dist", runtime.GOOS+"_"+runtime.GOARCH, "coredns")
	if _, err := os.Stat(binary); err != nil {
		run(t, checkout, nil, "make", "dist")
	}
	return versionOf(t, binary)
}

func TestImage(t *testing.T) {
	printed := run(t, checkout, nil, "make", "image")
	descriptor, image := savedImage(t)
	check(t, validate.Image(image))
	expectLikeStock(t, image, runtime.GOARCH)

	want := "localhost/fleetdns/coredns:" + defaultTag(t)
	if got := descriptor.Annotations; got["io.containerd.image.name"] != want || got["org.opencontainers.image.ref.name"] != defaultTag(t) {
		t.Errorf("the image is named %v, want %s", got, want)
	}
	if !strings.HasSuffix(printed, want+"@"+descriptor.Digest.String()) {
		t.Errorf("make image does not end with the name and digest:\n%s", printed)
	}

	tag, err := name.NewTag(want)
	check(t, err)
	forDocker, err := tarball.ImageFromPath(filepath.Join(checkout, "dist/image.tar"), &tag)
	check(t, err)
	check(t, validate.Image(forDocker, validate.Fast))
}

func TestSameCommitSameBytes(t *testing.T) {
	run(t, checkout, nil, "make", "image", "dist")

	// Later, in another folder, by someone with other habits.
	other := t.TempDir()
	run(t, other, nil, "git", "clone", "--config", "core.abbrev=20", repository, ".")
	run(t, other, nil, "git", "tag", "v0.9.0")
	check(t, os.WriteFile(filepath.Join(other, "notes"), nil, 0o600))
	habits := []string{"TZ=Asia/Tokyo", "GOFLAGS=-buildvcs=true -tags=other", "GOAMD64=v2", "GOARM64=v8.1", "CGO_ENABLED=1", "GOEXPERIMENT=jsonv2"}
	run(t, other, habits, "sh", "-c", "umask 077 && make image dist")

	archives, _ := filepath.Glob(filepath.Join(checkout, "dist", "*.tar*"))
	if len(archives) != 5 {
		t.Errorf("want the image, two archives and their checksums, got %s", archives)
	}
	for _, archive := range archives {
		if e2e.ReadFile(t, archive) != e2e.ReadFile(t, filepath.Join(other, "dist", filepath.Base(archive))) {
			t.Errorf("%s differs", filepath.Base(archive))
		}
	}
}

func expectLikeStock(t *testing.T, image v1.Image, arch string) {
	t.Helper()
	file, err := image.ConfigFile()
	check(t, err)
	if c := file.Config; !slices.Equal(c.Entrypoint, []string{"/coredns"}) || len(c.Cmd) > 0 || c.User != "65532:65532" || c.WorkingDir != "/" {
		t.Errorf("the configuration is %+v", c)
	}
	if file.OS != "linux" || file.Architecture != arch || !file.Created.Equal(committed) {
		t.Errorf("it is for %s and dated %s, want linux/%s and %s", file.Platform(), file.Created, arch, committed)
	}

	headers, contents := filesOf(t, mutate.Extract(image))
	// This is what setcap writes for cap_net_bind_service=+ep.
	capability := "\x01\x00\x00\x02\x00\x04" + strings.Repeat("\x00", 14)
	if h := headers["coredns"]; h.Mode != 0o755 || h.Uid != 0 || h.PAXRecords["SCHILY.xattr.security.capability"] != capability {
		t.Errorf("/coredns is %+v", h)
	}
	if link := headers["usr/bin/coredns"].Linkname; filepath.Join("/usr/bin", link) != "/coredns" {
		t.Errorf("/usr/bin/coredns leads to %q", link)
	}
	expectProgram(t, contents["coredns"], arch)
	expectLicences(t, contents, "coredns")

	var roots []string
	for block, rest := pem.Decode(contents["etc/ssl/certs/ca-certificates.crt"]); block != nil; block, rest = pem.Decode(rest) {
		root, err := x509.ParseCertificate(block.Bytes)
		check(t, err)
		roots = append(roots, root.Subject.CommonName)
	}
	for _, root := range []string{"DigiCert Global Root G2", "Microsoft RSA Root Certificate Authority 2017", "ISRG Root X1"} {
		if !slices.Contains(roots, root) {
			t.Errorf("%s is not among the %d roots", root, len(roots))
		}
	}
}

func expectProgram(t *testing.T, program []byte, arch string) {
	t.Helper()
	parsed, err := elf.NewFile(bytes.NewReader(program))
	check(t, err)
	if want := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[arch]; parsed.Machine != want || parsed.Section(".interp") != nil {
		t.Errorf("the binary is for %s, want a static one for %s", parsed.Machine, want)
	}
	info, err := buildinfo.Read(bytes.NewReader(program))
	check(t, err)
	for _, dep := range info.Deps {
		if strings.Contains(dep.Path, "go-containerregistry") {
			t.Errorf("%s is in the binary", dep.Path)
		}
	}
}

// filesOf reads a tar archive, and closes it.
func filesOf(t *testing.T, archive io.ReadCloser) (headers map[string]tar.Header, contents map[string][]byte) {
	t.Helper()
	headers, contents = map[string]tar.Header{}, map[string][]byte{}
	defer archive.Close()
	for files := tar.NewReader(archive); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return headers, contents
		}
		check(t, err)
		headers[header.Name] = *header
		contents[header.Name], err = io.ReadAll(files)
		check(t, err)
	}
}

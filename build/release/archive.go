package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing/fstest"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// defaultName has a host, so that a node which lacks the image does not pull a stranger's.
const defaultName = "localhost/fleetdns/coredns"

// saveArchives packs the server for this system, and the command for each of the platforms.
func (r release) saveArchives(arch string, platforms []string) error {
	if err := r.saveArchive("coredns", runtime.GOOS, arch); err != nil {
		return err
	}
	for _, platform := range platforms {
		goos, arch, found := strings.Cut(platform, "/")
		if !found {
			return fmt.Errorf("the platform %q is not of the form darwin/arm64", platform)
		}
		if err := r.saveArchive("kubectl-fleetdns", goos, arch); err != nil {
			return err
		}
	}
	return nil
}

// saveArchive writes an archive of a program and its licences, and a checksum in the form that sha256sum reads.
func (r release) saveArchive(program, goos, arch string) error {
	content, err := licences(program, goos, arch)
	if err != nil {
		return err
	}
	binary, err := r.compile(program, goos, arch)
	if err != nil {
		return err
	}
	content[program] = &fstest.MapFile{Mode: 0o755, Data: binary}
	archive, err := gzippedTarOf(content, r.created)
	if err != nil {
		return err
	}
	path := filepath.Join(r.dir, fmt.Sprintf("%s_%s_%s_%s.tar.gz", program, r.version, goos, arch))
	if err := writeFile(path, archive); err != nil {
		return err
	}
	if err := writeFile(path+".sha256", fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(archive), filepath.Base(path))); err != nil {
		return err
	}
	fmt.Printf("%s\n%[1]s.sha256\n", path)
	return nil
}

// saveImage writes image.tar.
func (r release) saveImage(imageName, arch string) error {
	tag, err := r.parseName(cmp.Or(imageName, defaultName))
	if err != nil {
		return err
	}
	image, err := r.image(arch)
	if err != nil {
		return err
	}
	content, err := ociLayout(image, tag, v1.Platform{OS: "linux", Architecture: arch})
	if err != nil {
		return err
	}
	archive, tarErr := tarOf(content, r.created)
	digest, digestErr := image.Digest()
	if err := errors.Join(tarErr, digestErr); err != nil {
		return err
	}
	path := filepath.Join(r.dir, "image.tar")
	if err := writeFile(path, archive); err != nil {
		return err
	}
	fmt.Printf("%s: %s@%s\n", path, tag.Name(), digest)
	return nil
}

// ociLayout returns the files of an OCI image layout, and the manifest.json that "docker load" reads.
func ociLayout(image v1.Image, tag name.Tag, platform v1.Platform) (files, error) {
	dir, err := os.MkdirTemp("", "fleetdns-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	oci, err := layout.Write(dir, empty.Index)
	if err != nil {
		return nil, err
	}
	names := map[string]string{"org.opencontainers.image.ref.name": tag.TagStr(), "io.containerd.image.name": tag.Name()}
	manifest, err := image.Manifest()
	if err := errors.Join(err, oci.AppendImage(image, layout.WithPlatform(platform), layout.WithAnnotations(names))); err != nil {
		return nil, err
	}

	forDocker := tarball.Descriptor{Config: "blobs/sha256/" + manifest.Config.Digest.Hex, RepoTags: []string{tag.Name()}}
	for _, layer := range manifest.Layers {
		forDocker.Layers = append(forDocker.Layers, "blobs/sha256/"+layer.Digest.Hex)
	}
	dockerManifest, _ := json.Marshal(tarball.Manifest{forDocker}) // strings cannot fail
	content := files{"manifest.json": file(dockerManifest)}
	return content, fs.WalkDir(os.DirFS(dir), ".", func(name string, item fs.DirEntry, err error) error {
		if err == nil && !item.IsDir() {
			content[name] = file(nil)
			content[name].Data, err = os.ReadFile(filepath.Join(dir, name))
		}
		return err
	})
}

// files are the members of an archive, by path. They are made up in memory, so that no owner,
// mode or time of the build machine's gets into one.
type files = fstest.MapFS

func file(data []byte) *fstest.MapFile { return &fstest.MapFile{Mode: 0o644, Data: data} }

// tarOf adds the folders that the paths imply, and sorts the members by name.
func tarOf(content files, modified time.Time) ([]byte, error) {
	err := fs.WalkDir(content, ".", func(name string, _ fs.DirEntry, err error) error {
		content[name] = cmp.Or(content[name], &fstest.MapFile{Mode: fs.ModeDir | 0o755})
		content[name].ModTime = modified
		return err
	})
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	err = errors.Join(err, w.AddFS(content), w.Close())
	return archive.Bytes(), err
}

func gzippedTarOf(content files, modified time.Time) ([]byte, error) {
	archive, err := tarOf(content, modified)
	if err != nil {
		return nil, err
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err = w.Write(archive)
	err = errors.Join(err, w.Close())
	return compressed.Bytes(), err
}

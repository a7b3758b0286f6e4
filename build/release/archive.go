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
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// defaultName has a host, so that a node which lacks the image does not pull a stranger's.
const defaultName = "localhost/fleetdns/coredns"

// saveBinary writes an archive of the binary and its licences, and a checksum in the form that sha256sum reads.
func (r release) saveBinary(goos, arch string) error {
	texts, err := licences(goos, arch)
	if err != nil {
		return err
	}
	program, err := r.compile(goos, arch)
	if err != nil {
		return err
	}
	archive, err := gzippedTarOf(r.created, append([]entry{file("coredns", 0o755, program)}, texts...)...)
	if err != nil {
		return err
	}
	path := filepath.Join(r.dir, fmt.Sprintf("coredns_%s_%s_%s.tar.gz", r.version, goos, arch))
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
	entries, err := ociLayout(image, tag, v1.Platform{OS: "linux", Architecture: arch})
	if err != nil {
		return err
	}
	archive, tarErr := tarOf(r.created, entries...)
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
func ociLayout(image v1.Image, tag name.Tag, platform v1.Platform) (entries []entry, err error) {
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
	entries = []entry{folder("blobs", 0o755), folder("blobs/sha256", 0o755), file("manifest.json", 0o644, dockerManifest)}
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, item fs.DirEntry, err error) error {
		if err == nil && !item.IsDir() {
			var data []byte
			data, err = os.ReadFile(filepath.Join(dir, name))
			entries = append(entries, file(name, 0o644, data))
		}
		return err
	})
	return entries, err
}

// entry is a member of a tar archive. Entries are made up in memory, so that no owner, mode or
// time of the build machine's gets into one.
type entry struct {
	tar.Header
	data []byte
}

func file(name string, mode int64, data []byte) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: int64(len(data))}, data}
}

func folder(name string, mode int64) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode}}
}

func symlink(name, target string) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

func tarOf(modified time.Time, entries ...entry) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		e.ModTime = modified
		if err := w.WriteHeader(&e.Header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}

func gzippedTarOf(modified time.Time, entries ...entry) ([]byte, error) {
	archive, err := tarOf(modified, entries...)
	if err != nil {
		return nil, err
	}
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err = w.Write(archive)
	err = errors.Join(err, w.Close())
	return compressed.Bytes(), err
}

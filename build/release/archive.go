package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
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
func ociLayout(image v1.Image, tag name.Tag, platform v1.Platform) ([]entry, error) {
	descriptor, descriptorErr := partial.Descriptor(image)
	manifest, manifestErr := image.RawManifest()
	config, configErr := image.RawConfigFile()
	layers, layersErr := image.Layers()
	if err := errors.Join(descriptorErr, manifestErr, configErr, layersErr); err != nil {
		return nil, err
	}

	entries := []entry{folder("blobs", 0o755), folder("blobs/sha256", 0o755)}
	addBlob := func(data []byte) (path string) {
		path = fmt.Sprintf("blobs/sha256/%x", sha256.Sum256(data))
		entries = append(entries, file(path, 0o644, data))
		return path
	}
	addBlob(manifest)
	forDocker := tarball.Descriptor{Config: addBlob(config), RepoTags: []string{tag.Name()}}
	for _, layer := range layers {
		compressed, err := layer.Compressed()
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(compressed)
		if err := errors.Join(err, compressed.Close()); err != nil {
			return nil, err
		}
		forDocker.Layers = append(forDocker.Layers, addBlob(data))
	}

	descriptor.Platform = &platform
	descriptor.Annotations = map[string]string{
		"org.opencontainers.image.ref.name": tag.TagStr(),
		"io.containerd.image.name":          tag.Name(),
	}
	index, indexErr := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{*descriptor}})
	dockerManifest, dockerErr := json.Marshal(tarball.Manifest{forDocker})
	return append(entries,
		file("index.json", 0o644, index),
		file("manifest.json", 0o644, dockerManifest),
		file("oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)),
	), errors.Join(indexErr, dockerErr)
}

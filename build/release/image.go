package main

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"encoding/pem"
	"io"
	"io/fs"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// image builds the image for an architecture. Its settings are those of CoreDNS's own.
func (r release) image(arch string) (v1.Image, error) {
	texts, err := licences("coredns", "linux", arch)
	if err != nil {
		return nil, err
	}
	program, err := r.compile("coredns", "linux", arch)
	if err != nil {
		return nil, err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		Created:      v1.Time{Time: r.created},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint:   []string{"/coredns"},
			User:         "65532:65532", // numeric, or runAsNonRoot refuses it
			WorkingDir:   "/",
			Env:          []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
			ExposedPorts: map[string]struct{}{"53/tcp": {}, "53/udp": {}},
			Labels: map[string]string{
				"org.opencontainers.image.title":    "fleetdns",
				"org.opencontainers.image.version":  r.version,
				"org.opencontainers.image.revision": r.commit,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	if image, err = r.addLayer(image, "CA roots and users", systemFiles()); err != nil {
		return nil, err
	}
	if image, err = r.addLayer(image, "licences", texts); err != nil {
		return nil, err
	}
	return r.addLayer(image, "coredns", programFiles(program))
}

func (r release) addLayer(image v1.Image, comment string, content files) (v1.Image, error) {
	// With no date in it, a layer that has not changed is shared between versions.
	compressed, err := gzippedTarOf(content, time.Unix(0, 0))
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: r.created}, CreatedBy: comment}})
}

// systemFiles takes the place of a base image.
func systemFiles() files {
	return files{
		"etc/group":                         file([]byte("root:x:0:\nnonroot:x:65532:\n")),
		"etc/passwd":                        file([]byte("root:x:0:0:root:/:/sbin/nologin\nnonroot:x:65532:65532:nonroot:/home/nonroot:/sbin/nologin\n")),
		"etc/ssl/certs/ca-certificates.crt": file(caRoots()),
		"home/nonroot":                      {Mode: fs.ModeDir | 0o700, Sys: &tar.Header{Uid: 65532, Gid: 65532}},
		"tmp":                               {Mode: fs.ModeDir | fs.ModeSticky | 0o777},
	}
}

// caRoots returns Mozilla's roots, as of the module's version in go.mod. PEM cannot say that a
// root is distrusted from some date on. Such a root stays, since its older certificates are valid.
func caRoots() (text []byte) {
	for root := range bundle.Roots() {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
	}
	return text
}

func programFiles(program []byte) files {
	capability := map[string]string{"SCHILY.xattr.security.capability": netBindService()}
	return files{
		"coredns": {Mode: 0o755, Data: program, Sys: &tar.Header{PAXRecords: capability}},
		// OpenShift's DaemonSet looks for it on PATH.
		"usr/bin/coredns": {Mode: fs.ModeSymlink | 0o777, Data: []byte("../../coredns")},
	}
}

// netBindService returns what "setcap cap_net_bind_service=+ep" stores: a vfs_cap_data of
// linux/capability.h, which is little-endian everywhere. A user other than root needs it for
// port 53, because Kubernetes gives a container no ambient capabilities.
func netBindService() string {
	const revision2, effective, capNetBindService = 0x02000000, 1, 10
	data := make([]byte, 20)
	binary.LittleEndian.PutUint32(data[0:], revision2|effective)
	binary.LittleEndian.PutUint32(data[4:], 1<<capNetBindService) // the permitted set
	return string(data)
}

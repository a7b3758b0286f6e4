package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

// moduleWith makes a module with one linked package, whose files each hold their own name.
func moduleWith(t *testing.T, name, linked string, names ...string) linkedPackage {
	t.Helper()
	content := fstest.MapFS{linked + "/code.go": {}}
	for _, f := range names {
		content[f] = &fstest.MapFile{Data: []byte(f)}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, content); err != nil {
		t.Fatal(err)
	}
	return linkedPackage{name, dir, filepath.Join(dir, linked)}
}

// members describes each member of the archive of some files.
func members(t *testing.T, content files, describe func(*tar.Header, []byte) string) (got []string) {
	t.Helper()
	archive, err := tarOf(content, time.Unix(9, 0))
	for r := tar.NewReader(bytes.NewReader(archive)); err == nil; {
		var header *tar.Header
		if header, err = r.Next(); err == nil {
			var data []byte
			data, err = io.ReadAll(r)
			got = append(got, describe(header, data))
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return got
}

func TestOwnersModesAndTimes(t *testing.T) {
	content := systemFiles()
	maps.Copy(content, programFiles(nil))
	got := members(t, content, func(h *tar.Header, _ []byte) string {
		return fmt.Sprintf("%s%s %o %d:%d %d %d", h.Name, h.Linkname, h.Mode, h.Uid, h.Gid, h.ModTime.Unix(), len(h.PAXRecords))
	})
	for _, want := range []string{
		"coredns 755 0:0 9 1", "etc/ 755 0:0 9 0", "etc/passwd 644 0:0 9 0", "home/nonroot/ 700 65532:65532 9 0",
		"tmp/ 1777 0:0 9 0", "usr/bin/coredns../../coredns 777 0:0 9 0",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q is not in %q", want, got)
		}
	}
}

func TestLicenceTree(t *testing.T) {
	tree, err := licenceTree([]linkedPackage{
		moduleWith(t, "example.org/b@v2.0.0", "pkg", "COPYING", "MIT-LICENCE.txt", "README.md", "checklicense.sh", "license/doc.go"),
		moduleWith(t, "example.org/a@v1.0.0", "borrowed/deep", "LICENSE", "NOTICE.txt", "borrowed/LICENSE", "borrowed/deep/license.go", "unlinked/LICENSE"),
	})
	if err != nil {
		t.Fatal(err)
	}
	got := members(t, tree, func(h *tar.Header, data []byte) string { return h.Name + " " + string(data) })
	want := []string{
		"licenses/ ",
		"licenses/example.org/ ",
		"licenses/example.org/a@v1.0.0/ ",
		"licenses/example.org/a@v1.0.0/LICENSE LICENSE",
		"licenses/example.org/a@v1.0.0/NOTICE.txt NOTICE.txt",
		"licenses/example.org/a@v1.0.0/borrowed/ ",
		"licenses/example.org/a@v1.0.0/borrowed/LICENSE borrowed/LICENSE",
		"licenses/example.org/b@v2.0.0/ ",
		"licenses/example.org/b@v2.0.0/COPYING COPYING",
		"licenses/example.org/b@v2.0.0/MIT-LICENCE.txt MIT-LICENCE.txt",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestEachModuleWithoutALicenceIsNamed(t *testing.T) {
	unlicensed := []linkedPackage{
		moduleWith(t, "example.org/bare@v1.0.0", "pkg"),
		moduleWith(t, "example.org/notice@v1.0.0", "pkg", "NOTICE"),
		moduleWith(t, "example.org/source@v1.0.0", "pkg", "license.go"),
		moduleWith(t, "example.org/borrower@v1.0.0", "pkg", "pkg/LICENSE"),
	}
	_, err := licenceTree(append(unlicensed, moduleWith(t, "example.org/good@v1.0.0", "pkg", "LICENSE.md")))
	if err == nil || strings.Contains(err.Error(), "example.org/good") {
		t.Fatalf("got %v", err)
	}
	for _, m := range unlicensed {
		if !strings.Contains(err.Error(), m.module) {
			t.Errorf("%s is not named in: %v", m.module, err)
		}
	}
}

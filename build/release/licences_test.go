package main

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// moduleWith makes a module with one linked package, whose files each hold their own name.
func moduleWith(t *testing.T, name, linked string, files ...string) module {
	t.Helper()
	content := fstest.MapFS{linked + "/code.go": {}}
	for _, f := range files {
		content[f] = &fstest.MapFile{Data: []byte(f)}
	}
	m := module{name: name, dir: t.TempDir(), folders: map[string]bool{".": true}}
	if err := os.CopyFS(m.dir, content); err != nil {
		t.Fatal(err)
	}
	addWithParents(m.folders, linked)
	return m
}

func TestLicenceTree(t *testing.T) {
	entries, err := licenceTree([]module{
		moduleWith(t, "example.org/b@v2.0.0", "pkg", "COPYING", "MIT-LICENCE.txt", "README.md", "checklicense.sh", "license/doc.go"),
		moduleWith(t, "example.org/a@v1.0.0", "borrowed/deep", "LICENSE", "NOTICE.txt", "borrowed/LICENSE", "borrowed/deep/license.go", "unlinked/LICENSE"),
	})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range entries {
		got = append(got, e.Name+" "+string(e.data))
	}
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
	unlicensed := []module{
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
		if !strings.Contains(err.Error(), m.name) {
			t.Errorf("%s is not named in: %v", m.name, err)
		}
	}
}

package release

import (
	"bytes"
	"debug/buildinfo"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// expectLicences compares the files of an image or archive with the list of modules that the linker put in its binary.
func expectLicences(t *testing.T, files map[string][]byte, program string) {
	t.Helper()
	info, err := buildinfo.Read(bytes.NewReader(files[program]))
	check(t, err)
	linked := []string{"go@" + strings.TrimPrefix(info.GoVersion, "go")}
	for _, dep := range info.Deps {
		linked = append(linked, dep.Path+"@"+dep.Version)
	}

	licensed := map[string]bool{}
	for name, text := range files {
		below, isLicence := strings.CutPrefix(name, "licenses/")
		if !isLicence || len(text) == 0 {
			continue
		}
		at := slices.IndexFunc(linked, func(module string) bool { return strings.HasPrefix(below, module+"/") })
		if at < 0 {
			t.Errorf("%s belongs to no module of the binary", name)
		} else if base := strings.TrimPrefix(below, linked[at]+"/"); strings.HasPrefix(base, "LICENSE") || base == "COPYING" {
			licensed[linked[at]] = true
		}
	}
	for _, module := range linked {
		if !licensed[module] {
			t.Errorf("the licence of %s is missing", module)
		}
	}
	if program != "coredns" {
		return
	}

	// The first has its licence at its top. The second also has one for code that it has borrowed.
	for module, name := range map[string]string{"github.com/coredns/coredns": "LICENSE", "github.com/aws/smithy-go": "internal/sync/singleflight/LICENSE"} {
		version, dir, _ := strings.Cut(run(t, checkout, nil, "go", "list", "-m", "-f", "{{.Version}} {{.Dir}}", module), " ")
		if string(files["licenses/"+module+"@"+version+"/"+name]) != e2e.ReadFile(t, filepath.Join(dir, name)) {
			t.Errorf("%s of %s is missing or changed", name, module)
		}
	}
}

func TestModuleWithoutALicenceStopsTheBuild(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run(t, dir, nil, "git", "clone", repository, ".")
	check(t, os.Mkdir(filepath.Join(dir, "bare"), 0o700))
	for name, text := range map[string]string{
		"bare/go.mod":           "module example.org/bare\n",
		"bare/bare.go":          "package bare\n",
		"build/coredns/bare.go": "package main\n\nimport _ \"example.org/bare\"\n",
	} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	run(t, dir, nil, "go", "mod", "edit", "-require=example.org/bare@v1.2.3", "-replace=example.org/bare=./bare")

	for _, target := range []string{"image", "dist"} {
		output, err := command(dir, nil, "make", "--assume-old=generate", target).CombinedOutput()
		if text := string(output); err == nil || !strings.Contains(text, "no LICENSE") || !strings.Contains(text, "example.org/bare@v1.2.3") {
			t.Errorf("make %s does not fail with the module's name: %v\n%s", target, err, text)
		}
	}
	if written, _ := filepath.Glob(filepath.Join(dir, "dist", "*")); len(written) > 0 {
		t.Errorf("it wrote %s", written)
	}
}

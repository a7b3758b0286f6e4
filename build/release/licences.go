package main

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// licencesDir is at the top of both the image and the archive.
const licencesDir = "licenses"

var (
	licenceName = regexp.MustCompile(`(?i)^(\w+[-_]|un)?(licen[cs]e|copying)([-._].*)?$`)
	// Some licences ask that these go with them.
	noticeName = regexp.MustCompile(`(?i)^(notice|copyright|patents)([-._].*)?$`)
	// A package may have a license.go.
	sourceName = regexp.MustCompile(`\.(go|sh|py|ya?ml|json)$`)
)

// module is one that has code in the binary.
type module struct {
	// name is PATH@VERSION.
	name, dir string
	// folders are its linked packages and all above them, relative to dir. Borrowed code keeps its own licence in one of them.
	folders map[string]bool
}

// licences returns the licences of Go and of each other module that is linked into the binary for a platform.
func licences(goos, arch string) ([]entry, error) {
	modules, err := linkedModules(goos, arch)
	if err != nil {
		return nil, err
	}
	return licenceTree(modules)
}

func linkedModules(goos, arch string) ([]module, error) {
	toolchain, err := goCommand(goos, arch, "env", "GOVERSION", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("asking for Go's version and folder: %w", err)
	}
	version, root, _ := strings.Cut(strings.TrimSpace(string(toolchain)), "\n")
	modules := map[string]module{"go": {name: "go@" + strings.TrimPrefix(version, "go"), dir: root, folders: map[string]bool{".": true}}}

	const format = "{{if and .Module (not .Module.Main)}}{{.Module.Path}}@{{.Module.Version}}\t{{.Module.Dir}}\t{{.Dir}}{{end}}"
	listing, err := goCommand(goos, arch, "list", "-deps", "-f", format, mainPackage).Output()
	if err != nil {
		return nil, fmt.Errorf("listing the packages for %s/%s: %w", goos, arch, err)
	}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		name, moduleDir, packageDir := fields[0], fields[1], fields[2]
		if _, seen := modules[name]; !seen {
			modules[name] = module{name: name, dir: moduleDir, folders: map[string]bool{".": true}}
		}
		addWithParents(modules[name].folders, path.Join(".", filepath.ToSlash(strings.TrimPrefix(packageDir, moduleDir))))
	}
	return slices.Collect(maps.Values(modules)), nil
}

// licenceTree gives each module a folder. The entries are sorted, with each folder before its content.
func licenceTree(modules []module) ([]entry, error) {
	var entries []entry
	var unlicensed []string
	folders := map[string]bool{}
	for _, m := range modules {
		texts, err := m.legalTexts()
		if err != nil {
			return nil, fmt.Errorf("reading the licence of %s: %w", m.name, err)
		}
		licensed := false
		for name, text := range texts {
			licensed = licensed || path.Dir(name) == "." && licenceName.MatchString(name)
			target := path.Join(licencesDir, m.name, name)
			entries = append(entries, file(target, 0o644, text))
			addWithParents(folders, path.Dir(target))
		}
		if !licensed {
			unlicensed = append(unlicensed, fmt.Sprintf("%s (in %s)", m.name, m.dir))
		}
	}
	if len(unlicensed) > 0 {
		slices.Sort(unlicensed)
		return nil, fmt.Errorf("these modules are linked in, and have no LICENSE or COPYING file to ship:\n  %s", strings.Join(unlicensed, "\n  "))
	}
	for name := range folders {
		entries = append(entries, folder(name, 0o755))
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, nil
}

// legalTexts returns the licences and notices by their paths in the module.
func (m module) legalTexts() (map[string][]byte, error) {
	texts := map[string][]byte{}
	for folder := range m.folders {
		files, err := os.ReadDir(filepath.Join(m.dir, folder))
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			if f.IsDir() || !isLegalText(f.Name()) {
				continue
			}
			name := path.Join(folder, f.Name())
			if texts[name], err = os.ReadFile(filepath.Join(m.dir, name)); err != nil {
				return nil, err
			}
		}
	}
	return texts, nil
}

func isLegalText(name string) bool {
	return (licenceName.MatchString(name) || noticeName.MatchString(name)) && !sourceName.MatchString(name)
}

// addWithParents adds a relative path, and each folder above it but ".".
func addWithParents(folders map[string]bool, name string) {
	for ; name != "."; name = path.Dir(name) {
		folders[name] = true
	}
}

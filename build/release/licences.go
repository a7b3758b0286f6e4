package main

import (
	"fmt"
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

// linkedPackage is one that has code in the binary.
type linkedPackage struct {
	// module is PATH@VERSION, and lies in moduleDir.
	module, moduleDir, dir string
}

// licences returns the licences of Go and of each other module that is linked into a program for a platform.
func licences(program, goos, arch string) (files, error) {
	toolchain, err := goCommand(goos, arch, "env", "GOVERSION", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("asking for Go's version and folder: %w", err)
	}
	version, root, _ := strings.Cut(strings.TrimSpace(string(toolchain)), "\n")
	linked := []linkedPackage{{"go@" + strings.TrimPrefix(version, "go"), root, root}}

	const format = "{{if and .Module (not .Module.Main)}}{{.Module.Path}}@{{.Module.Version}}\t{{.Module.Dir}}\t{{.Dir}}{{end}}"
	listing, err := goCommand(goos, arch, "list", "-deps", "-f", format, "./build/"+program).Output()
	if err != nil {
		return nil, fmt.Errorf("listing the packages for %s/%s: %w", goos, arch, err)
	}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		linked = append(linked, linkedPackage{fields[0], fields[1], fields[2]})
	}
	return licenceTree(linked)
}

// licenceTree gives each module a folder.
func licenceTree(linked []linkedPackage) (files, error) {
	tree := files{}
	var unlicensed []string
	for _, p := range linked {
		licensed, err := p.addLegalTexts(tree)
		if err != nil {
			return nil, fmt.Errorf("reading the licence of %s: %w", p.module, err)
		}
		if name := fmt.Sprintf("%s (in %s)", p.module, p.moduleDir); !licensed && !slices.Contains(unlicensed, name) {
			unlicensed = append(unlicensed, name)
		}
	}
	if len(unlicensed) > 0 {
		return nil, fmt.Errorf("these modules are linked in, and have no LICENSE or COPYING file to ship:\n  %s", strings.Join(unlicensed, "\n  "))
	}
	return tree, nil
}

// addLegalTexts looks in the package's folder and in each above it, since borrowed code keeps its own
// licence in one of them. It reports whether the top of the module has a licence.
func (p linkedPackage) addLegalTexts(tree files) (licensed bool, _ error) {
	folder := "."
	for step := range strings.SplitSeq(filepath.ToSlash(strings.TrimPrefix(p.dir, p.moduleDir)), "/") {
		folder = path.Join(folder, step)
		entries, err := os.ReadDir(filepath.Join(p.moduleDir, folder))
		if err != nil {
			return false, err
		}
		for _, entry := range entries {
			name := entry.Name()
			if entry.IsDir() || sourceName.MatchString(name) || !licenceName.MatchString(name) && !noticeName.MatchString(name) {
				continue
			}
			text, err := os.ReadFile(filepath.Join(p.moduleDir, folder, name))
			if err != nil {
				return false, err
			}
			tree[path.Join(licencesDir, p.module, folder, name)] = file(text)
			licensed = licensed || folder == "." && licenceName.MatchString(name)
		}
	}
	return licensed, nil
}

package manifests

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// found is a file as a scan saw it.
type found struct {
	path string
	info fs.FileInfo
}

// scan returns the file at path, or the manifests in the folder at path and below, in order of name.
func scan(path string) ([]found, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return scanFolder(path, []fs.FileInfo{info})
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is neither a file nor a folder", path)
	default:
		return []found{{path, info}}, nil
	}
}

// scanFolder follows symlinks, as ConfigMap volumes need, but not back into one of parents.
func scanFolder(folder string, parents []fs.FileInfo) ([]found, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var files []found
	for _, entry := range entries {
		// Editors' swap files and a ConfigMap volume's internals start with a dot. A kustomization need have no kind.
		if strings.HasPrefix(entry.Name(), ".") || strings.HasPrefix(entry.Name(), "kustomization.") {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist): // just deleted, or a dangling link
		case err != nil:
			return nil, err
		case info.IsDir() && !slices.ContainsFunc(parents, func(p fs.FileInfo) bool { return os.SameFile(p, info) }):
			below, err := scanFolder(path, append(parents, info))
			if err != nil {
				return nil, err
			}
			files = append(files, below...)
		case !info.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			files = append(files, found{path, info})
		}
	}
	return files, nil
}

// sameVersion reports whether two looks at a path saw the same content. Nil means no file.
func sameVersion(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}

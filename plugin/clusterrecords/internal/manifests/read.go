package manifests

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

const (
	maxFileSize = 1024 * mebibyte
	// copiesOfFile is how often a file is in memory at one time: as it is, as JSON, and as objects.
	copiesOfFile = 3
)

var errNotRegular = errors.New("it is a pipe, a socket or a device, not a file")

// readText returns the content of a file, unless reading it could block or exhaust the memory.
func readText(f found, memory *memoryGuard) ([]byte, error) {
	size := f.info.Size()
	if !f.info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: %w", f.path, errNotRegular)
	}
	if size > maxFileSize {
		return nil, fmt.Errorf("%s: the file has %d bytes, and the limit is %d MiB", f.path, size, maxFileSize/mebibyte)
	}
	if err := memory.spend(copiesOfFile * int(size)); err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}

	// Opening would block if a pipe has taken the file's place since the scan.
	opened, err := os.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	text := make([]byte, size)
	if _, err := io.ReadFull(io.NewSectionReader(opened, 0, size), text); err != nil {
		return nil, &os.PathError{Op: "read", Path: f.path, Err: err}
	}
	return text, nil
}

// isChartTemplate reports whether a file is below the templates folder of a Helm chart.
func isChartTemplate(path string) bool {
	for folder := filepath.Dir(path); folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if filepath.Base(folder) != "templates" {
			continue
		}
		if _, err := os.Stat(filepath.Join(folder, "..", "Chart.yaml")); err == nil {
			return true
		}
	}
	return false
}

// whySkipped returns why a file that gave an error is no manifest at all, or "" if it is a broken one.
func whySkipped(path string, err error) string {
	switch {
	case mayPass(err):
		return ""
	case isChartTemplate(path):
		return place{path: path}.String() + `: it is a Helm template; serve the output of "helm template"`
	case errors.Is(err, errNoManifest), errors.Is(err, errNotRegular):
		return err.Error()
	default:
		return ""
	}
}

// mayPass reports whether an error may go away with no change to the file.
func mayPass(err error) bool {
	_, fromSystem := errors.AsType[*os.PathError](err)
	return fromSystem || errors.Is(err, errNoMemory)
}

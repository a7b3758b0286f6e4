package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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

const (
	maxFileSize = 1024 * mebibyte
	// copiesOfFile is how often a file may be in memory at one time: as it is, as UTF-8, and as decoded strings.
	copiesOfFile = 3
)

var errNotRegular = errors.New("it is a pipe, a socket or a device, not a file")

// readText returns the content of a file, unless reading it could block or exhaust the memory.
func readText(f found, unindexed int) ([]byte, error) {
	size := f.info.Size()
	if !f.info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: %w", f.path, errNotRegular)
	}
	if size > maxFileSize {
		return nil, fmt.Errorf("%s: the file has %d bytes, and the limit is %d MiB", f.path, size, maxFileSize/mebibyte)
	}
	if err := checkMemory(unindexed + copiesOfFile*int(size)); err != nil {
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
	return toUTF8(text), nil
}

// toUTF8 reads UTF-16 too, to which Windows PowerShell redirects. It lets Latin-1 pass, since nothing that DNS reads is outside ASCII.
func toUTF8(text []byte) []byte {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // it replaces what it cannot decode
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	return bytes.ToValidUTF8(text, []byte("?"))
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
	case isTransient(err):
		return ""
	case isChartTemplate(path):
		return place{path: path}.String() + `: it is a Helm template; serve the output of "helm template"`
	case errors.Is(err, errNoManifest), errors.Is(err, errNotRegular):
		return err.Error()
	default:
		return ""
	}
}

// isTransient reports whether an error may go away with no change to the file.
func isTransient(err error) bool {
	_, fromSystem := errors.AsType[*os.PathError](err)
	return fromSystem || errors.Is(err, errNoMemory)
}

const (
	mebibyte = 1 << 20
	// byteCost and valueCost are the most memory that decoding takes for a byte of text, and for a key or value.
	byteCost, valueCost = 16, 400
	// memoryShare is how much of Go's memory limit may be live. The rest is for garbage and for queries.
	memoryShare = 0.75
	// readingGOGC lets garbage grow with what is live, as far as the memory limit allows.
	readingGOGC = 200
)

var errNoMemory = errors.New("there is not enough memory to read this file")

// checkMemory fails unless so many more bytes fit. Without a memory limit, anything does.
func checkMemory(wanted int) error {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/gomemlimit:bytes"}, {Name: "/gc/gogc:percent"}}
	fits := func() bool {
		metrics.Read(samples)
		return float64(samples[0].Value.Uint64())+float64(wanted) <= memoryShare*float64(samples[1].Value.Uint64())
	}
	if fits() {
		// The binary keeps garbage to a fixed size, and sets that again after each collection.
		// Here that would make the time grow with the square of what is read.
		if samples[2].Value.Uint64() < readingGOGC && os.Getenv("GOGC") == "" {
			debug.SetGCPercent(readingGOGC)
		}
		return nil
	}
	// What the last collection found may have died since.
	if runtime.GC(); fits() {
		return nil
	}
	return fmt.Errorf("%w within Go's limit of %d MiB; split it, or raise the memory limit", errNoMemory, samples[1].Value.Uint64()/mebibyte)
}

// decodingCost counts on there being no value without one of these signs.
func decodingCost(text []byte) int {
	cost := byteCost * len(text)
	for _, sign := range []string{",", ":", "[", "{", "-", "?"} {
		cost += valueCost * bytes.Count(text, []byte(sign))
	}
	return cost
}

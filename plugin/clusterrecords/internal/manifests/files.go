package manifests

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// fileSet is the last good content of each file. One goroutine uses it at a time.
type fileSet struct {
	paths     []string
	selectors slim.Selectors

	files map[string]*file
	// unreadable holds the error of each of paths that could not be scanned last time.
	unreadable map[string]string

	// unindexed is the indexCost of the objects that have been read since the index was last filled.
	unindexed int
	// skipped are the files that this load or refresh has found to be no manifests.
	skipped shortList
}

type file struct {
	// origin is the position in fileSet.paths of the path that led here.
	origin int
	// seen is the file at the last scan, and read is the version last read. Nil means absent.
	seen, read fs.FileInfo
	entries    []entry
	// fault is why the file is broken, or "".
	fault string
	// retryAt is when to read the same version again. It is zero if that could not help.
	retryAt time.Time
}

// load reads every file for the first time.
func (s *fileSet) load() error {
	defer s.logSkipped()
	for origin, path := range s.paths {
		files, err := scan(path)
		if err != nil {
			return err
		}
		if len(files) == 0 {
			log.Warningf("%s has no .yaml, .yml or .json file", path)
		}
		for _, f := range files {
			if f.info.Size() == 0 && f.info.Mode().IsRegular() {
				log.Warningf("%s is empty", f.path)
			}
			entries, err := s.readFile(f, f.path != path)
			if err != nil {
				return err
			}
			s.files[f.path] = &file{origin: origin, seen: f.info, read: f.info, entries: entries}
		}
	}
	return nil
}

// readFile returns the objects of a file. With maySkip, one that is no manifest has none, and is no error.
func (s *fileSet) readFile(f found, maySkip bool) (entries []entry, err error) {
	var warnings []string
	text, err := readText(f, s.unindexed)
	if err == nil {
		entries, warnings, err = parse(f.path, text, s.selectors, s.unindexed)
	}
	logWarnings(warnings)
	s.unindexed += indexCost(entries)
	if err != nil && maySkip {
		if reason := whySkipped(f.path, err); reason != "" {
			s.skipped.add("Skipping %s", reason)
			return nil, nil
		}
	}
	return entries, err
}

func (s *fileSet) logSkipped() {
	logWarnings(s.skipped.lines("Skipping those, ", " files that are no manifests"))
	s.skipped = shortList{}
}

// refresh takes in what has changed, and reports whether the objects may have.
func (s *fileSet) refresh() (changed bool) {
	defer s.logSkipped()
	present := s.rescan()
	for path, f := range s.files {
		if _, failed := s.unreadable[s.paths[f.origin]]; failed {
			continue
		}
		// Act only on what has held still since the last scan, so that a file
		// which is being written, or replaced in two steps, is not taken half done.
		settled := sameVersion(f.seen, present[path])
		f.seen = present[path]
		switch {
		case !settled:
		case f.seen == nil:
			delete(s.files, path)
			changed = true
		case !sameVersion(f.seen, f.read), !f.retryAt.IsZero() && !time.Now().Before(f.retryAt):
			changed = s.reread(path, f) || changed
		}
	}
	return changed
}

// rescan returns the files that exist now, and adds the new ones to the set, unread.
func (s *fileSet) rescan() map[string]fs.FileInfo {
	present := map[string]fs.FileInfo{}
	for origin, path := range s.paths {
		files, err := scan(path)
		if err != nil {
			if s.unreadable[path] != err.Error() {
				log.Errorf("Keeping the last good data of %s: %v", path, err)
			}
			s.unreadable[path] = err.Error()
			continue
		}
		delete(s.unreadable, path)
		for _, f := range files {
			present[f.path] = f.info
			if s.files[f.path] == nil {
				s.files[f.path] = &file{origin: origin}
			}
		}
	}
	return present
}

var errEmptied = errors.New("the file is empty; to drop its objects, delete it or leave a comment in it")

// memoryRetryInterval is long because such an attempt fills the heap. One that cannot open its file costs nothing.
const memoryRetryInterval = time.Minute

func (s *fileSet) reread(path string, f *file) (ok bool) {
	// A file that is named in the Corefile, or whose objects are served, is meant to be a manifest.
	entries, err := s.readFile(found{path, f.seen}, path != s.paths[f.origin] && len(f.entries) == 0)
	if now, statErr := os.Stat(path); statErr != nil || !sameVersion(now, f.seen) {
		return false // it changed under the read, and a later scan will come back to it
	}
	if err == nil && f.seen.Size() == 0 && len(f.entries) > 0 {
		// "kubectl get > file" empties the file at once, and leaves it so if it fails.
		err = fmt.Errorf("%s: %w", path, errEmptied)
	}
	if err == nil {
		*f = file{origin: f.origin, seen: f.seen, read: f.seen, entries: entries}
		return true
	}

	if isNews := err.Error() != f.fault || !sameVersion(f.seen, f.read); isNews {
		log.Errorf("Keeping the last good data of a broken file: %v", err)
	}
	f.read, f.fault, f.retryAt = f.seen, err.Error(), time.Time{}
	if errors.Is(err, errNoMemory) {
		f.retryAt = time.Now().Add(memoryRetryInterval)
	} else if isTransient(err) {
		f.retryAt = time.Now()
	}
	return false
}

func (s *fileSet) countBroken() int {
	count := len(s.unreadable)
	for _, f := range s.files {
		if f.fault != "" {
			count++
		}
	}
	return count
}

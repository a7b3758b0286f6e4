package manifests

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// fileSet is the last good content of each file. One goroutine uses it at a time.
type fileSet struct {
	paths     []string
	selectors slim.Selectors

	files map[string]*file
	// unreadable holds the error of each of paths that could not be scanned last time.
	unreadable map[string]string
}

type file struct {
	// origin is the position in fileSet.paths of the path that led here.
	origin int
	// seen is the file at the last scan, and read is the version last read. Nil means absent.
	seen, read fs.FileInfo
	entries    []entry
	broken     bool
}

func newFileSet(paths []string, selectors slim.Selectors) *fileSet {
	return &fileSet{paths: paths, selectors: selectors, files: map[string]*file{}, unreadable: map[string]string{}}
}

// load reads every file for the first time.
func (s *fileSet) load() error {
	for origin, path := range s.paths {
		files, err := scan(path)
		if err != nil {
			return err
		}
		if len(files) == 0 {
			log.Warningf("%s has no .yaml, .yml or .json file", path)
		}
		for _, f := range files {
			if f.info.Size() == 0 {
				log.Warningf("%s is empty", f.path)
			}
			entries, err := s.readFile(f.path)
			if err != nil {
				return err
			}
			s.files[f.path] = &file{origin: origin, seen: f.info, read: f.info, entries: entries}
		}
	}
	return nil
}

func (s *fileSet) readFile(path string) ([]entry, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	entries, warnings, err := parse(path, text, s.selectors)
	for _, warning := range warnings {
		log.Warning(warning)
	}
	return entries, err
}

// refresh takes in what has changed, and reports whether the objects may have.
func (s *fileSet) refresh() (changed bool) {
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
		case !sameVersion(f.seen, f.read):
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

func (s *fileSet) reread(path string, f *file) (ok bool) {
	entries, err := s.readFile(path)
	if now, statErr := os.Stat(path); statErr != nil || !sameVersion(now, f.seen) {
		return false // it changed under the read, and a later scan will come back to it
	}
	if f.seen.Size() == 0 && len(f.entries) > 0 {
		// "kubectl get > file" empties the file at once, and leaves it so if it fails.
		err = fmt.Errorf("%s: %w", path, errEmptied)
	}
	f.read, f.broken = f.seen, err != nil
	if err != nil {
		log.Errorf("Keeping the last good data of a broken file: %v", err)
		return false
	}
	f.entries = entries
	return true
}

func (s *fileSet) countBroken() int {
	count := len(s.unreadable)
	for _, f := range s.files {
		if f.broken {
			count++
		}
	}
	return count
}

// merge returns the objects of all files. As with kubectl apply, the last of a name wins.
func (s *fileSet) merge() map[index.Kind][]index.Object {
	type identity struct {
		kind index.Kind
		key  index.Key
	}
	paths := slices.Sorted(maps.Keys(s.files))
	slices.SortStableFunc(paths, func(a, b string) int { return s.files[a].origin - s.files[b].origin })

	latest := map[identity]entry{}
	inUse := map[string]struct{}{}
	for _, path := range paths {
		for _, e := range s.files[path].entries {
			id := identity{e.kind, e.key}
			if earlier, twice := latest[id]; twice && e.kind != index.Namespaces && e.kind != index.ImportSlices {
				log.Warningf("%s: %s %s replaces the one at %s", e.place, e.kind, e.key, earlier.place)
			}
			latest[id] = e
			if e.kind != index.Namespaces {
				inUse[e.key.Namespace] = struct{}{}
			}
		}
	}

	objects := map[index.Kind][]index.Object{}
	for _, e := range latest {
		if e.object != nil {
			objects[e.kind] = append(objects[e.kind], e.object)
		}
	}
	// People seldom write Namespaces down. One that is only used has just the label that all have.
	for name := range inUse {
		key := index.Key{Name: name}
		_, declared := latest[identity{index.Namespaces, key}]
		if !declared && s.selectors.For(index.Namespaces).Matches(labels.Set{core.LabelMetadataName: name}) {
			objects[index.Namespaces] = append(objects[index.Namespaces], &index.Namespace{Key: key})
		}
	}
	return objects
}

// Package manifests fills an index from YAML and JSON files, and follows edits to them.
package manifests

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

var log = clog.NewWithPlugin("clusterrecords")

// pollInterval is how often the files are looked at. Polling, unlike notification, sees
// every way to change one: renames, a ConfigMap's symlink swap, network file systems.
const pollInterval = 250 * time.Millisecond

// Source is a set of files and folders. Follow and Stop must not be called at the same time.
type Source struct {
	index  *index.Index
	files  *fileSet
	broken atomic.Int64
	// warned is what was last said about the files as a whole. It is not repeated at each edit.
	warned []string

	stop    context.CancelFunc // nil while edits are not followed
	stopped sync.WaitGroup
}

// New reads the paths into x. Any broken file is an error.
func New(x *index.Index, paths []string, selectors slim.Selectors) (*Source, error) {
	s := &Source{index: x, files: newFileSet(paths, selectors)}
	if err := s.files.load(); err != nil {
		return nil, err
	}
	s.publish()
	return s, nil
}

// Follow starts following edits. Files hold all kinds at once, so which are wanted does not matter.
func (s *Source) Follow(index.Kinds) {
	if s.stop != nil {
		return
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.stopped.Go(func() {
		ticker := time.NewTicker(pollInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				s.poll()
			}
		}
	})
}

// Stop undoes Follow. The index keeps its data.
func (s *Source) Stop() {
	if s.stop != nil {
		s.stop()
		s.stopped.Wait()
		s.stop = nil
	}
}

// Broken returns the number of files and paths whose last good data is being served.
func (s *Source) Broken() int { return int(s.broken.Load()) }

func (s *Source) poll() {
	if s.files.refresh() {
		s.publish()
	}
	s.broken.Store(int64(s.files.countBroken()))
}

func (s *Source) publish() {
	objects, warnings := s.files.merge()
	s.index.Update(func(d *index.Draft) {
		for kind := range index.AllKinds.All() {
			d.Replace(kind, objects[kind])
		}
	})
	s.files.memory.reserved = 0

	snapshot := s.index.Snapshot()
	warnings = append(warnings, unserved(snapshot)...)
	for _, warning := range warnings {
		if !slices.Contains(s.warned, warning) {
			log.Warning(warning)
		}
	}
	s.warned = warnings
	log.Infof("Serving %d Services and %d EndpointSlices from %d manifest file(s)",
		snapshot.Count(index.Services), snapshot.Count(index.Slices), len(s.files.files))
}

// Package manifests fills an index from YAML and JSON files, and follows edits to them.
package manifests

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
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
	stop   func() // nil while edits are not followed
}

// New reads the paths into x. Any broken file is an error.
func New(x *index.Index, paths []string, selectors slim.Selectors) (*Source, error) {
	s := &Source{index: x, files: &fileSet{paths: paths, selectors: selectors, files: map[string]*file{}, unreadable: map[string]string{}}}
	if err := s.files.load(); err != nil {
		return nil, err
	}
	s.publish()
	return s, nil
}

// Follow starts following edits. Files hold all kinds at once, so which are wanted does not matter.
func (s *Source) Follow(index.Kinds) {
	if s.stop == nil {
		s.stop = lifecycle.Go(func(ctx context.Context) { wait.Until(s.poll, pollInterval, ctx.Done()) })
	}
}

// Stop undoes Follow. The index keeps its data.
func (s *Source) Stop() {
	if s.stop != nil {
		s.stop()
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
	s.files.unindexed = 0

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

// merge returns the objects of all files, and warnings about the whole. As with kubectl apply, the last of a name wins.
func (s *fileSet) merge() (objects map[index.Kind][]index.Object, warnings []string) {
	type identity struct {
		kind index.Kind
		key  index.Key
	}
	paths := slices.Sorted(maps.Keys(s.files))
	slices.SortStableFunc(paths, func(a, b string) int { return s.files[a].origin - s.files[b].origin })

	var replaced shortList
	latest := map[identity]*entry{}
	inUse := map[string]struct{}{}
	for _, path := range paths {
		for i := range s.files[path].entries {
			e := &s.files[path].entries[i]
			id := identity{e.kind, e.key}
			if earlier := latest[id]; earlier != nil && e.kind != index.Namespaces {
				replaced.add("%s: %s %s replaces the one at %s", e.place, e.kind, e.key, earlier.place)
			}
			latest[id] = e
			if e.kind == index.Slices {
				delete(latest, identity{index.ImportSlices, e.key}) // if this one is imported too, that entry follows
			}
			if e.kind != index.Namespaces {
				inUse[e.key.Namespace] = struct{}{}
			}
		}
	}

	objects = map[index.Kind][]index.Object{}
	for _, e := range latest {
		if e.object != nil {
			objects[e.kind] = append(objects[e.kind], e.object)
		}
	}
	// People seldom write Namespaces down. One that is only used has just the label that all have.
	for name := range inUse {
		key := index.Key{Name: name}
		declared := latest[identity{index.Namespaces, key}] != nil
		if !declared && s.selectors.For(index.Namespaces).Matches(labels.Set{core.LabelMetadataName: name}) {
			objects[index.Namespaces] = append(objects[index.Namespaces], &index.Namespace{Key: key})
		}
	}
	return objects, replaced.lines("", " objects that replace an earlier one")
}

// unserved says which Services have no records, for want of what a cluster would add to them.
func unserved(snapshot *index.Snapshot) (warnings []string) {
	var noAddress, noSlices shortList
	for _, service := range snapshot.Local.Services() {
		switch {
		case service.Headless && len(service.Slices) == 0:
			noSlices.add("%s", service.Key)
		case !service.Headless && !service.ExternalName && len(service.ClusterIPs) == 0:
			noAddress.add("%s", service.Key)
		}
	}
	if noAddress.count > 0 {
		warnings = append(warnings, fmt.Sprintf("No address is served for %d Service(s) without spec.clusterIP: %s. "+
			`Only a cluster allocates one: set it in the file, or serve the output of "kubectl get svc,endpointslices -A -o yaml"`,
			noAddress.count, strings.Join(noAddress.lines("", ""), ", ")))
	}
	if noSlices.count > 0 {
		warnings = append(warnings, fmt.Sprintf("No address is served for %d headless Service(s) without an EndpointSlice: %s. "+
			"Only a cluster selects pods: add a slice with the label %s set to the Service's name",
			noSlices.count, strings.Join(noSlices.lines("", ""), ", "), discovery.LabelServiceName))
	}
	return warnings
}

package manifests

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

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
			if earlier := latest[id]; earlier != nil && e.kind != index.Namespaces && e.kind != index.ImportSlices {
				replaced.add(func() string {
					return fmt.Sprintf("%s: %s %s replaces the one at %s", e.place, e.kind, e.key, earlier.place)
				})
			}
			latest[id] = e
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
			noSlices.add(service.String)
		case !service.Headless && !service.ExternalName && len(service.ClusterIPs) == 0:
			noAddress.add(service.String)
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

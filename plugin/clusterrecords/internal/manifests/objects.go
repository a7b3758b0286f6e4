package manifests

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	kubejson "sigs.k8s.io/json"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// entry is one object of a file.
type entry struct {
	kind  index.Kind
	key   index.Key
	place place
	// object is nil if a selector hides it or it gives no records.
	object index.Object
}

// indexCost returns about how many bytes it takes to put entries into the index.
func indexCost(entries []entry) (cost int) {
	const perObject, perEndpoint = 350, 50
	for _, e := range entries {
		cost += perObject
		if slice, isSlice := e.object.(*index.Slice); isSlice {
			cost += perEndpoint * slice.All().Len()
		}
	}
	return cost
}

// apiKinds are the kinds that are read. The group tells a Service from, say, Knative's.
var apiKinds = map[string]struct {
	group string
	new   func() meta.Object
	kinds index.Kinds
}{
	"Namespace":     {core.GroupName, func() meta.Object { return new(core.Namespace) }, index.KindsOf(index.Namespaces)},
	"Service":       {core.GroupName, func() meta.Object { return new(core.Service) }, index.KindsOf(index.Services)},
	"Pod":           {core.GroupName, func() meta.Object { return new(core.Pod) }, index.KindsOf(index.Pods)},
	"EndpointSlice": {discovery.GroupName, func() meta.Object { return new(discovery.EndpointSlice) }, index.KindsOf(index.Slices, index.ImportSlices)},
	"ServiceImport": {mcs.GroupName, func() meta.Object { return new(mcs.ServiceImport) }, index.KindsOf(index.Imports)},
}

func (p *parser) object(d document, kind, version string) error {
	if ours, err := p.isOurs(d, kind, version); !ours {
		return err
	}
	if err := p.checkMemory(decodingCost(d.text)); err != nil {
		return err
	}
	known := apiKinds[kind]
	object := known.new()
	if err := p.decode(d, kind, object); err != nil {
		return err
	}
	if names := object.GetLabels(); kind == "EndpointSlice" && names[discovery.LabelServiceName]+names[mcs.LabelServiceName] == "" {
		p.warn(d, "EndpointSlice %s belongs to no Service: it lacks the label %s", slim.Key(object), discovery.LabelServiceName)
	}
	for indexKind := range known.kinds.All() {
		if err := p.add(d, kind, indexKind, object); err != nil {
			return err
		}
	}
	return nil
}

// isOurs reports whether a document is of a kind that is read. A near miss is an error, not another kind.
func (p *parser) isOurs(d document, kind, version string) (bool, error) {
	group, _, grouped := strings.Cut(version, "/")
	for name, known := range apiKinds {
		switch {
		case !strings.EqualFold(name, kind):
		case grouped && group != known.group && strings.Contains(group, "."): // someone else's kind
		case name != kind:
			return false, errorAt(d.line, "kind %q must be written %q", kind, name)
		case grouped && group != known.group:
			return false, errorAt(d.line, "%s: apiVersion %.100q has the wrong group", kind, version)
		default:
			return true, nil
		}
	}
	switch gvk := schema.FromAPIVersionAndKind(version, kind); {
	case kind == "Endpoints":
		p.warn(d, "Endpoints are not read; write an EndpointSlice")
	case builtIn.IsVersionRegistered(gvk.GroupVersion()) && !builtIn.Recognizes(gvk):
		p.warn(d, "ignoring kind %.100q, which %s does not have", kind, version)
	}
	return false, nil
}

// builtIn knows all kinds of the groups that are read, so any other kind in those is misspelt.
var builtIn = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(core.AddToScheme(scheme), discovery.AddToScheme(scheme)))
	return scheme
}()

func (p *parser) warn(d document, format string, args ...any) {
	p.warnings.add("%s: %s", place{p.path, d.line}, fmt.Sprintf(format, args...))
}

func (p *parser) add(d document, apiKind string, kind index.Kind, object meta.Object) error {
	e := entry{kind: kind, key: slim.Key(object), place: place{p.path, d.line}}
	if p.selectors.For(kind).Matches(labels.Set(object.GetLabels())) {
		var flaws []slim.Flaw
		e.object, flaws = slim.Object(kind, object)
		for _, flaw := range flaws {
			if !flaw.Tolerable {
				return errorAt(d.line, "%s %s: %s", apiKind, e.key, flaw)
			}
			p.warn(d, "%s %s: %s", apiKind, e.key, flaw)
		}
	}
	if e.object != nil || kind != index.ImportSlices {
		p.entries = append(p.entries, e)
		p.unindexed += indexCost([]entry{e})
	}
	return nil
}

// decode fills object, and gives it the defaults that an API server would.
func (p *parser) decode(d document, kind string, object meta.Object) error {
	unknown, err := unmarshal(d.text, object)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return errorAt(d.line, "%s: %s must be %s, not %s", kind, mismatch.Field, describe(mismatch.Type), mismatch.Value)
	} else if err != nil {
		return errorAt(d.line, "%s: %w", kind, err)
	}
	for _, stray := range unknown {
		// It may be a newer Kubernetes' field, but is more likely misspelt or in the wrong place.
		p.warn(d, "%s %s: ignoring %v", kind, object.GetName(), stray)
	}

	namespace, namespaceField := cmp.Or(object.GetNamespace(), meta.NamespaceDefault), "metadata.namespace"
	object.SetNamespace(namespace)
	if kind == "Namespace" {
		namespace, namespaceField = object.GetName(), "metadata.name"
		object.SetNamespace("")
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{core.LabelMetadataName: namespace}))
	}
	if object.GetName() == "" && object.GetGenerateName() == "" {
		return errorAt(d.line, "%s has no metadata.name", kind)
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return errorAt(d.line, "%s: %s %q is not a valid name for a namespace", kind, namespaceField, namespace)
	}
	if object.GetName() == "" {
		object.SetName(object.GetGenerateName() + place{p.path, d.line}.String())
	}
	return nil
}

func unmarshal(text []byte, object meta.Object) (unknownFields []error, err error) {
	pod, isPod := object.(*core.Pod)
	if !isPod {
		return kubejson.UnmarshalStrict(text, object, kubejson.DisallowUnknownFields)
	}
	// DNS reads nothing of a pod's spec, so nothing in it should stop a start.
	return nil, kubejson.UnmarshalCaseSensitivePreserveInts(text, &struct {
		Metadata *meta.ObjectMeta `json:"metadata"`
		Status   *core.PodStatus  `json:"status"`
	}{&pod.ObjectMeta, &pod.Status})
}

// describe names a Go type as the author of a manifest knows it.
func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a mapping"
	default:
		return "a whole number"
	}
}

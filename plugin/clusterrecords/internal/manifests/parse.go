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
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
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

type place struct {
	path string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return p.path
	}
	return fmt.Sprintf("%s:%d", p.path, p.line)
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

// parse returns the objects in a file's text. An error names the file and the line.
func parse(path string, text []byte, selectors slim.Selectors) ([]entry, error) {
	p := parser{path: path, selectors: selectors}
	err := eachDocument(text, func(d document) error { return p.document(d, "", 0) })
	if err == nil {
		return p.entries, nil
	}
	at := place{path: path}
	if fault := new(lineError); errors.As(err, &fault) {
		at.line = fault.line
	}
	return nil, fmt.Errorf("%s: %w", at, err)
}

type parser struct {
	path      string
	selectors slim.Selectors
	entries   []entry
}

// document reads an object or a list. The items of a ServiceList and the like have an implied kind.
func (p *parser) document(d document, impliedKind string, depth int) error {
	kind := cmp.Or(d.text("kind"), impliedKind)
	if itemKind, isList := strings.CutSuffix(kind, "List"); isList || d.isSequence() {
		if _, ours := apiKinds[itemKind]; itemKind != "" && !ours {
			return nil
		}
		// One list may hold others. Beyond that, a YAML alias could make a list hold itself.
		if depth > 1 {
			return &lineError{d.line(""), "lists are nested too deeply"}
		}
		items, ok := d.items()
		if !ok {
			return &lineError{d.line("items"), kind + " has no list of items"}
		}
		return visitAll(items, func(item document) error { return p.document(item, itemKind, depth+1) })
	}
	if kind == "" {
		// kubectl prints a list's kind last, so this is also how a file that was cut short looks.
		return &lineError{d.line(""), "this is not a Kubernetes object, or is cut short: it has no kind"}
	}

	known, ours := apiKinds[kind]
	group, _, grouped := strings.Cut(d.text("apiVersion"), "/")
	if !ours || grouped && group != known.group {
		return nil
	}
	object := known.new()
	if err := decode(d, kind, object); err != nil {
		return err
	}
	for indexKind := range known.kinds.All() {
		if err := p.add(d, kind, indexKind, object); err != nil {
			return err
		}
	}
	return nil
}

// decode fills object, and gives it the defaults that an API server would.
func decode(d document, kind string, object meta.Object) error {
	text, err := d.json()
	if err == nil {
		err = kubejson.Unmarshal(text, object)
	}
	var (
		located  *lineError
		mismatch *json.UnmarshalTypeError
	)
	switch {
	case errors.As(err, &located):
		return err
	case errors.As(err, &mismatch):
		field := jsonDocument{raw: text}.fieldBefore(int(mismatch.Offset))
		return &lineError{d.line(field), fmt.Sprintf("%s: %s must be %s, not %s", kind, field, describe(mismatch.Type), mismatch.Value)}
	case err != nil:
		return &lineError{d.line(""), fmt.Sprintf("%s: %v", kind, err)}
	}

	namespace, namespaceField := cmp.Or(object.GetNamespace(), meta.NamespaceDefault), "metadata.namespace"
	object.SetNamespace(namespace)
	if kind == "Namespace" {
		namespace, namespaceField = object.GetName(), "metadata.name"
		object.SetNamespace("")
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{core.LabelMetadataName: namespace}))
	}
	if object.GetName() == "" && object.GetGenerateName() == "" {
		return &lineError{d.line("metadata"), kind + " has no metadata.name"}
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return &lineError{d.line(namespaceField), fmt.Sprintf("%s: %s %q is not a valid name for a namespace", kind, namespaceField, namespace)}
	}
	return nil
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

func (p *parser) add(d document, apiKind string, kind index.Kind, object meta.Object) error {
	at := place{p.path, d.line("")}
	if object.GetName() == "" {
		object.SetName(object.GetGenerateName() + at.String())
	}
	e := entry{kind: kind, key: slim.Key(object), place: at}

	if p.selectors.For(kind).Matches(labels.Set(object.GetLabels())) {
		var flaws []slim.Flaw
		e.object, flaws = slim.Object(kind, object)
		for _, flaw := range flaws {
			fault := &lineError{d.line(flaw.Field), fmt.Sprintf("%s %s: %s", apiKind, e.key, flaw)}
			if !flaw.Tolerable {
				return fault
			}
			log.Warningf("%s: %v", place{p.path, fault.line}, fault)
		}
	}
	p.entries = append(p.entries, e)
	return nil
}

package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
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

// indexCost is about how many bytes it takes to put the entry into the index.
func (e entry) indexCost() int {
	const perObject, perAddress = 300, 80
	switch object := e.object.(type) {
	case *index.Slice:
		return perObject + perAddress*object.All().Len()
	case *index.Service:
		return perObject + perAddress*(len(object.ClusterIPs)+len(object.External))
	case *index.Pod:
		return perObject + perAddress*len(object.Addrs)
	default:
		return perObject
	}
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
func parse(path string, text []byte, selectors slim.Selectors, memory *memoryGuard) (entries []entry, warnings []string, err error) {
	p := parser{path: path, selectors: selectors, memory: memory}
	reserved := memory.reserved
	if err = p.file(text); err == nil {
		// The entries are kept for as long as the file is served, so they should have no spare capacity.
		return slices.Clone(p.entries), p.warnings.lines(path+": ", " warnings"), nil
	}
	memory.reserved = reserved
	at := place{path: path}
	if fault, ok := errors.AsType[*lineError](err); ok {
		at.line = fault.line
	}
	return nil, nil, fmt.Errorf("%s: %w", at, err)
}

type parser struct {
	path      string
	selectors slim.Selectors
	memory    *memoryGuard
	faults    []valueFault

	entries  []entry
	warnings shortList
}

func (p *parser) file(text []byte) (err error) {
	// A bug that one file brings out, here or in a decoder, must not stop the answers from the others.
	defer func() {
		if cause := recover(); cause != nil {
			err = errorAt(0, "the file could not be read, which is a bug: %v", cause)
		}
	}()
	documents, err := p.read(text)
	if err != nil {
		return err
	}
	return p.documents(documents, "", 0)
}

func (p *parser) documents(documents []*document, impliedKind string, depth int) error {
	for i, d := range documents {
		documents[i] = nil // so that a long List shrinks as its objects grow
		if err := p.document(d, impliedKind, depth); err != nil {
			return err
		}
	}
	return nil
}

// maxListDepth lets one list hold others, as "jq --slurp" makes of several dumps.
const maxListDepth = 2

// document reads an object or a list. The items of a ServiceList and the like have an implied kind.
func (p *parser) document(d *document, impliedKind string, depth int) error {
	kind := cmp.Or(d.kind, impliedKind)
	if err := p.memory.spend(escapeCost * (len(kind) + len(d.apiVersion))); err != nil {
		return errorAt(d.line, "%w", err)
	}
	if itemKind, isList := strings.CutSuffix(kind, "List"); isList || d.isArray() {
		switch _, ours := apiKinds[itemKind]; {
		case itemKind != "" && !ours:
			return nil
		case depth >= maxListDepth:
			return errorAt(d.line, "lists are nested too deeply")
		case !d.hasItems:
			return errorAt(d.lineOf("items"), "%s has no list of items", kind)
		default:
			return p.documents(d.items, itemKind, depth+1)
		}
	}
	if kind == "" {
		// kubectl prints a list's kind last, so this is also how a file that was cut short looks.
		return errorAt(d.line, "this is not a Kubernetes object, or is cut short: it has no kind")
	}

	if ours, err := p.isOurs(d, kind); !ours {
		return err
	}
	known := apiKinds[kind]
	object := known.new()
	if err := p.decode(d, kind, object); err != nil {
		return err
	}
	if names := object.GetLabels(); kind == "EndpointSlice" && names[discovery.LabelServiceName]+names[mcs.LabelServiceName] == "" {
		p.warn(d, "metadata", "EndpointSlice %s belongs to no Service: it lacks the label %s", slim.Key(object), discovery.LabelServiceName)
	}
	for indexKind := range known.kinds.All() {
		if err := p.add(d, kind, indexKind, object); err != nil {
			return err
		}
	}
	return nil
}

// isOurs reports whether a document is of a kind that is read. A near miss is an error, not another kind.
func (p *parser) isOurs(d *document, kind string) (bool, error) {
	version := d.apiVersion
	group, _, grouped := strings.Cut(version, "/")
	for name, known := range apiKinds {
		switch {
		case !strings.EqualFold(name, kind):
		case grouped && group != known.group && strings.Contains(group, "."): // someone else's kind
		case name != kind:
			return false, errorAt(d.lineOf("kind"), "kind %q must be written %q", kind, name)
		case grouped && group != known.group:
			return false, errorAt(d.lineOf("apiVersion"), "%s: apiVersion %q has the wrong group", kind, version)
		default:
			return true, nil
		}
	}
	switch gvk := schema.FromAPIVersionAndKind(version, kind); {
	case kind == "Endpoints":
		p.warn(d, "kind", "Endpoints are not read; write an EndpointSlice")
	case builtIn.IsVersionRegistered(gvk.GroupVersion()) && !builtIn.Recognizes(gvk):
		p.warn(d, "kind", "ignoring kind %q, which %s does not have", kind, version)
	}
	return false, nil
}

// builtIn knows all kinds of the groups that are read, so any other kind in those is misspelt.
var builtIn = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(core.AddToScheme(scheme), discovery.AddToScheme(scheme)))
	return scheme
}()

func (p *parser) warn(d *document, field, format string, args ...any) {
	p.warnings.add(func() string {
		return fmt.Sprintf("%s: %s", place{p.path, d.lineOf(field)}, fmt.Sprintf(format, args...))
	})
}

func (p *parser) add(d *document, apiKind string, kind index.Kind, object meta.Object) error {
	at := place{p.path, d.line}
	if object.GetName() == "" {
		object.SetName(object.GetGenerateName() + at.String())
	}
	e := entry{kind: kind, key: slim.Key(object), place: at}

	if p.selectors.For(kind).Matches(labels.Set(object.GetLabels())) {
		var flaws []slim.Flaw
		e.object, flaws = slim.Object(kind, object)
		for _, flaw := range flaws {
			if !flaw.Tolerable {
				return errorAt(d.lineOf(flaw.Field), "%s %s: %s", apiKind, e.key, flaw)
			}
			p.warn(d, flaw.Field, "%s %s: %s", apiKind, e.key, flaw)
		}
	}
	p.entries = append(p.entries, e)
	p.memory.reserved += e.indexCost()
	return nil
}

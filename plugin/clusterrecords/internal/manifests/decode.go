package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"sort"
	"strings"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	kubejson "sigs.k8s.io/json"
)

// elementCost covers the largest element of a list, such as an endpoint, in a growing slice.
const elementCost = 400

// decode fills object, and gives it the defaults that an API server would.
func (p *parser) decode(d *document, kind string, object meta.Object) error {
	if err := p.faultIn(d); err != nil {
		return err
	}
	if err := p.memory.spend(escapeCost*len(d.raw) + elementCost*bytes.Count(d.raw, []byte(","))); err != nil {
		return errorAt(d.line, "%w", err)
	}
	unknown, err := unmarshal(d.raw, object)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := d.fieldAt(d.offset + int(mismatch.Offset) - 1)
		return errorAt(d.lineOf(field), "%s: %s must be %s, not %s", kind, field, describe(mismatch.Type), mismatch.Value)
	} else if err != nil {
		return errorAt(d.line, "%s: %w", kind, err)
	}

	for _, stray := range unknown {
		// It may be a newer Kubernetes' field, but is more likely misspelt or in the wrong place.
		if field, ok := errors.AsType[kubejson.FieldError](stray); ok {
			p.warn(d, strings.NewReplacer("[", ".", "]", "").Replace(field.FieldPath()), "%s %s: ignoring %v", kind, object.GetName(), stray)
		}
	}

	namespace, namespaceField := cmp.Or(object.GetNamespace(), meta.NamespaceDefault), "metadata.namespace"
	object.SetNamespace(namespace)
	if kind == "Namespace" {
		namespace, namespaceField = object.GetName(), "metadata.name"
		object.SetNamespace("")
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{core.LabelMetadataName: namespace}))
	}
	if object.GetName() == "" && object.GetGenerateName() == "" {
		return errorAt(d.lineOf("metadata"), "%s has no metadata.name", kind)
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return errorAt(d.lineOf(namespaceField), "%s: %s %q is not a valid name for a namespace", kind, namespaceField, namespace)
	}
	return nil
}

// faultIn returns the first fault that the YAML of a document had.
func (p *parser) faultIn(d *document) error {
	i := sort.Search(len(p.faults), func(i int) bool { return p.faults[i].offset >= d.offset })
	if i < len(p.faults) && d.holds(p.faults[i].offset) {
		return p.faults[i].err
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

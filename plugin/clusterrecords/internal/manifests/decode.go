package manifests

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	kubejson "sigs.k8s.io/json"
)

// decode fills object, and gives it the defaults that an API server would.
func (p *parser) decode(d document, kind string, object meta.Object) error {
	var unknown []error
	text, err := d.json()
	if err == nil {
		unknown, err = unmarshal(text, object)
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
		return &lineError{d.line("metadata"), kind + " has no metadata.name"}
	}
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return &lineError{d.line(namespaceField), fmt.Sprintf("%s: %s %q is not a valid name for a namespace", kind, namespaceField, namespace)}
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

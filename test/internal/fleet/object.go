package fleet

import (
	"context"
	"encoding/json"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fleetdns/fleetdns/test/internal/kubeapi"
)

// Object is an object on an API server. It is written and changed in YAML.
type Object struct {
	t   T
	api *kubeapi.Cluster
	id  *unstructured.Unstructured
}

// Create makes an object of a document and merge patches to it. A status in the result is written too.
func Create(t T, api *kubeapi.Cluster, document string, patches ...string) Object {
	t.Helper()
	o := Object{t: t, api: api, id: new(unstructured.Unstructured)}
	merged := o.toJSON(document)
	for _, patch := range patches {
		var err error
		merged, err = jsonpatch.MergePatch(merged, o.toJSON(patch))
		must(t, err)
	}
	must(t, o.id.UnmarshalJSON(merged))
	status := o.id.Object["status"]
	must(t, api.Create(context.Background(), o.id))
	if status != nil {
		text, err := json.Marshal(status)
		must(t, err)
		o.PatchStatus(string(text))
	}
	return o
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (o Object) toJSON(text string) []byte {
	o.t.Helper()
	converted, err := yaml.YAMLToJSON([]byte(text))
	must(o.t, err)
	return converted
}

// Get returns the object as it is now, or nil if it is gone.
func (o Object) Get() *unstructured.Unstructured {
	o.t.Helper()
	u := o.id.DeepCopy()
	err := o.api.Get(context.Background(), client.ObjectKeyFromObject(u), u)
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(o.t, err)
	return u
}

// Patch applies a merge patch.
func (o Object) Patch(patch string) {
	o.t.Helper()
	must(o.t, o.api.Patch(context.Background(), o.id.DeepCopy(), client.RawPatch(types.MergePatchType, o.toJSON(patch))))
}

// PatchStatus applies a merge patch to the status.
func (o Object) PatchStatus(patch string) {
	o.t.Helper()
	must(o.t, o.api.Status().Patch(context.Background(), o.id.DeepCopy(), client.RawPatch(types.MergePatchType, o.toJSON("status: "+patch))))
}

// Delete asks for the object's deletion, unless it is gone.
func (o Object) Delete() {
	o.t.Helper()
	must(o.t, client.IgnoreNotFound(o.api.Delete(context.Background(), o.id.DeepCopy())))
}

// Vanish deletes the object whatever its finalizers, as "clusterctl move" does.
func (o Object) Vanish() {
	o.t.Helper()
	o.Delete()
	patch := client.RawPatch(types.MergePatchType, o.toJSON("metadata: {finalizers: null}"))
	must(o.t, client.IgnoreNotFound(o.api.Patch(context.Background(), o.id.DeepCopy(), patch)))
}

// Condition returns the fields of a condition, which are none if it is not there.
func (o Object) Condition(kind string) map[string]any {
	o.t.Helper()
	if u := o.Get(); u != nil {
		conditions, _, _ := unstructured.NestedSlice(u.Object, "status", "conditions")
		for _, condition := range conditions {
			if fields := condition.(map[string]any); fields["type"] == kind {
				return fields
			}
		}
	}
	return nil
}

// Annotation is the patch that sets an annotation or, with an empty value, removes it.
func Annotation(key, value string) string {
	if value == "" {
		return fmt.Sprintf("metadata: {annotations: {%q: null}}", key)
	}
	return fmt.Sprintf("metadata: {annotations: {%q: %q}}", key, value)
}

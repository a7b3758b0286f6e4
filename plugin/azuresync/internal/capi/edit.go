package capi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

var (
	// ErrOvertaken is returned for a write to an object that has been paused, deleted or replaced since it was seen.
	ErrOvertaken = errors.New("the object has changed meanwhile")
	// ErrNoConditions is returned for a kind whose status has no conditions.
	ErrNoConditions = errors.New("the kind has no conditions")
)

// patch has change edit the live object, and sends the difference, if there is any. It returns the result.
// The patch holds the version read, so it undoes nobody's change to a list that it replaces.
func (c *Client) patch(ctx context.Context, o Object, change func(*unstructured.Unstructured) error, subresource ...string) (result *unstructured.Unstructured, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		result, err = c.get(ctx, o.Ref)
		if errors.Is(err, ErrAbsent) || err == nil && (result.GetUID() != o.UID || parseObject(result).Paused) {
			return ErrOvertaken
		} else if err != nil {
			return err
		}
		before := result.DeepCopy()
		if err := change(result); err != nil || reflect.DeepEqual(before, result) {
			return err
		}
		before.SetResourceVersion("")
		from, _ := before.MarshalJSON() // both have come from JSON
		to, _ := result.MarshalJSON()
		patch, err := jsonpatch.CreateMergePatch(from, to)
		if err == nil {
			result, err = c.at(o.Ref).Patch(ctx, o.Name, types.MergePatchType, patch, meta.PatchOptions{FieldManager: "azuresync"}, subresource...)
		}
		return err
	})
	switch {
	case err == nil || errors.Is(err, ErrOvertaken):
		return result, err
	case apierrors.IsNotFound(err) && len(subresource) > 0:
		return nil, ErrNoConditions
	case apierrors.IsNotFound(err):
		return nil, ErrOvertaken
	}
	return nil, fmt.Errorf("writing to %s: %w", o.Ref, errtext.StableError(err))
}

// Edit changes an object's finalizers and annotations.
type Edit func(*Object) error

// Edited returns a copy of the object after the Edit, and whether that differs.
func (o Object) Edited(edit Edit) (after Object, differs bool, err error) {
	after = o
	after.Finalizers, after.Annotations = slices.Clone(o.Finalizers), maps.Clone(o.Annotations)
	err = edit(&after)
	return after, !slices.Equal(after.Finalizers, o.Finalizers) || !maps.Equal(after.Annotations, o.Annotations), err
}

// AddFinalizer is the Edit that adds Finalizer.
func AddFinalizer(o *Object) error {
	switch {
	case o.Has(Finalizer):
	case o.IsDeleted():
		return ErrOvertaken
	default:
		o.Finalizers = append(o.Finalizers, Finalizer)
	}
	return nil
}

// RemoveFinalizers returns the Edit that removes those of the finalizers that an object has.
func RemoveFinalizers(finalizers ...string) Edit {
	return func(o *Object) error {
		o.Finalizers = slices.DeleteFunc(o.Finalizers, func(f string) bool { return slices.Contains(finalizers, f) })
		return nil
	}
}

// Annotate returns the Edit that sets an annotation, or removes it if text is empty.
func Annotate(key, text string) Edit {
	return func(o *Object) error {
		if text == "" {
			delete(o.Annotations, key)
		} else {
			o.Annotations = labels.Merge(o.Annotations, labels.Set{key: text})
		}
		return nil
	}
}

// Edit applies an Edit to the live object. One that has been deleted since it was seen is ErrOvertaken,
// so that no finalizer is removed in ignorance of that.
func (c *Client) Edit(ctx context.Context, o Object, edit Edit) error {
	_, err := c.patch(ctx, o, func(u *unstructured.Unstructured) error {
		live := parseObject(u)
		if live.Annotations = u.GetAnnotations(); live.IsDeleted() != o.IsDeleted() {
			return ErrOvertaken
		}
		after, differs, err := live.Edited(edit)
		if differs {
			u.SetFinalizers(after.Finalizers)
			u.SetAnnotations(after.Annotations)
		}
		return err
	})
	return err
}

// SetCondition writes the condition, in the fields that Cluster API's old and new conditions have in common.
func (c *Client) SetCondition(ctx context.Context, o Object, condition Condition) error {
	result, err := c.patch(ctx, o, func(live *unstructured.Unstructured) error {
		present := node(live.Object).condition(ConditionType)
		if present == condition {
			return nil
		}
		conditions := node(live.Object).at("status").list("conditions")
		i := slices.IndexFunc(conditions, func(c node) bool { return c.text("type") == ConditionType })
		if i < 0 {
			i, conditions = len(conditions), append(conditions, nil)
		}
		since := conditions[i].text("lastTransitionTime")
		if present.Status != condition.Status || since == "" {
			since = time.Now().UTC().Format(time.RFC3339)
		}
		conditions[i] = node{
			"type": ConditionType, "status": condition.Status, "reason": condition.Reason, "message": condition.Message,
			"lastTransitionTime": since,
		}
		status := map[string]any{}
		maps.Copy(status, node(live.Object).at("status"))
		status["conditions"], live.Object["status"] = conditions, status
		return nil
	}, "status")
	if err == nil && node(result.Object).condition(ConditionType) != condition {
		return ErrNoConditions // the schema has pruned it
	}
	return err
}

package capi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/internal/errtext"
)

var (
	// ErrOvertaken is returned for a write to an object that has been paused, deleted or replaced since it was seen.
	ErrOvertaken = errors.New("the object has changed meanwhile")
	// ErrNoConditions is returned for a kind whose status has no conditions.
	ErrNoConditions = errors.New("the kind has no conditions")
)

// edit applies the merge patch that change makes from the live object, unless that is nil. It returns the
// result. The patch holds the version read, so it undoes nobody's change to a list that it replaces.
func (c *Client) edit(ctx context.Context, o Object, change func(*unstructured.Unstructured) (node, error), subresource ...string) (result *unstructured.Unstructured, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		result, err = c.get(ctx, o.Ref)
		if errors.Is(err, ErrAbsent) || err == nil && (result.GetUID() != o.UID || parseObject(result).Paused) {
			return ErrOvertaken
		} else if err != nil {
			return err
		}
		patch, err := change(result)
		if patch == nil {
			return err
		}
		if patch["metadata"] == nil {
			patch["metadata"] = map[string]any{}
		}
		patch.at("metadata")["resourceVersion"] = result.GetResourceVersion()
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, mirror.RequestTimeout)
		defer cancel()
		result, err = c.at(o.Ref).Patch(ctx, o.Name, types.MergePatchType, body, meta.PatchOptions{FieldManager: "azuresync"}, subresource...)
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

func metadataPatch(field string, value any) node {
	return node{"metadata": map[string]any{field: value}}
}

// AddFinalizer saves Finalizer on an object.
func (c *Client) AddFinalizer(ctx context.Context, o Object) error {
	_, err := c.edit(ctx, o, func(live *unstructured.Unstructured) (patch node, err error) {
		if live.GetDeletionTimestamp() != nil {
			err = ErrOvertaken
		} else if !slices.Contains(live.GetFinalizers(), Finalizer) {
			patch = metadataPatch("finalizers", append(live.GetFinalizers(), Finalizer))
		}
		return patch, err
	})
	return err
}

// RemoveFinalizers removes those of the finalizers that an object has.
func (c *Client) RemoveFinalizers(ctx context.Context, o Object, finalizers ...string) error {
	_, err := c.edit(ctx, o, func(live *unstructured.Unstructured) (patch node, _ error) {
		kept := slices.DeleteFunc(live.GetFinalizers(), func(f string) bool { return slices.Contains(finalizers, f) })
		if len(kept) < len(live.GetFinalizers()) {
			patch = metadataPatch("finalizers", kept)
		}
		return patch, nil
	})
	return err
}

// Annotate sets an annotation, or removes it if text is empty. It makes no request if o already says so.
func (c *Client) Annotate(ctx context.Context, o Object, key, text string) error {
	if o.Annotations[key] == text {
		return nil
	}
	_, err := c.edit(ctx, o, func(live *unstructured.Unstructured) (patch node, _ error) {
		var value any // null removes it
		if text != "" {
			value = text
		}
		if live.GetAnnotations()[key] != text {
			patch = metadataPatch("annotations", map[string]any{key: value})
		}
		return patch, nil
	})
	return err
}

// SetCondition writes the condition, in the fields that Cluster API's old and new conditions have in common.
func (c *Client) SetCondition(ctx context.Context, o Object, condition Condition) error {
	result, err := c.edit(ctx, o, func(live *unstructured.Unstructured) (patch node, _ error) {
		present := node(live.Object).condition(ConditionType)
		if present == condition {
			return patch, nil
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
		return node{"status": node{"conditions": conditions}}, nil
	}, "status")
	if err == nil && node(result.Object).condition(ConditionType) != condition {
		return ErrNoConditions // the schema has pruned it
	}
	return err
}

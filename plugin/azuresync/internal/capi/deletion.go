package capi

import (
	"errors"
	"slices"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// These names are Cluster API's.
const (
	clusterFinalizer     = "cluster.cluster.x-k8s.io"
	okToDeleteAnnotation = "runtime.cluster.x-k8s.io/ok-to-delete"
	deletingCondition    = "Deleting"
	waitingForHookReason = "WaitingForBeforeDeleteHook"
)

// Hook is how far a Cluster is with its BeforeClusterDelete hooks, for which Cluster API keeps a deleted cluster running.
type Hook int

const (
	// NoHook is for a Cluster without a managed topology, for which Cluster API calls none.
	NoHook Hook = iota
	// HookUndecided says that Cluster API has yet to show whether it waits. It does so a moment after the deletion.
	HookUndecided
	// HookBlocks says that Cluster API is waiting.
	HookBlocks
	// HookPassed says that the teardown goes ahead, after a wait or without one.
	HookPassed
)

func parseHook(u *unstructured.Unstructured) Hook {
	status := node(u.Object).at("status")
	deleting := status.conditionOfType(deletingCondition)
	if deleting.Status == "" {
		// v1beta1 keeps the new conditions apart from its own.
		deleting = status.at("v1beta2").conditionOfType(deletingCondition)
	}
	_, okToDelete := u.GetAnnotations()[okToDeleteAnnotation]

	switch {
	case okToDelete:
		return HookPassed
	case deleting.Reason == waitingForHookReason:
		return HookBlocks
	case len(node(u.Object).at("spec", "topology")) == 0:
		return NoHook
	case deleting.Status == meta.ConditionTrue || !slices.Contains(u.GetFinalizers(), clusterFinalizer):
		// Where the Runtime SDK is off, the annotation never comes.
		return HookPassed
	}
	return HookUndecided
}

// AwaitsHook reports whether the Cluster is deleted, and its cluster is still kept running.
// No hook can save one whose infrastructure is going, and on Azure the zone goes with that.
func (c *Cluster) AwaitsHook() bool {
	infraIsGoing := errors.Is(c.InfraErr, ErrAbsent) || c.Infra != nil && c.Infra.IsDeleted()
	return c.IsDeleted() && (c.Hook == HookUndecided || c.Hook == HookBlocks) && !infraIsGoing
}

// IsDeleting reports whether the Cluster itself is deleted, and the teardown has begun.
// The deletion of its infrastructure object alone says nothing: the machines may run on.
func (c *Cluster) IsDeleting() bool { return c.IsDeleted() && !c.AwaitsHook() }

package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// tend brings a Cluster's objects in line with what its other parts have found.
func (c *Controller) tend(ctx context.Context, key capi.Key) error {
	c.mu.Lock()
	fleet := c.fleet.Snapshot()
	cluster := fleet.Clusters[key]
	if cluster == nil {
		c.mu.Unlock()
		return nil
	}
	t := c.track(key, cluster)
	if !c.isActive(cluster) {
		t.verdict = verdict{}
	}
	found, secured, hasName, addresses := c.gather(fleet, t), t.secured, t.hasName, t.addresses
	c.mu.Unlock()

	switch {
	case c.cfg.Release:
		return c.release(ctx, cluster)
	case !c.isActive(cluster):
		return nil
	case c.leading() != nil:
		return capi.ErrOvertaken
	case cluster.IsDeleting():
		return c.finish(ctx, cluster, t, found)
	}

	var errs []error
	nameTaken := slices.ContainsFunc(found.problems, func(p plan.Problem) bool { return p.Reason == plan.NameTaken })
	if cluster.Infra != nil && !c.cfg.DryRun {
		if secured && !cluster.BothHave(capi.Finalizer) {
			errs = append(errs, c.addFinalizers(ctx, cluster))
		}
		if addresses != nil {
			errs = append(errs, c.fleet.Annotate(ctx, cluster.Infra.Object, capi.AddressesAnnotation, *addresses))
		}
		if nameTaken {
			errs = append(errs, c.fleet.Annotate(ctx, cluster.Object, capi.NameTakenAnnotation, "true"))
		} else if hasName {
			errs = append(errs, c.fleet.Annotate(ctx, cluster.Object, capi.NameTakenAnnotation, ""))
		}
	}
	// The operator's finalizer guards its delegation until ours does, unless there is none that could be ours.
	_, baseUp := c.base.state()
	if c.cfg.Adopt && (cluster.BothHave(capi.Finalizer) || c.cfg.DryRun && hasName || nameTaken || baseUp && c.base.cached(key.Name).Delegation() == nil) {
		errs = append(errs, c.removeFinalizers(ctx, cluster.Objects(), capi.OperatorFinalizer))
	}
	return errors.Join(append(errs, c.judge(ctx, cluster, t, found))...)
}

// addFinalizers takes the Cluster first: the finalizer on it alone leads to a clean-up, on the other alone to none.
func (c *Controller) addFinalizers(ctx context.Context, cluster *capi.Cluster) error {
	for _, object := range slices.Backward(cluster.Objects()) {
		if err := c.fleet.AddFinalizer(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

func (c *Controller) removeFinalizers(ctx context.Context, objects []capi.Object, finalizers ...string) error {
	for _, object := range objects {
		present := slices.DeleteFunc(slices.Clone(finalizers), func(f string) bool { return !object.Has(f) })
		switch {
		case len(present) == 0:
		case c.cfg.DryRun:
			c.logOnce("dry_run: - finalizer " + strings.Join(present, " ") + " on " + object.String())
		case c.leading() != nil:
			return capi.ErrOvertaken
		default:
			if err := c.fleet.RemoveFinalizers(ctx, object, finalizers...); err != nil {
				return err
			}
		}
	}
	return nil
}

// judge announces a Cluster's verdict if it is new, and sets the condition if it differs.
func (c *Controller) judge(ctx context.Context, cluster *capi.Cluster, t *tracker, found findings) error {
	var present capi.Condition
	if cluster.Infra != nil {
		present = cluster.Infra.Condition
	}
	v := found.verdict(present, c.base.id.FQDN(cluster.Name))
	if v.Status == "" {
		return nil
	}
	var last verdict
	var noConditions bool
	c.update(func() { last, t.verdict, noConditions = t.verdict, v, t.noConditions })

	if v != last {
		kind := core.EventTypeWarning
		if v.Status == meta.ConditionTrue || v.Reason == string(plan.NotProvisioned) {
			kind = core.EventTypeNormal
		}
		if kind == core.EventTypeWarning {
			log.Warningf("%s: %s: %s", cluster.Key, v.Reason, v.Message)
		} else if !c.cfg.DryRun {
			log.Infof("%s: %s", cluster.Key, v.Message)
		}
		if v.Condition != present {
			c.event(cluster.Object, kind, v.Reason, v.Message)
		}
	}
	if v.Condition == present || cluster.Infra == nil || cluster.IsAKS() || noConditions || c.cfg.DryRun {
		return nil
	}
	err := c.fleet.SetCondition(ctx, cluster.Infra.Object, v.Condition)
	if errors.Is(err, capi.ErrNoConditions) {
		c.update(func() { t.noConditions = true })
		return nil
	}
	return err
}

package reconcile

import (
	"context"
	"errors"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

// release takes from a Cluster's objects what only a running plugin could keep true.
func (c *Controller) release(ctx context.Context, cluster *capi.Cluster) error {
	held := cluster.EitherHas(capi.Finalizer)
	switch {
	case !c.cfg.Selector.Matches(cluster.Labels) || errors.Is(cluster.InfraErr, capi.ErrNotSynced):
		return nil
	case cluster.IsPaused():
		if held {
			c.logOnce("release: " + cluster.Key.String() + " is paused, and keeps its finalizer until it is not")
		}
		return nil
	case !c.cfg.DryRun && c.leading() == nil:
		for _, object := range cluster.Objects() {
			for _, key := range []string{capi.AddressesAnnotation, capi.NameTakenAnnotation} {
				if err := c.fleet.Annotate(ctx, object, key, ""); err != nil {
					return err
				}
			}
		}
	}
	err := c.removeFinalizers(ctx, cluster.Objects(), capi.Finalizer)
	if err == nil && held && !c.cfg.DryRun {
		c.logOnce("release: " + cluster.Key.String() + " is released")
	}
	return err
}

// releaseStrays lets go of infrastructure objects whose Cluster has vanished, which could
// otherwise never be deleted. Their DNS stays, and is reported as an orphan.
func (c *Controller) releaseStrays(ctx context.Context) error {
	var errs []error
	for _, infra := range c.fleet.Snapshot().Strays {
		if !infra.Paused && (c.cfg.Release || !infra.Deleted.IsZero()) {
			errs = append(errs, c.removeFinalizers(ctx, []capi.Object{infra.Object}, capi.Finalizer))
		}
	}
	return errors.Join(errs...)
}

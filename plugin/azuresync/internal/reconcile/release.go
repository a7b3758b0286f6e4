package reconcile

import (
	"context"
	"errors"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

// release takes from a Cluster's objects what only a running plugin could keep true.
func (o *objects) release(ctx context.Context, cluster *capi.Cluster) error {
	held := cluster.EitherHas(capi.Finalizer)
	switch {
	case !o.cfg.Selector.Matches(cluster.Labels) || errors.Is(cluster.InfraErr, capi.ErrNotSynced):
		return nil
	case cluster.IsPaused():
		if held {
			o.reporter.logOnce("release: " + cluster.Key.String() + " is paused, and keeps its finalizer until it is not")
		}
		return nil
	case !o.cfg.DryRun && o.leading() == nil:
		for _, object := range cluster.Objects() {
			for _, key := range []string{capi.AddressesAnnotation, capi.NameTakenAnnotation} {
				if err := o.kube.Annotate(ctx, object, key, ""); err != nil {
					return err
				}
			}
		}
	}
	err := o.removeFinalizers(ctx, cluster.Objects(), capi.Finalizer)
	if err == nil && held && !o.cfg.DryRun {
		o.reporter.logOnce("release: " + cluster.Key.String() + " is released")
	}
	return err
}

// releaseStrays lets go of infrastructure objects whose Cluster has vanished, which could
// otherwise never be deleted. Their DNS stays, and is reported as an orphan.
func (o *objects) releaseStrays(ctx context.Context, fleet *capi.Snapshot) error {
	var errs []error
	for _, infra := range fleet.Strays {
		if !infra.Paused && (o.cfg.Release || !infra.Deleted.IsZero()) {
			errs = append(errs, o.removeFinalizers(ctx, []capi.Object{infra.Object}, capi.Finalizer))
		}
	}
	return errors.Join(errs...)
}

package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/basezone"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

// objects writes finalizers, annotations and conditions. It makes no request to Azure.
type objects struct {
	cfg      Config
	kube     objectWriter
	base     *basezone.Cache
	leading  func() error
	reporter *reporter
}

// objectsResult is valid beside an error too.
type objectsResult struct {
	requeueAt time.Time
	// cleanUpEnded says that this call has ended the Cluster's clean-up.
	cleanUpEnded bool
}

// reconcile brings a Cluster's objects in line with what its zones' jobs have found.
func (o *objects) reconcile(ctx context.Context, seen observation) (objectsResult, error) {
	cluster := seen.cluster
	switch {
	case cluster == nil:
		return objectsResult{}, nil
	case o.cfg.Release:
		return objectsResult{}, o.release(ctx, cluster)
	case !o.cfg.isActive(cluster):
		seen.state.update(func(f *facts) { f.verdict = verdict{} })
		return objectsResult{}, nil
	case o.leading() != nil:
		return objectsResult{}, capi.ErrOvertaken
	}

	known := seen.state.read()
	found := o.cfg.gather(seen, known, o.base.Cached(cluster.Name))
	if cluster.IsDeleting() {
		return o.reconcileDeletion(ctx, seen, known, found)
	}
	o.announceHook(seen)
	return objectsResult{}, errors.Join(
		o.syncMetadata(ctx, cluster, known, found),
		o.adoptFromOperator(ctx, cluster, known, found),
		o.syncCondition(ctx, seen, found),
	)
}

// syncMetadata puts back finalizers that someone has removed, and keeps the annotations that serve reads.
func (o *objects) syncMetadata(ctx context.Context, cluster *capi.Cluster, known facts, found findings) error {
	if cluster.Infra == nil || o.cfg.DryRun {
		return nil
	}
	var errs []error
	if known.needsFinalizers && !cluster.BothHave(capi.Finalizer) {
		errs = append(errs, o.addFinalizers(ctx, cluster))
	}
	if known.addresses != nil {
		errs = append(errs, o.kube.Annotate(ctx, cluster.Infra.Object, capi.AddressesAnnotation, *known.addresses))
	}
	if found.nameIsTaken() {
		errs = append(errs, o.kube.Annotate(ctx, cluster.Object, capi.NameTakenAnnotation, "true"))
	} else if known.ownsName {
		errs = append(errs, o.kube.Annotate(ctx, cluster.Object, capi.NameTakenAnnotation, ""))
	}
	return errors.Join(errs...)
}

// adoptFromOperator removes dns-operator-azure's finalizer, once ours guards the delegation or there is none that could be ours.
func (o *objects) adoptFromOperator(ctx context.Context, cluster *capi.Cluster, known facts, found findings) error {
	if !o.cfg.Adopt {
		return nil
	}
	_, baseUp := o.base.Records()
	guarded := cluster.BothHave(capi.Finalizer) || o.cfg.DryRun && known.ownsName
	nothingToGuard := found.nameIsTaken() || baseUp && o.base.Cached(cluster.Name).Delegation() == nil
	if !guarded && !nothingToGuard {
		return nil
	}
	return o.removeFinalizers(ctx, cluster.Objects(), capi.OperatorFinalizer)
}

// syncCondition announces a Cluster's verdict if it is new, and sets the condition if it differs.
func (o *objects) syncCondition(ctx context.Context, seen observation, found findings) error {
	cluster, state := seen.cluster, seen.state
	var present capi.Condition
	if cluster.Infra != nil {
		present = cluster.Infra.Condition
	}
	zone := o.base.ID.FQDN(cluster.Name)
	v, condition := found.verdict(present, zone), found.condition(present, zone)
	if announced := state.read().verdict; v.Status != "" && v != announced {
		state.update(func(f *facts) { f.verdict = v })
		// The first verdict of a process is no news if an earlier one has put it in the condition.
		o.reporter.announceVerdict(cluster.Object, v, announced.Status != "" || condition != present)
	}

	hasConditions := cluster.Infra != nil && !cluster.IsAKS() && !state.noConditions
	if condition == present || !hasConditions || o.cfg.DryRun {
		return nil
	}
	err := o.kube.SetCondition(ctx, cluster.Infra.Object, condition)
	if errors.Is(err, capi.ErrNoConditions) {
		state.noConditions = true
		return nil
	}
	return err
}

// addFinalizers takes the Cluster first: the finalizer on it alone leads to a clean-up, on the other alone to none.
func (o *objects) addFinalizers(ctx context.Context, cluster *capi.Cluster) error {
	for _, object := range slices.Backward(cluster.Objects()) {
		if !object.Deleted.IsZero() && object.Has(capi.Finalizer) {
			continue // it is waiting for a hook
		}
		if err := o.kube.AddFinalizer(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

func (o *objects) removeFinalizers(ctx context.Context, from []capi.Object, finalizers ...string) error {
	for _, object := range from {
		present := slices.DeleteFunc(slices.Clone(finalizers), func(f string) bool { return !object.Has(f) })
		switch {
		case len(present) == 0:
		case o.cfg.DryRun:
			o.reporter.logOnce("dry_run: - finalizer " + strings.Join(present, " ") + " on " + object.String())
		case o.leading() != nil:
			return capi.ErrOvertaken
		default:
			if err := o.kube.RemoveFinalizers(ctx, object, finalizers...); err != nil {
				return err
			}
		}
	}
	return nil
}

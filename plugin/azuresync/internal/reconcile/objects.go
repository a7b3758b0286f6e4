package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// reconcileObjects brings a Cluster's finalizers, annotations and condition in line with what its zones' jobs have found.
// It makes no request to Azure.
func (c *Controller) reconcileObjects(ctx context.Context, seen observation) (requeueAt time.Time, err error) {
	cluster := seen.cluster
	if cluster == nil {
		return time.Time{}, nil
	}
	if c.leading() != nil {
		return time.Time{}, capi.ErrOvertaken
	}
	if seen.tookOver.Load() && !seen.yields.Load() && !c.isWriterOf(cluster.Object) {
		// Either the other writer has taken the Cluster back, or the watch has yet to show our signature.
		live, err := c.fleet.Reread(ctx, seen.key, nil)
		if err != nil {
			return time.Time{}, err
		}
		seen.yields.Store(!c.isWriterOf(live.Object))
	}
	// This comes first, so that the summaries have seen any listing that it has.
	awaitsListing := c.awaitsListingUntil(cluster)
	var summaries []summary
	for _, d := range c.domains {
		switch {
		case c.isActive(seen) && d.covers(seen):
			summaries = append(summaries, c.summarize(d, seen))
		case d.selects(cluster) && !cluster.IsPaused() && c.hasOtherWriter(seen):
			s := summary{domain: d, problems: []plan.Problem{otherWriter(cluster)}}
			c.announceHealth(seen, s, s.health(capi.Condition{}), true)
		default:
			seen.in[d].update((*progress).forgetHealth)
		}
	}

	isReleased := slices.ContainsFunc(c.domains, func(d *domain) bool { return d.Release && d.selects(cluster) })
	switch {
	case cluster.IsPaused():
		if isReleased && cluster.EitherHas(capi.Finalizer) {
			c.logOnce("release: " + cluster.Key.String() + " is paused, and keeps its finalizer until it is not")
		}
	case !c.selects(cluster):
		err = c.edit(ctx, cluster.Object, c.unsign)
	case !c.isActive(seen):
	case time.Now().Before(awaitsListing):
		return awaitsListing, nil
	case cluster.IsDeleting():
		return c.reconcileDeletion(ctx, seen, summaries)
	case len(summaries) == 0:
		err = c.release(ctx, cluster)
	default:
		if cluster.AwaitsHook() && cluster.Hook == capi.HookBlocks {
			c.noticeOnce(cluster, plan.WaitingForHook.With("the records stay while Cluster API waits for a BeforeClusterDelete hook"))
		}
		if err = c.syncMetadata(ctx, seen, summaries); !errors.Is(err, capi.ErrOvertaken) {
			err = errors.Join(err, c.syncCondition(ctx, seen, summaries), c.removeNeedlessFinalizers(ctx, seen, summaries))
		}
	}
	return time.Time{}, err
}

// edit makes no request if the object, as it was seen, needs none.
func (c *Controller) edit(ctx context.Context, o capi.Object, edits ...capi.Edit) error {
	all := func(o *capi.Object) (err error) {
		for _, edit := range edits {
			err = cmp.Or(err, edit(o))
		}
		return err
	}
	if _, differs, err := o.Edited(all); err != nil || !differs {
		return err
	}
	if c.leading() != nil {
		return capi.ErrOvertaken
	}
	return c.fleet.Edit(ctx, o, all)
}

// syncMetadata puts back finalizers that someone has removed, and keeps the annotations.
func (c *Controller) syncMetadata(ctx context.Context, seen observation, summaries []summary) error {
	cluster := seen.cluster
	edits := []capi.Edit{seen.saveInventories}
	var takenIn []string
	var addresses *string
	var needsFinalizers, hasBegun bool
	for _, s := range summaries {
		public := s.reports[publicPart]
		hasBegun = hasBegun || public.task.action != idle
		if public.zone != nil {
			edits = append(edits, noteZone(public.zone.ID, !public.zone.ID.Is(public.task.zone.ID)))
		}
		if hasReason(s.problems, plan.NameTaken) || cluster.IsNameTaken(s.domain.Base) && !s.ownsName {
			takenIn = append(takenIn, s.domain.Base)
		}
		addresses, needsFinalizers = cmp.Or(addresses, s.addresses), needsFinalizers || s.needsFinalizers
	}
	if len(takenIn) == len(summaries) {
		takenIn = []string{"true"}
	}
	if needsFinalizers && !cluster.IsGuarded() {
		if err := c.addFinalizers(ctx, seen); err != nil {
			return err
		}
	}
	if !hasBegun {
		return nil
	}
	err := c.sign(ctx, seen, append(edits, capi.Annotate(capi.NameTakenAnnotation, strings.Join(takenIn, ",")))...)
	if err == nil && addresses != nil && cluster.Infra != nil {
		err = c.edit(ctx, cluster.Infra.Object, capi.Annotate(capi.AddressesAnnotation, *addresses))
	}
	return err
}

// noteZone has a Cluster say where a zone is, if that is not where its objects would have it.
func noteZone(id plan.ZoneID, elsewhere bool) capi.Edit {
	return func(o *capi.Object) error {
		ids := slices.DeleteFunc(strings.Split(o.Annotations[capi.ZoneAnnotation], ","), func(other string) bool {
			_, sameName := plan.ParsePublicZone(other, id.Name)
			return sameName || other == ""
		})
		if elsewhere {
			ids = append(ids, id.String())
		}
		slices.Sort(ids)
		return capi.Annotate(capi.ZoneAnnotation, strings.Join(ids, ","))(o)
	}
}

// addFinalizers takes the Cluster first, in case the second write fails: only a finalizer on the Cluster leads to a clean-up.
func (c *Controller) addFinalizers(ctx context.Context, seen observation) error {
	err := c.sign(ctx, seen, seen.saveInventories, capi.AddFinalizer)
	if infra := seen.cluster.Infra; err == nil && infra != nil && !infra.IsDeleted() {
		err = c.edit(ctx, infra.Object, capi.AddFinalizer)
	}
	return err
}

func (c *Controller) removeFinalizers(ctx context.Context, from []capi.Object, finalizers ...string) error {
	for _, object := range from {
		if err := c.edit(ctx, object, capi.RemoveFinalizers(finalizers...)); err != nil {
			return err
		}
	}
	return nil
}

// removeNeedlessFinalizers removes those that a living Cluster can do without.
func (c *Controller) removeNeedlessFinalizers(ctx context.Context, seen observation, summaries []summary) error {
	cluster := seen.cluster
	if slices.ContainsFunc(summaries, func(s summary) bool { return s.pending }) {
		return nil
	}
	// dns-operator-azure's finalizer goes once ours is saved, or if the Cluster has no delegation to clean up.
	adopted := slices.ContainsFunc(summaries, func(s summary) bool { return s.domain.Adopt })
	for _, s := range summaries {
		known, err := s.domain.baseZone.State()
		nothingToGuard := hasReason(s.problems, plan.NameTaken) || known && err == nil && s.domain.baseZone.Cached(cluster.Name).Delegation() == nil
		adopted = adopted && (!s.domain.Adopt || cluster.IsGuarded() && s.ownsName || nothingToGuard)
	}
	if adopted {
		if err := c.removeFinalizers(ctx, cluster.Objects(), capi.OperatorFinalizer); err != nil {
			return err
		}
	}

	infra := cluster.Infra
	if infra == nil || !infra.IsDeleted() || !infra.Has(capi.Finalizer) {
		return nil
	}
	// The clean-up of a Cluster that is deleted too needs the object, and each has a watch of its own.
	if live, err := c.fleet.Reread(ctx, seen.key, nil); err != nil || live.IsDeleted() || live.IsPaused() {
		return capi.ErrOvertaken
	}
	err := c.removeFinalizers(ctx, []capi.Object{infra.Object}, capi.Finalizer)
	if err == nil {
		c.noticeOnce(cluster, plan.Kept.With("%s is deleted and its Cluster is not, so the DNS stays", infra.Ref))
	}
	return err
}

// release takes from a Cluster's objects what only a running plugin could keep true.
func (c *Controller) release(ctx context.Context, cluster *capi.Cluster) error {
	if errors.Is(cluster.InfraErr, capi.ErrNotSynced) || cluster.IsDeleted() {
		// A deleted Cluster that waits for a hook keeps its finalizers, and is cleaned up afterwards.
		return nil
	}
	for _, object := range cluster.Objects() {
		err := c.edit(ctx, object, capi.RemoveFinalizers(capi.Finalizer), capi.Annotate(capi.WriterAnnotation, ""),
			capi.Annotate(capi.AddressesAnnotation, ""), capi.Annotate(capi.NameTakenAnnotation, ""), capi.Annotate(capi.InventoryAnnotation, ""))
		if err != nil {
			return err
		}
	}
	if cluster.EitherHas(capi.Finalizer) {
		c.logOnce("release: " + cluster.Key.String() + " is released")
	}
	return nil
}

// releaseStrays lets go of infrastructure objects whose Cluster has vanished, which could
// otherwise never be deleted. Their DNS stays, and is reported as an orphan.
func (c *Controller) releaseStrays(ctx context.Context) error {
	releasesAll := !slices.ContainsFunc(c.domains, func(d *domain) bool { return !d.Release })
	var errs []error
	for _, infra := range c.fleet.Snapshot().Strays {
		if !infra.Paused && (releasesAll || infra.IsDeleted()) {
			errs = append(errs, c.removeFinalizers(ctx, []capi.Object{infra.Object}, capi.Finalizer))
		}
	}
	return errors.Join(errs...)
}

// A Cluster has one finalizer and one condition, so it can have only one writer, which signs it with an annotation.

func (c *Controller) isWriterOf(o capi.Object) bool {
	return strings.HasPrefix(o.Annotations[capi.WriterAnnotation], c.domains[0].Lease.String()+" ")
}

// hasOtherWriter is false, once, for a writer under another Lease that does our work: that is how a new
// name for the Lease looks, or a move. If that writer is alive it takes the Cluster back, and we yield.
func (c *Controller) hasOtherWriter(seen observation) bool {
	theirs := strings.Fields(seen.cluster.Annotations[capi.WriterAnnotation])
	if len(theirs) == 0 || c.isWriterOf(seen.cluster.Object) {
		return false
	}
	return seen.yields.Load() || !slices.ContainsFunc(c.domains, func(d *domain) bool {
		return slices.ContainsFunc(append([]string{d.Owner}, d.Former...), func(owner string) bool { return slices.Contains(theirs, d.Base+"="+owner) })
	})
}

func otherWriter(cluster *capi.Cluster) plan.Problem {
	return plan.OtherWriter.With("the Cluster is left to another writer, %.300q; give one Corefile both stanzas, or the writers selectors that do not overlap. "+
		"If that writer is gone, remove the annotation %s", cluster.Annotations[capi.WriterAnnotation], capi.WriterAnnotation)
}

// sign makes us the Cluster's writer, along with the edits. It fails if another writer has signed since the Cluster was seen.
func (c *Controller) sign(ctx context.Context, seen observation, edits ...capi.Edit) error {
	signature, theirs := []string{c.domains[0].Lease.String()}, seen.cluster.Annotations[capi.WriterAnnotation]
	for _, d := range c.domains {
		signature = append(signature, d.signature())
	}
	err := c.edit(ctx, seen.cluster.Object, append(edits, func(o *capi.Object) error {
		if now := o.Annotations[capi.WriterAnnotation]; now != "" && now != theirs && !c.isWriterOf(*o) {
			return capi.ErrOvertaken
		}
		return capi.Annotate(capi.WriterAnnotation, strings.Join(signature, " "))(o)
	})...)
	if err == nil && theirs != "" && !c.isWriterOf(seen.cluster.Object) {
		seen.tookOver.Store(true)
	}
	return err
}

// unsign lets another writer have a Cluster that has left our selectors.
func (c *Controller) unsign(o *capi.Object) error {
	if c.isWriterOf(*o) {
		delete(o.Annotations, capi.WriterAnnotation)
	}
	return nil
}

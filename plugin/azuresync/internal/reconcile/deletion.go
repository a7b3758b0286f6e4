package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// leastCleanUp is how long clean-up gets even if it begins late, such as after a pause, unless delete_timeout is shorter.
const leastCleanUp = 5 * time.Minute

// reconcileDeletion lets go of a Cluster that is being deleted, once its clean-up is done or has run out of time.
func (c *Controller) reconcileDeletion(ctx context.Context, seen observation, summaries []summary) (requeueAt time.Time, err error) {
	cluster := seen.cluster
	finalizers := []string{capi.Finalizer}
	if slices.ContainsFunc(summaries, func(s summary) bool { return s.domain.Adopt }) {
		finalizers = append(finalizers, capi.OperatorFinalizer)
	} else if cluster.EitherHas(capi.OperatorFinalizer) {
		c.reporter.once(cluster, core.EventTypeWarning, plan.Kept.With("the deletion waits for dns-operator-azure's finalizer; if that no longer runs, use the option adopt"))
	}
	summaries = slices.DeleteFunc(summaries, func(s summary) bool { return !s.domain.needsCleanUp(cluster, s.known) })
	if len(summaries) == 0 {
		return time.Time{}, nil
	}

	if !seen.cleanUpEnded.Load() {
		all, cleanUp := combine(summaries), cleanUpOf(cluster, summaries)
		done := !cleanUp.undelegated.IsZero() && !all.pending && len(all.problems) == 0
		if deadline := cleanUp.deadline(); !done && (deadline.IsZero() || time.Now().Before(deadline) || c.reporter.isRehearsal()) {
			if len(all.problems) > 0 {
				err = c.syncCondition(ctx, seen, summaries)
			}
			if cluster.Hook != capi.NoHook && !deadline.IsZero() {
				// This keeps a restart from beginning delete_timeout anew.
				err = errors.Join(err, c.edit(ctx, cluster.Object, capi.Annotate(capi.CleanUpAnnotation, cleanUp.began.UTC().Format(time.RFC3339Nano))))
			}
			return deadline, err
		}
		seen.cleanUpEnded.Store(true)
		for _, s := range summaries {
			seen.in[s.domain].update(func(f *facts) { f.health, f.problems = health{}, nil })
			c.reportCleanUp(cluster, s, cleanUp.timeout)
		}
		c.wakeNamesakes(seen.key)
		c.enqueue(seen.key)
	}
	// The Cluster goes last, since nothing would lead from its absence to the other object.
	return time.Time{}, c.removeFinalizers(ctx, cluster.Objects(), finalizers...)
}

// awaitsListingUntil is for a deleted Cluster that may have left a domain's selector. Only a listing of that base zone
// shows its delegation there. The wait has an end, so that one broken base zone does not stop the deletions under the others.
func (c *Controller) awaitsListingUntil(cluster *capi.Cluster) time.Time {
	for _, d := range c.domains {
		records, up := d.base.Records()
		if cluster.IsDeleting() && !d.Release && !d.selects(cluster) && !up && len(records) == 0 {
			return c.started.Add(min(d.DeleteTimeout, leastCleanUp))
		}
	}
	return time.Time{}
}

// cleanUp is the timing of a Cluster's clean-up.
type cleanUp struct {
	// undelegated is zero while any delegation may be there.
	undelegated time.Time
	// began is the moment from which timeout counts. A wait for a hook is no part of that.
	began   time.Time
	timeout time.Duration
}

func cleanUpOf(cluster *capi.Cluster, summaries []summary) (c cleanUp) {
	for _, s := range summaries {
		if s.known.undelegated.IsZero() {
			return cleanUp{}
		}
		if c.timeout = max(c.timeout, s.domain.DeleteTimeout); s.known.undelegated.After(c.undelegated) {
			c.undelegated = s.known.undelegated
		}
	}
	saved, err := time.Parse(time.RFC3339, cluster.Annotations[capi.CleanUpAnnotation])
	switch c.began = saved; {
	case cluster.Hook == capi.NoHook:
		c.began = cluster.Deleted
	// One from before the deletion has come with a copy of the object.
	case err != nil || saved.Before(cluster.Deleted) || saved.After(c.undelegated):
		c.began = c.undelegated
	}
	return c
}

// deadline returns when clean-up is given up. It is zero while that would leave a delegation dangling.
func (c cleanUp) deadline() time.Time {
	deadline := c.began.Add(c.timeout)
	if least := c.undelegated.Add(min(c.timeout, leastCleanUp)); least.After(deadline) {
		return least
	}
	return deadline
}

// announceHook says why a deleted Cluster still has its records.
func (c *Controller) announceHook(cluster *capi.Cluster) {
	if cluster.AwaitsHook() && cluster.Hook == capi.HookBlocks {
		c.reporter.once(cluster, core.EventTypeNormal, plan.WaitingForHook.With("the records stay while Cluster API waits for a BeforeClusterDelete hook"))
	}
}

func (c *Controller) reportCleanUp(cluster *capi.Cluster, s summary, timeout time.Duration) {
	causes := s.messages()
	if s.pending {
		causes = append(causes, "Azure has not finished")
	}
	if len(causes) == 0 {
		c.reporter.log(log.Info, cluster.Key, "cleaned up")
		c.reporter.event(&cluster.Object, core.EventTypeNormal, "CleanedUp", "the DNS of "+s.domain.base.ID.FQDN(cluster.Name)+" has been cleaned up")
		return
	}
	message := fmt.Sprintf("clean-up is given up after %s, and may have leaked zones or links with the tag fleetdns_cluster=%s: %s", timeout, cluster.Key, shorten(causes))
	c.reporter.log(log.Error, cluster.Key, message)
	c.reporter.event(&cluster.Object, core.EventTypeWarning, "Leaked", message)
	leakCount.WithLabelValues(s.domain.Base).Inc()
}

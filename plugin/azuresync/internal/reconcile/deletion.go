package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

// leastCleanUp is how long clean-up gets even if it begins late, such as after a pause, unless delete_timeout is shorter.
const leastCleanUp = 5 * time.Minute

var leakCount = promauto.NewCounterVec(prometheus.CounterOpts{
	Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "leaks_total", Help: "Clusters whose clean-up was given up after delete_timeout.",
}, []string{"zone"})

// reconcileDeletion lets go of a Cluster that is being deleted, once its clean-up is done or has run out of time.
func (o *objects) reconcileDeletion(ctx context.Context, seen observation, known facts, found findings) (result objectsResult, err error) {
	cluster := seen.cluster
	done := !known.undelegated.IsZero() && !found.pending && len(found.problems) == 0
	deadline := o.cfg.cleanUpDeadline(cluster, known)
	timedOut := !deadline.IsZero() && !time.Now().Before(deadline)

	if !known.cleanUpEnded && !done && !timedOut {
		if len(found.problems) > 0 {
			err = o.syncCondition(ctx, seen, found)
		}
		return objectsResult{requeueAt: deadline}, errors.Join(err, o.saveBeginning(ctx, cluster, known))
	}
	if !known.cleanUpEnded && !o.cfg.DryRun {
		seen.state.update(func(f *facts) { f.cleanUpEnded, f.verdict = true, verdict{} })
		result.cleanUpEnded = true
		if done {
			log.Infof("%s: cleaned up", cluster.Key)
			o.reporter.event(&cluster.Object, core.EventTypeNormal, "CleanedUp", "the DNS of "+o.base.ID.FQDN(cluster.Name)+" has been cleaned up")
		} else {
			o.reportLeak(cluster, found)
		}
	}

	finalizers := []string{capi.Finalizer}
	if o.cfg.Adopt {
		finalizers = append(finalizers, capi.OperatorFinalizer)
	}
	// The Cluster goes last, since nothing would lead from its absence to the other object.
	return result, o.removeFinalizers(ctx, cluster.Objects(), finalizers...)
}

// cleanUpDeadline returns when clean-up is given up. It is zero while the delegation may be there, which would be left dangling.
func (cfg Config) cleanUpDeadline(cluster *capi.Cluster, known facts) time.Time {
	if known.undelegated.IsZero() || cfg.DryRun {
		return time.Time{}
	}
	deadline := cleanUpBeginning(cluster, known).Add(cfg.DeleteTimeout)
	if least := known.undelegated.Add(min(cfg.DeleteTimeout, leastCleanUp)); least.After(deadline) {
		return least
	}
	return deadline
}

// cleanUpBeginning returns the moment from which delete_timeout counts. A wait for a hook is no part of that.
func cleanUpBeginning(cluster *capi.Cluster, known facts) time.Time {
	if cluster.Hook == capi.NoHook {
		return cluster.DeletedAt()
	}
	saved, err := time.Parse(time.RFC3339, cluster.Annotations[capi.CleanUpAnnotation])
	// One from before the deletion has come with a copy of the object.
	if err != nil || saved.Before(cluster.DeletedAt()) || saved.After(known.undelegated) {
		return known.undelegated
	}
	return saved
}

// saveBeginning keeps a restart from beginning delete_timeout anew.
func (o *objects) saveBeginning(ctx context.Context, cluster *capi.Cluster, known facts) error {
	if cluster.Hook == capi.NoHook || known.undelegated.IsZero() || o.cfg.DryRun {
		return nil
	}
	return o.kube.Annotate(ctx, cluster.Object, capi.CleanUpAnnotation, cleanUpBeginning(cluster, known).UTC().Format(time.RFC3339Nano))
}

// announceHook says once why a deleted Cluster still has its records.
func (o *objects) announceHook(seen observation) {
	if cluster := seen.cluster; cluster.AwaitsHook() && cluster.Hook == capi.HookBlocks && !seen.state.announcedHook {
		const message = "the records stay while Cluster API waits for a BeforeClusterDelete hook"
		seen.state.announcedHook = true
		log.Infof("%s: %s", cluster.Key, message)
		o.reporter.event(&cluster.Object, core.EventTypeNormal, "WaitingForHook", message)
	}
}

func (o *objects) reportLeak(cluster *capi.Cluster, found findings) {
	causes := found.messages()
	if found.pending {
		causes = append(causes, "Azure has not finished")
	}
	message := fmt.Sprintf("clean-up is given up after %s, and may have leaked zones, links or a resource group with the tag fleetdns_cluster=%s: %s",
		o.cfg.DeleteTimeout, cluster.Key, summarize(causes))
	log.Errorf("%s: %s", cluster.Key, message)
	o.reporter.event(&cluster.Object, core.EventTypeWarning, "Leaked", message)
	leakCount.WithLabelValues(o.cfg.Base).Inc()
}

package reconcile

import (
	"context"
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
		return objectsResult{requeueAt: deadline}, err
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
	deadline := cluster.DeletedAt().Add(cfg.DeleteTimeout)
	if least := known.undelegated.Add(min(cfg.DeleteTimeout, leastCleanUp)); least.After(deadline) {
		return least
	}
	return deadline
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

package reconcile

import (
	"context"
	"fmt"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
)

// leastCleanUp is how long clean-up gets even if it begins late, such as after a pause, unless delete_timeout is shorter.
const leastCleanUp = 5 * time.Minute

// finish lets go of a Cluster that is being deleted, once its clean-up is done or has run out of time.
func (c *Controller) finish(ctx context.Context, cluster *capi.Cluster, t *tracker, found findings) error {
	var undelegated time.Time
	var released bool
	c.update(func() { undelegated, released = t.undelegated, t.released })
	deadline := cluster.DeletedAt().Add(c.cfg.DeleteTimeout)
	if least := undelegated.Add(min(c.cfg.DeleteTimeout, leastCleanUp)); least.After(deadline) {
		deadline = least
	}
	done := !undelegated.IsZero() && !found.pending && len(found.problems) == 0
	// No timeout lets go while the delegation may be there: it would be left dangling.
	mayTimeOut := !undelegated.IsZero() && !c.cfg.DryRun

	switch {
	case released || done && c.cfg.DryRun:
	case done || mayTimeOut && !time.Now().Before(deadline):
		c.conclude(cluster, t, found, done)
	default:
		if mayTimeOut {
			c.queue.AddAfter(job{cluster.Key, objects}, time.Until(deadline))
		}
		if len(found.problems) == 0 {
			return nil
		}
		return c.judge(ctx, cluster, t, found)
	}

	finalizers := []string{capi.Finalizer}
	if c.cfg.Adopt {
		finalizers = append(finalizers, capi.OperatorFinalizer)
	}
	// The Cluster goes last, since nothing would lead from its absence to the other object.
	return c.removeFinalizers(ctx, cluster.Objects(), finalizers...)
}

func (c *Controller) conclude(cluster *capi.Cluster, t *tracker, found findings, done bool) {
	c.update(func() {
		t.released, t.verdict = true, verdict{}
		// A Cluster of the same name may be waiting for it.
		for key := range c.trackers {
			if key.Name == cluster.Name {
				c.poke(job{key, publicZone})
			}
		}
	})
	c.enqueue(cluster.Key)
	if done {
		log.Infof("%s: cleaned up", cluster.Key)
		c.event(cluster.Object, core.EventTypeNormal, "CleanedUp", "the DNS of "+c.base.id.FQDN(cluster.Name)+" has been cleaned up")
		return
	}
	causes := found.messages()
	if found.pending {
		causes = append(causes, "Azure has not finished")
	}
	message := fmt.Sprintf("clean-up is given up after %s, and may have leaked zones, links or a resource group with the tag fleetdns_cluster=%s: %s",
		c.cfg.DeleteTimeout, cluster.Key, summarize(causes))
	log.Errorf("%s: %s", cluster.Key, message)
	c.event(cluster.Object, core.EventTypeWarning, "Leaked", message)
	leakCount.WithLabelValues(c.cfg.Base).Inc()
}

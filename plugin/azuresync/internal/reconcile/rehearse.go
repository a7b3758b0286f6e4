package reconcile

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

// Audience is told what a rehearsal does, from many goroutines.
type Audience interface {
	Change(base string, cluster capi.Key, change plan.Change)
	Notice(capi.Key, plan.Problem)
}

const (
	// rehearsalRuns is how many jobs of a rehearsal run at a time.
	rehearsalRuns = 32
	// servicesPatience is longer than it takes to give up on a workload cluster.
	servicesPatience = time.Minute
)

func (c *Controller) isRehearsal() bool { return c.audience != nil }

// Rehearse does a Controller's work until none is left, and does not wait for a failure to pass. The fleet
// must be Complete. It and the clouds are to be stand-ins, which only remember what is written.
func Rehearse(ctx context.Context, configs []Config, fleet Fleet, audience Audience) []Status {
	c := New(configs, fleet, func() error { return nil })
	c.audience = audience
	ctx, cancel := context.WithCancel(kubeclient.Quiet(ctx, log))
	defer c.running.Wait()
	defer cancel()
	defer c.queue.ShutDown()

	c.listBaseZones(ctx)
	for _, d := range c.domains {
		if !d.Release {
			_, _ = d.baseZone.Parent(ctx, plan.Apex) // Status has the error
			c.onBaseListed(d, nil)
		}
	}

	c.workUntilIdle(ctx)
	// Whether a zone is gone may show only to an identity that has since worked for another Cluster.
	for key, state := range c.allStates() {
		for d, in := range state.in {
			if public := in.read().reports[publicPart]; public.orphan || public.zone == nil && public.failed() {
				c.invalidate(job{key, d, publicPart})
			}
		}
	}
	c.workUntilIdle(ctx)
	return c.Status()
}

func (c *Controller) workUntilIdle(ctx context.Context) {
	for before, lastWork := new(capi.Snapshot), time.Now(); ctx.Err() == nil; {
		awaiting := c.awaitsServices()
		if before = c.enqueueChanged(before); c.queue.Len() == 0 {
			if !awaiting || time.Since(lastWork) > servicesPatience {
				break
			}
			time.Sleep(10 * time.Millisecond)
			continue
		}
		var round errgroup.Group
		round.SetLimit(rehearsalRuns)
		for range c.queue.Len() {
			j, _ := c.queue.Get()
			round.Go(func() error { c.process(ctx, j); return nil })
		}
		_, lastWork = round.Wait(), time.Now()
	}
}

// awaitsServices reports whether a workload cluster has yet to answer or to fail, or a Cluster's jobs have yet to learn of that.
func (c *Controller) awaitsServices() bool {
	for _, state := range c.allStates() {
		for _, in := range state.in {
			known := in.read()
			if known.watch != nil && !known.reports[publicPart].task.zone.ServicesKnown && !hasReason(known.announced.Problems, plan.WorkloadUnreachable) {
				return true
			}
		}
	}
	return false
}

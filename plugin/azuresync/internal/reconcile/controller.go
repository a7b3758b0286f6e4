// Package reconcile is the controller: it decides when each Cluster's work runs, and reports the outcome to Kubernetes.
//
// A Cluster has four jobs in the work queue. Three keep a zone each, so that a private zone's operation of a minute
// delays no public record; see reconcileZone. The fourth writes what they found to the Cluster's objects; see
// objects.reconcile. They share only the Cluster's state.
package reconcile

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/basezone"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

var log = clog.NewWithPlugin("azuresync")

// job is a key in the work queue.
type job struct {
	cluster capi.Key
	part    part
}

// part is one of a Cluster's independent pieces of work.
type part int

const (
	publicPart part = iota
	apiPart
	ingressPart
	objectsPart
	// straysPart is of no Cluster.
	straysPart
)

var zoneParts = [...]part{publicPart, apiPart, ingressPart}

// Controller does the work of one term of leadership.
type Controller struct {
	cfg     Config
	fleet   Fleet
	cloud   Cloud
	leading func() error

	queue    workqueue.TypedRateLimitingInterface[job]
	schedule schedule
	running  sync.WaitGroup

	states   *states
	base     *basezone.Cache
	objects  *objects
	reporter *reporter
}

// New returns a Controller that writes only while leading returns nil.
func New(cfg Config, fleet Fleet, cloud Cloud, leading func() error) *Controller {
	leakCount.WithLabelValues(cfg.Base) // at 0 from the start, so that increase() sees the first
	zonesync.StartCounters(cfg.Base)

	clients := signin.Clients{Cloud: cloud, Kubernetes: fleet, Pod: cfg.Credentials}
	base := basezone.New(plan.ZoneID{Group: cfg.BaseGroup, Name: cfg.Base}, func() (azure.Client, error) {
		return clients.Base(cfg.BaseGroup.Subscription)
	})
	shared := &zonesync.Shared{Settings: cfg.Settings, Fleet: fleet.Snapshot, Clients: clients, Base: base, DryRun: cfg.DryRun}
	reporter := newReporter(cfg.DryRun)
	return &Controller{
		cfg: cfg, fleet: fleet, cloud: cloud, leading: leading,
		queue:    workqueue.NewTypedRateLimitingQueue(newBackoff[job](cfg.Resync)),
		schedule: newSchedule(cfg.Resync),
		states:   newStates(shared, cfg.claim),
		base:     base,
		objects:  &objects{cfg: cfg, kube: fleet, base: base, leading: leading, reporter: reporter},
		reporter: reporter,
	}
}

// Run works until ctx ends, and returns once nothing more will be written.
func (c *Controller) Run(ctx context.Context) {
	ctx = kubeclient.Quiet(ctx, log)
	c.reporter.start(ctx, c.fleet.EventSink())
	defer c.running.Wait()

	if !c.cfg.Release {
		c.running.Go(func() { c.base.Run(ctx, c.cfg.Resync, newBackoff[plan.ZoneID](c.cfg.Resync), c.onBaseListed) })
	}
	c.running.Go(func() {
		// A credential that is in use is asked for in each resync.
		wait.Until(func() { c.cloud.Forget(2*c.cfg.Resync + syncTimeout) }, c.cfg.Resync, ctx.Done())
	})
	c.running.Go(func() { wait.UntilWithContext(ctx, c.sweepGroups, c.cfg.Resync) })
	c.running.Go(func() {
		defer c.queue.ShutDown()
		c.watchFleet(ctx)
	})
	// The queue holds a job once and never hands it out twice at a time, so there are at most four goroutines
	// for a Cluster. A fixed pool would let a few that hang hold up all others. Azure's limits set the pace.
	for {
		j, shutDown := c.queue.Get()
		if shutDown {
			return
		}
		c.running.Go(func() { c.process(ctx, j) })
	}
}

func (c *Controller) process(ctx context.Context, j job) {
	defer c.queue.Done(j)
	defer func() {
		// This process may be a cluster's DNS, which one odd object must not take down.
		if cause := recover(); cause != nil {
			log.Errorf("%s: recovered from a panic: %v\n%s", j.cluster, cause, debug.Stack())
			c.queue.AddRateLimited(j)
		}
	}()
	if ctx.Err() != nil {
		return
	}

	requeueAt, err := c.reconcile(ctx, j)
	if !requeueAt.IsZero() {
		c.queue.AddAfter(j, time.Until(requeueAt))
	}
	if err == nil {
		c.queue.Forget(j)
		return
	}
	// The first attempt and then each tenth is enough for a failure that lasts.
	if c.queue.NumRequeues(j)%10 == 0 && ctx.Err() == nil && !zonesync.IsOvertaken(err) {
		log.Warningf("Will keep trying: %v", err)
	}
	c.queue.AddRateLimited(j)
}

func (c *Controller) reconcile(ctx context.Context, j job) (requeueAt time.Time, err error) {
	switch j.part {
	case straysPart:
		return time.Time{}, c.objects.releaseStrays(ctx, c.fleet.Snapshot())
	case objectsPart:
		seen := c.states.observe(j)
		result, err := c.objects.reconcile(ctx, seen)
		if result.cleanUpEnded {
			c.onCleanUpEnded(j.cluster)
		}
		return result.requeueAt, err
	default:
		return c.reconcileZone(ctx, j), nil
	}
}

// enqueue has all of a Cluster's jobs look at their input. A job whose input is the same costs no request.
func (c *Controller) enqueue(key capi.Key) {
	for part := range straysPart {
		c.queue.Add(job{key, part})
	}
}

// invalidate makes a zone's job read Azure again, although its input is the same.
func (c *Controller) invalidate(j job) {
	if state := c.states.get(j.cluster); state != nil {
		state.runs[j.part].invalid.Store(true)
	}
	c.queue.Add(j)
}

// watchFleet enqueues the Clusters that have changed, until ctx ends.
func (c *Controller) watchFleet(ctx context.Context) {
	before := new(capi.Snapshot)
	for {
		now := c.fleet.Snapshot()
		if !now.SameDefaults(before, c.cfg.Management) {
			// An identity or the management cluster can concern any Cluster, so all count as new.
			before = new(capi.Snapshot)
		}
		for _, key := range now.Changed(before) {
			c.enqueue(key)
		}
		for key := range c.states.all() {
			if now.Clusters[key] == nil {
				c.enqueue(key)
			}
		}
		if len(now.Strays) > 0 {
			c.queue.Add(job{part: straysPart})
		}

		select {
		case <-ctx.Done():
			return
		case <-now.Outdated:
			before = now
		}
	}
}

// onBaseListed wakes the Clusters whose names someone else has touched, and those that may be orphans.
func (c *Controller) onBaseListed(records, changed []plan.Record) {
	for key := range c.states.all() {
		if slices.ContainsFunc(changed, func(r plan.Record) bool { return r.Concerns(key.Name) }) {
			c.invalidate(job{key, publicPart})
		}
		// With the first listing, a task can appear that had no ground before.
		c.enqueue(key)
	}
	for _, record := range records {
		if mark, ok := record.Labels.Mark(); ok && mark.Owner == c.cfg.Owner && record.Type == plan.NS && record.Name == mark.Cluster.Name {
			c.queue.Add(job{mark.Cluster, publicPart})
		}
	}
}

// onCleanUpEnded wakes the Clusters of the same name, which may be waiting for it.
func (c *Controller) onCleanUpEnded(cluster capi.Key) {
	for key := range c.states.all() {
		if key.Name == cluster.Name {
			c.invalidate(job{key, publicPart})
		}
	}
	c.enqueue(cluster)
}

// Package reconcile drives Azure towards what the Clusters should have, and reports back to them.
//
// A Cluster's work is in four parts that run independently, so that a private zone's operation
// of a minute delays no public record. Each part runs when its input changes, and once in each resync.
package reconcile

import (
	"context"
	"reflect"
	"runtime/debug"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/mirror"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

var log = clog.NewWithPlugin("azuresync")

// Config is a stanza's options.
type Config struct {
	intent.Settings
	BaseGroup   plan.GroupID
	Credentials Credentials

	Owner    string
	Selector labels.Selector

	Resync, DeleteTimeout time.Duration

	Adopt           bool
	Former          []string
	DryRun, Release bool
}

// part is one of a Cluster's independent pieces of work.
type part int

const (
	publicZone part = iota
	apiZone
	ingressZone
	// objects writes to Kubernetes what the parts above have found.
	objects
	// strays is of no Cluster.
	strays
)

var azureParts = [...]part{publicZone, apiZone, ingressZone}

type job struct {
	cluster capi.Key
	part    part
}

// Controller does the work of one term of leadership.
type Controller struct {
	cfg     Config
	fleet   *capi.Fleet
	cloud   *azure.Cloud
	leading func() error

	started time.Time
	queue   workqueue.TypedRateLimitingInterface[job]
	base    *baseZone
	locks   locks
	events  record.EventRecorder
	running sync.WaitGroup
	// logged holds lines that are worth logging only once.
	logged *lru.Cache

	mu       sync.Mutex // guards the fields below, and all in a tracker
	trackers map[capi.Key]*tracker
	// proven is the last access that worked in each subscription.
	proven map[string]intent.Access
}

// New returns a Controller that writes only while leading returns nil.
func New(cfg Config, fleet *capi.Fleet, cloud *azure.Cloud, leading func() error) *Controller {
	c := &Controller{
		cfg: cfg, fleet: fleet, cloud: cloud, leading: leading, started: time.Now(),
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[job](firstRetry, cfg.lastRetry())),
		trackers: map[capi.Key]*tracker{}, proven: map[string]intent.Access{}, logged: lru.New(4096),
	}
	startCounters(cfg.Base)
	c.base = newBaseZone(plan.ZoneID{Group: cfg.BaseGroup, Name: cfg.Base}, c.listBase, c.baseListed)
	return c
}

const firstRetry = 250 * time.Millisecond

func (cfg Config) lastRetry() time.Duration { return min(cfg.Resync, time.Minute) }

// Run works until ctx ends, and returns once nothing more will be written.
func (c *Controller) Run(ctx context.Context) {
	ctx = mirror.Quiet(ctx)
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(c.fleet.EventSink())
	c.events = broadcaster.NewRecorder(runtime.NewScheme(), core.EventSource{Component: "azuresync"})
	defer c.running.Wait()

	if !c.cfg.Release {
		c.running.Go(func() { c.base.run(ctx, c.cfg.Resync, c.cfg.lastRetry()) })
	}
	c.running.Go(func() {
		defer c.queue.ShutDown()
		c.followFleet(ctx)
	})
	// The queue holds a job once and never hands it out twice at a time, so there are at most four goroutines
	// for a Cluster. A fixed pool would let a few that hang hold up all others. Azure's limits set the pace.
	for {
		j, shutDown := c.queue.Get()
		if shutDown {
			return
		}
		c.running.Go(func() { c.work(ctx, j) })
	}
}

func (c *Controller) followFleet(ctx context.Context) {
	var before *capi.Snapshot
	for {
		now := c.fleet.Snapshot()
		// An identity or the management cluster can concern any Cluster. A job whose input is the same costs no request.
		all := before == nil || !now.SameDefaults(before, c.cfg.Management)
		for key, cluster := range now.Clusters {
			if all || !reflect.DeepEqual(cluster, before.Clusters[key]) {
				c.enqueue(key)
			}
		}
		c.mu.Lock()
		for key, t := range c.trackers {
			if now.Clusters[key] == nil && (all || t.uid != "") {
				c.queue.Add(job{key, publicZone})
			}
		}
		c.mu.Unlock()
		if len(now.Strays) > 0 {
			c.queue.Add(job{part: strays})
		}

		select {
		case <-ctx.Done():
			return
		case <-now.Outdated:
			before = now
		}
	}
}

func (c *Controller) enqueue(key capi.Key) {
	for part := range strays {
		c.queue.Add(job{key, part})
	}
}

func (c *Controller) work(ctx context.Context, j job) {
	defer c.queue.Done(j)
	defer func() {
		// This process may be a cluster's DNS, which one odd object must not take down.
		if cause := recover(); cause != nil {
			log.Errorf("%s: recovered from a panic: %v\n%s", j.cluster, cause, debug.Stack())
			c.queue.AddRateLimited(j)
		}
	}()

	var err error
	switch {
	case ctx.Err() != nil:
		return
	case j.part == strays:
		err = c.releaseStrays(ctx)
	case j.part == objects:
		err = c.tend(ctx, j.cluster)
	default:
		c.runPart(ctx, j)
		return
	}
	if err == nil {
		c.queue.Forget(j)
		return
	}
	// The first attempt and then each tenth is enough for a failure that lasts.
	if c.queue.NumRequeues(j)%10 == 0 && ctx.Err() == nil && !isOvertaken(err) {
		log.Warningf("Will keep trying: %v", err)
	}
	c.queue.AddRateLimited(j)
}

func (c *Controller) claim(key capi.Key) plan.Claim {
	return plan.Claim{Owner: c.cfg.Owner, Cluster: key, Adopt: c.cfg.Adopt, Former: c.cfg.Former}
}

// isActive reports whether anything may be done for a Cluster.
func (c *Controller) isActive(cluster *capi.Cluster) bool {
	return c.cfg.Selector.Matches(cluster.Labels) && !cluster.IsPaused()
}

func (c *Controller) logOnce(line string) {
	if _, logged := c.logged.Get(line); !logged {
		c.logged.Add(line, nil)
		log.Info(line)
	}
}

func (c *Controller) event(object capi.Object, kind, reason, message string) {
	if !c.cfg.DryRun {
		c.events.Event(object.Reference(), kind, reason, message)
	}
}

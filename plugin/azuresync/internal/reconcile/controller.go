// Package reconcile is the controller: it brings each Cluster's zones in line with its intent, and reports the outcome to Kubernetes.
//
// Under each base domain a Cluster has three jobs in the work queue. They keep a zone each, so that a private zone's
// operation of a minute delays no public record; see reconcileZone. One more job writes what all have found to the
// Cluster's objects; see reconcileObjects. They share only the Cluster's state.
package reconcile

import (
	"context"
	"runtime/debug"
	"sync"
	"time"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/apimachinery/pkg/labels"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/basezone"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
	"github.com/fleetdns/fleetdns/plugin/internal/kubeclient"
)

var log = clog.NewWithPlugin("azuresync")

// Config is a stanza's options.
type Config struct {
	intent.Settings
	BaseGroup   plan.GroupID
	Credentials signin.Credentials
	Azure       signin.Cloud

	// Lease names the writer. It is the same in all stanzas.
	Lease    capi.Key
	Owner    string
	Selector labels.Selector

	Resync, DeleteTimeout time.Duration

	Adopt   bool
	Former  []string
	Release bool
}

// BaseZone names the base zone.
func (cfg Config) BaseZone() plan.ZoneID { return plan.ZoneID{Group: cfg.BaseGroup, Name: cfg.Base} }

// Fleet is what a Controller needs of a capi.Fleet.
type Fleet interface {
	signin.Kubernetes
	Snapshot() *capi.Snapshot
	Reread(context.Context, capi.Key, *capi.Infra) (*capi.Cluster, error)
	Edit(context.Context, capi.Object, capi.Edit) error
	SetCondition(context.Context, capi.Object, capi.Condition) error
	EventSink() *coreclient.EventSinkImpl
}

// domain is a base domain, with its stanza.
type domain struct {
	Config
	baseZone *basezone.Cache
	clients  signin.Clients
	// lastAccess holds the last intent.Access that worked in each subscription, by its ID in lower case.
	lastAccess sync.Map
}

// signature names the domain in annotations.
func (d *domain) signature() string { return d.Base + "=" + d.Owner }

// job is a key in the work queue. domain is nil for the parts that are no zone's.
type job struct {
	cluster capi.Key
	domain  *domain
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
	domains []*domain
	fleet   Fleet
	leading func() error
	started time.Time

	queue workqueue.TypedRateLimitingInterface[job]
	// routine holds the jobs that are due although nothing is known to have changed. A change never waits in it.
	routine workqueue.TypedInterface[job]
	// turns holds, for each routine job whose turn has come, the func() that ends it.
	turns sync.Map
	// backoff is the queue's.
	backoff workqueue.TypedRateLimiter[job]
	running sync.WaitGroup
	// locks has a channel for each name that is locked, which is closed when it becomes free.
	locks sync.Map

	mu     sync.Mutex // guards the map, and not the states in it
	states map[capi.Key]*state

	// audience is set in a rehearsal, which writes no Events or log lines.
	audience Audience
	events   record.EventRecorder
	// told holds what is worth telling only once.
	told *lru.Cache
}

// New returns a Controller that writes only while leading returns nil.
func New(configs []Config, fleet Fleet, leading func() error) *Controller {
	c := &Controller{
		fleet: fleet, leading: leading, started: time.Now(), states: map[capi.Key]*state{}, told: lru.New(4096),
		routine: workqueue.NewTyped[job](), backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[job](firstRetry, lastRetry),
	}
	c.queue = workqueue.NewTypedRateLimitingQueue(c.backoff)
	for _, cfg := range configs {
		d := &domain{Config: cfg, clients: signin.Clients{Cloud: cfg.Azure, Kubernetes: fleet, Pod: cfg.Credentials}}
		d.baseZone = basezone.New(cfg.BaseZone(), func() (azure.Client, error) { return d.clients.Base(cfg.BaseGroup.Subscription) })
		c.domains = append(c.domains, d)
	}
	return c
}

// Run works until ctx ends, and returns once nothing more will be written.
func (c *Controller) Run(ctx context.Context) {
	ctx = kubeclient.Quiet(ctx, log)
	c.startReporting(ctx)
	defer c.running.Wait()

	c.listBaseZones(ctx)
	c.running.Go(func() {
		dispatch(ctx, c.routine, routineRuns, routineTurn, func(j job, endTurn func()) {
			c.turns.Store(j, endTurn)
			c.routine.Done(j)
			c.queue.Add(j)
		})
	})
	c.running.Go(func() { c.watchFleet(ctx) })
	// The queue holds a job once and never hands it out twice at a time. Azure's limits set the pace.
	dispatch(ctx, c.queue, startingJobs, startingTurn, func(j job, endTurn func()) {
		c.running.Go(func() {
			defer endTurn()
			c.process(ctx, j)
		})
	})
}

// listBaseZones leaves out one that is being released, which needs no Azure but for a Cluster that is being deleted.
func (c *Controller) listBaseZones(ctx context.Context) {
	for _, d := range c.domains {
		if !d.Release {
			backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[plan.ZoneID](firstRetry, min(d.Resync, lastQuickRetry))
			c.running.Go(func() {
				d.baseZone.Run(ctx, d.Resync, backoff, func(changed []plan.Record) { c.onBaseListed(d, changed) })
			})
		}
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

	var requeueAt time.Time
	var err error
	switch j.part {
	case straysPart:
		err = c.releaseStrays(ctx)
	case objectsPart:
		requeueAt, err = c.reconcileObjects(ctx, c.observe(j))
	default:
		requeueAt = c.reconcileZone(ctx, j)
	}
	if !requeueAt.IsZero() && !c.isRehearsal() {
		c.queue.AddAfter(j, time.Until(requeueAt))
	}
	// A zone's job keeps its own count of failures, since it also comes here when it is not due.
	if j.domain != nil {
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

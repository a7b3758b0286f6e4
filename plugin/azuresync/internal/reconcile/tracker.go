package reconcile

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
)

// tracker is what has been learnt about one Cluster. All of it can be learnt again, so a restart loses nothing.
type tracker struct {
	key capi.Key
	// uid is empty for a Cluster that has vanished.
	uid types.UID

	parts [len(azureParts)]progress

	// hasName says that the name in the base zone is the Cluster's, without which it gets no private zone either.
	hasName bool
	// secured says that the Cluster has something in Azure, and so should have its finalizers.
	secured bool
	// addresses are the API's, if they came from public IPs. They are nil while they are not known.
	addresses *string

	services     *workload.Watch
	stopServices context.CancelFunc

	// undelegated is when clean-up found the delegation gone, and released is set once it has let go of the objects.
	undelegated time.Time
	released    bool

	// verdict is the last one announced.
	verdict verdict
	// noConditions is set for a kind whose schema has none.
	noConditions bool

	// Only the publicZone part uses these, so they need no lock.
	knownZone knownZone
	// delegatedZone is what the mark said that clean-up has removed.
	delegatedZone plan.ZoneID
	// cannotCreate says that the last attempt to create the zone failed.
	cannotCreate bool
}

// progress is where one part stands.
type progress struct {
	// task is that of the last pass, which need not run again before due unless it is poked.
	task  task
	due   time.Time
	poked bool
	// failures counts the passes in a row that are to be retried.
	failures int
	// report is that of the last pass that came to a result.
	report report
	// footprint and probe are for private zones.
	footprint footprint
	probe     probe
}

// probe spaces out the looks at a private zone that is not asked for, and cannot be read.
type probe struct{ failingSince, next time.Time }

// footprint says whether a Cluster has anything in a private zone.
type footprint int

const (
	unknown footprint = iota
	none
	some
)

// track returns the tracker of a Cluster, which is nil if it has vanished.
func (c *Controller) track(key capi.Key, cluster *capi.Cluster) *tracker {
	var uid types.UID
	if cluster != nil {
		uid = cluster.UID
	}
	t := c.trackers[key]
	if t == nil || t.uid != uid {
		c.untrack(key)
		t = &tracker{key: key, uid: uid}
		c.trackers[key] = t
	}
	return t
}

func (c *Controller) untrack(key capi.Key) {
	if t := c.trackers[key]; t != nil {
		t.unfollowServices()
		delete(c.trackers, key)
	}
}

// update changes a tracker under the lock.
func (c *Controller) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// poke makes a part read Azure again, although its input is the same. The caller holds the lock.
func (c *Controller) poke(j job) {
	if t := c.trackers[j.cluster]; t != nil {
		progress := &t.parts[j.part]
		progress.poked = true
		if progress.footprint == none {
			progress.footprint = unknown
		}
	}
	c.queue.Add(j)
}

func (c *Controller) followServices(ctx context.Context, t *tracker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.services != nil || c.trackers[t.key] != t {
		return
	}
	watch := workload.NewWatch(t.key, c.fleet.Secret, c.cfg.Resync, func() { c.enqueue(t.key) })
	ctx, t.stopServices = context.WithCancel(ctx)
	t.services = watch
	c.running.Go(func() { watch.Run(ctx) })
}

func (t *tracker) unfollowServices() {
	if t.services != nil {
		t.stopServices()
		t.services = nil
	}
}

func (t *tracker) knownServices() workload.Services {
	if t.services == nil {
		return workload.Services{}
	}
	return t.services.Services()
}

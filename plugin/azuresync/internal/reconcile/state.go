package reconcile

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
)

// state is what has been learnt about one Cluster. All of it can be learnt again or is stored, so a restart loses nothing.
type state struct {
	// uid is empty for a Cluster that has vanished.
	uid types.UID
	in  map[*domain]*domainState

	// lastInfra lets a clean-up find the zones after the infrastructure object has gone.
	lastInfra atomic.Pointer[capi.Infra]
	// tookOver says that we have replaced another writer's annotation, and yields that it has taken the Cluster back.
	tookOver, yields atomic.Bool
	// cleanUpEnded says that clean-up is done, or given up.
	cleanUpEnded atomic.Bool
	// noConditions is the objects' job's. It is set for a kind whose schema has none.
	noConditions bool
}

// domainState is the part of that which concerns one base domain.
type domainState struct {
	jobs      [len(zoneParts)]zoneJob
	inventory inventory

	mu       sync.Mutex // guards progress
	progress progress
}

// zoneJob is what a zone's job remembers between runs. The queue never runs a job twice at a time, so it needs no lock.
type zoneJob struct {
	// task is what it last did, or waits to do. It need not do the same again before due, unless another job sets invalid.
	task    task
	due     time.Time
	retry   retry
	invalid atomic.Bool
	// routine says that no change was known when the run began, and wasPaused that the next run follows a pause.
	routine, wasPaused bool
	// inRoutine is set during a routine run.
	inRoutine atomic.Pointer[routineRun]

	// These are for a public zone. absence is that of the zone which the delegation leads to.
	cached         cachedZone
	absence        plan.Absence
	creationFailed bool
	// overruled is the last write of tags from annotations that a policy undid.
	overruled string

	// These are for a private zone. unused says that the Cluster was found to have nothing in it.
	unused bool
	// failingSince and nextLook space out the looks at a zone that is not asked for, and cannot be read.
	failingSince, nextLook time.Time
	// overlaps are by the hubs' ids in lower case.
	overlaps map[string]overlap
}

// routineRun gives way to changes until hurry is called.
type routineRun struct {
	task  task
	hurry context.CancelFunc
}

// progress is what a Cluster's jobs under one base domain tell each other.
type progress struct {
	// reports holds each zone's last run that came to a result.
	reports [len(zoneParts)]report
	// ownsName says that the name in the base zone is the Cluster's, without which it gets no private zone either.
	ownsName bool
	// addresses are those of the API's public IPs, with commas. They are nil until they are known.
	addresses *string
	// needsFinalizers says that the Cluster has something in Azure.
	needsFinalizers bool

	// watch follows the workload cluster's Services. It is nil until the zone exists.
	watch     *workload.Watch
	stopWatch context.CancelFunc

	// undelegated is when clean-up found the delegation gone. mayAdopt says that it has shown the name to be the Cluster's.
	undelegated time.Time
	mayAdopt    bool

	// announced is the Cluster's health, as it was last logged.
	announced ClusterStatus
	// dropped says that the Cluster has gone, or has another state.
	dropped bool
}

func (s *domainState) read() progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.progress
}

func (s *domainState) update(change func(*progress)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.progress)
}

func (p *progress) services() workload.Services {
	if p.watch == nil {
		return workload.Services{}
	}
	return p.watch.Services()
}

func (p *progress) endWatch() {
	if p.watch != nil {
		p.stopWatch()
		p.watch = nil
	}
}

func (p *progress) forgetHealth() { p.announced = ClusterStatus{LastGood: p.announced.LastGood} }

// observation is a Cluster as a job finds it. It holds no Snapshot, which a job that waits would keep in memory.
type observation struct {
	key capi.Key
	// cluster is nil if it has vanished. Then only the public zone's job, which sees to orphans, gets a state.
	cluster *capi.Cluster
	*state
}

// observe returns a job's Cluster with its state, which is new if the Cluster is.
func (c *Controller) observe(j job) observation {
	// Under the lock, no job can replace a state because its snapshot is older than another's.
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := observation{key: j.cluster, cluster: c.fleet.Snapshot().Clusters[j.cluster]}
	if seen.cluster == nil && j.part != publicPart {
		return seen
	}
	cluster := cmp.Or(seen.cluster, new(capi.Cluster))
	if seen.state = c.states[j.cluster]; seen.state == nil || seen.uid != cluster.UID {
		seen.end()
		seen.state = &state{uid: cluster.UID, in: map[*domain]*domainState{}}
		for _, d := range c.domains {
			seen.in[d] = &domainState{inventory: inventory{items: map[string]item{}}}
			maps.Copy(seen.in[d].inventory.items, storedInventories(cluster.Object)[d.signature()])
		}
		c.states[j.cluster] = seen.state
	}
	if cluster.Infra != nil {
		seen.lastInfra.Store(cluster.Infra)
	}
	return seen
}

// drop forgets a vanished Cluster, unless another of its name has come since.
func (c *Controller) drop(seen observation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.states[seen.key] == seen.state {
		seen.end()
		delete(c.states, seen.key)
	}
}

func (s *state) end() {
	if s == nil {
		return
	}
	for _, in := range s.in {
		in.update(func(p *progress) {
			p.dropped = true
			p.endWatch()
		})
	}
}

func (c *Controller) allStates() map[capi.Key]*state {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.states)
}

// invalidate makes a zone's job read Azure again, although its input is the same.
func (c *Controller) invalidate(j job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state := c.states[j.cluster]; state != nil {
		state.in[j.domain].jobs[j.part].invalid.Store(true)
	}
	c.queue.Add(j)
}

// lock takes a mutex by its name. Two names never share one, and one that is free takes no memory.
func (c *Controller) lock(ctx context.Context, name string) (unlock func(), err error) {
	for free := make(chan struct{}); ; {
		held, taken := c.locks.LoadOrStore(name, free)
		if !taken {
			return func() {
				c.locks.Delete(name)
				close(free)
			}, nil
		}
		select {
		case <-ctx.Done():
			return nil, plan.AzureError.With("timed out waiting for another Cluster's work on %s", name)
		case <-held.(chan struct{}):
		}
	}
}

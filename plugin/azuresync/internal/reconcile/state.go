package reconcile

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

// state is what has been learnt about one Cluster. All of it can be learnt again, so a restart loses nothing.
type state struct {
	// uid is empty for a Cluster that has vanished.
	uid types.UID
	in  map[*domain]*domainState

	// lastInfra lets a clean-up find the zones after the infrastructure object has gone.
	lastInfra atomic.Pointer[capi.Infra]
	// tookOver says that we have replaced another writer's annotation, and yields that we have seen ours since.
	tookOver, yields atomic.Bool
	// cleanUpEnded says that clean-up is done, or given up.
	cleanUpEnded atomic.Bool
	// noConditions is the objects job's. It is set for a kind whose schema has none.
	noConditions bool
}

// domainState is the part of that which concerns one base domain.
type domainState struct {
	// Each of these belongs to one job, which the queue never runs twice at a time, so they need no lock.
	public  *zonesync.Public
	private map[part]*zonesync.Private
	runs    [len(zoneParts)]lastRun

	mu    sync.Mutex // guards facts
	facts facts
}

// lastRun is what a zone's job last did, or waits to do. It need not do the same again before due, unless another job sets invalid.
type lastRun struct {
	task  task
	due   time.Time
	retry zonesync.Retry
	// routine says that no change was known when it began, and wasPaused that the next run follows one.
	routine, wasPaused bool

	invalid atomic.Bool
	// inRoutine is set during a routine run.
	inRoutine atomic.Pointer[routineRun]
}

// routineRun gives way to changes until hurry is called.
type routineRun struct {
	task  task
	hurry context.CancelFunc
}

// facts are what a Cluster's jobs under one base domain tell each other.
type facts struct {
	// reports holds each zone's last run that came to a result.
	reports [len(zoneParts)]report
	// ownsName and addresses come from zonesync.PublicResult.
	ownsName  bool
	addresses *string
	// needsFinalizers says that the Cluster has something in Azure.
	needsFinalizers bool

	// watch follows the workload cluster's Services. It is nil until the zone exists.
	watch     *workload.Watch
	stopWatch context.CancelFunc

	// undelegated is when clean-up found the delegation gone. mayAdopt says that it has shown the name to be the Cluster's.
	undelegated time.Time
	mayAdopt    bool

	// health is the last one announced, and problems are its causes.
	health   health
	problems []plan.Problem
	// lastGood is when all of the Cluster's zones had last been found without a problem.
	lastGood time.Time
	// dropped says that the Cluster has gone, or has another state.
	dropped bool
}

// report is a task with its result.
type report struct {
	task task
	zonesync.Result
	at     time.Time
	basics basics
}

func (s *domainState) read() facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts
}

func (s *domainState) update(change func(*facts)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.facts)
}

func (f *facts) services() workload.Services {
	if f.watch == nil {
		return workload.Services{}
	}
	return f.watch.Services()
}

func (f *facts) endWatch() {
	if f.watch != nil {
		f.stopWatch()
		f.watch = nil
	}
}

// states holds the state of each Cluster, and of each orphan.
type states struct {
	fleet   Fleet
	domains []*domain

	mu    sync.Mutex // guards the map, and not the states in it
	byKey map[capi.Key]*state
}

// observation is a Cluster as a job finds it. It holds no Snapshot, which a job that waits would keep in memory.
type observation struct {
	key capi.Key
	// cluster is nil if it has vanished. Then only the public zone's job, which sees to orphans, gets a state.
	cluster *capi.Cluster
	*state
}

// observe returns a job's Cluster with its state, which is new if the Cluster is.
func (s *states) observe(j job) observation {
	// Under the lock, no job can replace a state because its snapshot is older than another's.
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := observation{key: j.cluster, cluster: s.fleet.Snapshot().Clusters[j.cluster]}
	var uid types.UID
	if seen.cluster != nil {
		uid = seen.cluster.UID
	} else if j.part != publicPart {
		return seen
	}
	if seen.state = s.byKey[j.cluster]; seen.state == nil || seen.uid != uid {
		s.dropLocked(j.cluster)
		seen.state = &state{uid: uid, in: map[*domain]*domainState{}}
		for _, d := range s.domains {
			seen.in[d] = &domainState{public: zonesync.NewPublic(d.zones, j.cluster), private: map[part]*zonesync.Private{
				apiPart:     zonesync.NewPrivate(d.zones, j.cluster, intent.APIZone),
				ingressPart: zonesync.NewPrivate(d.zones, j.cluster, intent.IngressZone),
			}}
		}
		s.byKey[j.cluster] = seen.state
	}
	if seen.cluster != nil && seen.cluster.Infra != nil {
		seen.lastInfra.Store(seen.cluster.Infra)
	}
	return seen
}

// drop forgets a vanished Cluster, unless another of its name has come since.
func (s *states) drop(seen observation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey[seen.key] == seen.state {
		s.dropLocked(seen.key)
	}
}

func (s *states) dropLocked(key capi.Key) {
	if old := s.byKey[key]; old != nil {
		delete(s.byKey, key)
		for _, in := range old.in {
			in.update(func(f *facts) {
				f.dropped = true
				f.endWatch()
			})
		}
	}
}

func (s *states) get(key capi.Key) *state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byKey[key]
}

func (s *states) all() map[capi.Key]*state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.byKey)
}

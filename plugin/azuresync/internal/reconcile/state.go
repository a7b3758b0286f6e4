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

	// Each of these belongs to one job, which the queue never runs twice at a time, so they need no lock.
	public  *zonesync.Public
	private map[part]*zonesync.Private
	runs    [len(zoneParts)]lastRun
	// noConditions is the objects job's. It is set for a kind whose schema has none.
	noConditions bool
	// announcedHook is the objects job's too.
	announcedHook bool

	mu    sync.Mutex // guards facts
	facts facts
}

// lastRun is what a zone's job last did. It need not do the same again before due, unless another job sets invalid.
type lastRun struct {
	task    task
	due     time.Time
	invalid atomic.Bool
}

// facts are what a Cluster's jobs tell each other.
type facts struct {
	// reports holds each zone's last run that came to a result.
	reports [len(zoneParts)]report
	// footings holds what is known of the two zones that the condition goes by.
	footings [len(zoneParts)]footing
	// ownsName and addresses come from zonesync.PublicResult.
	ownsName  bool
	addresses *string
	// needsFinalizers says that the Cluster has something in Azure.
	needsFinalizers bool

	// watch follows the workload cluster's Services. It is nil until the zone exists.
	watch     *workload.Watch
	stopWatch context.CancelFunc

	// undelegated is when clean-up found the delegation gone. cleanUpEnded says that it is done, or given up.
	undelegated  time.Time
	cleanUpEnded bool

	// verdict is the last one announced.
	verdict verdict
	// dropped says that the Cluster has gone, or has another state.
	dropped bool
}

// report is a task with its result.
type report struct {
	task task
	zonesync.Result
}

func (s *state) read() facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts
}

func (s *state) update(change func(*facts)) {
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
	shared *zonesync.Shared
	claim  func(capi.Key) plan.Claim

	mu    sync.Mutex // guards the map, and not the states in it
	byKey map[capi.Key]*state
}

func newStates(shared *zonesync.Shared, claim func(capi.Key) plan.Claim) *states {
	return &states{shared: shared, claim: claim, byKey: map[capi.Key]*state{}}
}

// observation is a Cluster as a job finds it.
type observation struct {
	key   capi.Key
	fleet *capi.Snapshot
	// cluster is nil if it has vanished. Then only the public zone's job, which sees to orphans, gets a state.
	cluster *capi.Cluster
	state   *state
}

// observe returns a job's Cluster with its state, which is new if the Cluster is.
func (s *states) observe(j job) observation {
	// Under the lock, no job can replace a state because its snapshot is older than another's.
	s.mu.Lock()
	defer s.mu.Unlock()
	fleet := s.shared.Fleet()
	seen := observation{key: j.cluster, fleet: fleet, cluster: fleet.Clusters[j.cluster]}
	if seen.cluster == nil && j.part != publicPart {
		return seen
	}
	if seen.state = s.byKey[j.cluster]; seen.state == nil || !seen.state.describes(seen.cluster) {
		s.dropLocked(j.cluster)
		seen.state = s.newState(j.cluster, seen.cluster)
		s.byKey[j.cluster] = seen.state
	}
	return seen
}

func (s *states) newState(key capi.Key, cluster *capi.Cluster) *state {
	claim := s.claim(key)
	fresh := &state{
		public: zonesync.NewPublic(s.shared, claim),
		private: map[part]*zonesync.Private{
			apiPart:     zonesync.NewPrivate(s.shared, claim, intent.APIZone),
			ingressPart: zonesync.NewPrivate(s.shared, claim, intent.IngressZone),
		},
	}
	if cluster != nil {
		fresh.uid = cluster.UID
	}
	return fresh
}

func (s *state) describes(cluster *capi.Cluster) bool {
	if cluster == nil {
		return s.uid == ""
	}
	// If only its infrastructure object was deleted, a Cluster may get another and begin anew.
	outlivedCleanUp := !cluster.IsDeleting() && !s.read().undelegated.IsZero()
	return s.uid == cluster.UID && !outlivedCleanUp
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
		old.update(func(f *facts) {
			f.dropped = true
			f.endWatch()
		})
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

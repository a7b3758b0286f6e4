// Package preview says what a writer would do. It runs the controller itself, against a Kubernetes
// and an Azure that are read for real and written only in memory, so the two cannot drift apart.
package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
)

// listTimeout is longer than it takes to give up on an API server.
const listTimeout = time.Minute

// conclusive are the problems that a whole check has found. Any other has kept something from being checked.
var conclusive = []plan.Reason{plan.NotProvisioned, plan.NameTaken, plan.Conflict, plan.OtherWriter, plan.AddressUnknown, plan.InvalidAnnotation}

// Make reads Kubernetes and Azure, and writes to neither.
func Make(ctx context.Context, configs []reconcile.Config, fleet *capi.Fleet) *Plan {
	listing, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	snapshot := capi.AwaitComplete(listing, fleet.Snapshot)
	if err := snapshot.Watches[capi.ClusterKind]; err != nil || !snapshot.Complete {
		message := fmt.Sprintf("the management cluster's Clusters cannot be listed: %v", cmp.Or(err, listing.Err()))
		return &Plan{Clusters: []Cluster{}, Errors: []string{message}, Total: Total{Errors: 1}}
	}

	configs = slices.Clone(configs)
	sandbox, report := &written{changes: map[string][]plan.Change{}}, &builder{clusters: map[capi.Key]*Cluster{}}
	for i := range configs {
		configs[i].Azure = cloudSandbox{configs[i].Azure, sandbox}
	}
	for key, cluster := range snapshot.Clusters {
		report.of(key).State = stateOf(cluster, configs)
	}
	return report.finish(reconcile.Rehearse(ctx, configs, &fleetSandbox{Kubernetes: fleet, report: report, snapshot: snapshot}, report))
}

func stateOf(cluster *capi.Cluster, configs []reconcile.Config) State {
	selecting := slices.DeleteFunc(slices.Clone(configs), func(cfg reconcile.Config) bool { return !cfg.Selector.Matches(cluster.Labels) })
	switch {
	case len(selecting) == 0:
		return NotSelected
	case cluster.IsPaused():
		return Paused
	case cluster.IsDeleted():
		return Deleting
	case !slices.ContainsFunc(selecting, func(cfg reconcile.Config) bool { return !cfg.Release }):
		return Released
	}
	return Active
}

// builder is the reconcile.Audience that makes a Plan.
type builder struct {
	mu       sync.Mutex // guards clusters, and all in them
	clusters map[capi.Key]*Cluster
}

func (b *builder) of(key capi.Key) *Cluster {
	if b.clusters[key] == nil {
		b.clusters[key] = &Cluster{Namespace: key.Namespace, Name: key.Name, State: Vanished, Changes: []Change{}, Problems: []Remark{}, Notices: []Remark{}}
	}
	return b.clusters[key]
}

func (b *builder) add(key capi.Key, change Change) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.of(key).Changes = append(b.of(key).Changes, change)
}

func (b *builder) Change(base string, key capi.Key, change plan.Change) {
	line := Change{Base: base, Action: change.Action(), Text: change.String(), Marking: plan.OnlyMarks(change)}
	zone := plan.ZoneOf(change)
	switch change := change.(type) {
	case plan.RecordChange:
		if cmp.Or(change.New, change.Old).Type == plan.NS {
			zone.Name = zone.FQDN(key.Name)
		}
	case plan.ZoneChange:
		line.Takes = change.Takes
	case plan.TagChange:
		zone.Name = "~" // after every name
	}
	line.order = fmt.Sprint(zone.Private, zone.Name)
	b.add(key, line)
}

// finalizers notes how an object's finalizers change. cluster is nil for an infrastructure object that has none.
func (b *builder) finalizers(cluster *capi.Cluster, before, after capi.Object) {
	key := before.Key
	if cluster != nil {
		key = cluster.Key
	}
	for _, finalizer := range []string{capi.Finalizer, capi.OperatorFinalizer} {
		text := fmt.Sprintf(" finalizer %s on %s", finalizer, before.Ref)
		if had, has := before.Has(finalizer), after.Has(finalizer); has && !had {
			b.add(key, Change{Action: plan.Create, Text: "+" + text, Marking: true})
		} else if had && !has {
			b.add(key, Change{Action: plan.Delete, Text: "-" + text, Marking: true, order: "~"})
		}
	}
}

func (b *builder) Notice(key capi.Key, notice plan.Problem) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.of(key).Notices = appendOnce(b.of(key).Notices, Remark{Reason: notice.Reason, Message: notice.Message})
}

func appendOnce(remarks []Remark, remark Remark) []Remark {
	if slices.Contains(remarks, remark) {
		return remarks
	}
	return append(remarks, remark)
}

func (b *builder) finish(statuses []reconcile.Status) *Plan {
	p := &Plan{Clusters: []Cluster{}, Errors: []string{}, Status: statuses}
	checked := map[capi.Key]bool{}
	for _, status := range statuses {
		if status.BaseErr != nil {
			p.Errors = append(p.Errors, status.BaseErr.Error())
		}
		for _, cluster := range status.Clusters {
			checked[cluster.Key] = true
			for _, problem := range cluster.Problems {
				c := b.of(cluster.Key)
				c.Problems = appendOnce(c.Problems, Remark{problem.Reason, problem.Message, !slices.Contains(conclusive, problem.Reason)})
			}
		}
	}
	p.Total.Errors = len(p.Errors)
	for key, c := range b.clusters {
		if c.State == Active && !checked[key] {
			c.Problems = append(c.Problems, Remark{plan.KubernetesError, "the check came to no result", true})
		}
		slices.SortStableFunc(c.Changes, func(a, b Change) int { return cmp.Compare(a.order, b.order) })
		slices.SortFunc(c.Notices, func(a, b Remark) int { return cmp.Compare(a.Message, b.Message) })
		p.Clusters = append(p.Clusters, *c)
		p.Total.add(*c)
	}
	slices.SortFunc(p.Clusters, func(a, b Cluster) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return p
}

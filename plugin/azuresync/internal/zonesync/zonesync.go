// Package zonesync brings one Cluster's zones in Azure in line with what it should have. Each
// exported method reads Azure, has package plan work out the changes, applies them, and returns a Result.
// When to call them is package reconcile's business.
package zonesync

import (
	"context"
	"sync"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/basezone"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/signin"
)

// Shared is what the zones of all Clusters under one base domain have in common.
type Shared struct {
	Settings intent.Settings
	// Planner is that of every Cluster, but for what concerns the Cluster itself.
	Planner plan.Planner
	Fleet   func() *capi.Snapshot
	Clients signin.Clients
	Base    *basezone.Cache
	// Locks are shared with the other base domains, which use the same resource groups.
	Locks *Locks
	// Record is given each change, with the function that makes it.
	Record func(cluster capi.Key, change plan.Change, write func() error) error
	// Rehearsal takes a zone that is missing now for one that stays so.
	Rehearsal bool

	// proven holds the last intent.Access that worked in each subscription, by its ID in lower case.
	proven sync.Map
}

// Finalize saves a Cluster's finalizers, so that nothing in Azure can outlive it unnoticed.
type Finalize func(context.Context) error

// writer plans and applies the changes of one call, and collects its Result.
type writer struct {
	Result
	shared  *Shared
	planner plan.Planner
	// finalize is nil once it has succeeded, and for a Cluster that is being deleted or has vanished.
	finalize Finalize
}

func (s *Shared) newWriter(key capi.Key, additionalTags plan.Labels, finalize Finalize) *writer {
	w := &writer{shared: s, planner: s.Planner, finalize: finalize}
	w.planner.Cluster = key
	w.planner.Tagging, w.Notices = plan.NewTagging(s.Settings.Tags, additionalTags)
	fleet := s.Fleet()
	if cluster := fleet.Clusters[key]; cluster == nil {
		w.planner.Adopt = false
	} else if w.planner.Adopt {
		w.planner.Namesakes = intent.Namesakes(fleet, cluster)
	}
	return w
}

func (w *writer) ensureFinalizers(ctx context.Context) error {
	if w.finalize == nil {
		return nil
	}
	if err := w.finalize(ctx); err != nil {
		return err
	}
	w.finalize = nil
	return nil
}

// write makes one change. One to the base zone needs no client.
func (w *writer) write(ctx context.Context, client azure.Client, change plan.Change) error {
	if err := w.ensureFinalizers(ctx); err != nil {
		return err
	}
	record, isRecord := change.(plan.RecordChange)
	err := w.shared.Record(w.planner.Cluster, change, func() error {
		if isRecord && record.Zone == w.shared.Base.ID {
			return w.shared.Base.Apply(ctx, record)
		}
		return client.Apply(ctx, change)
	})
	if err != nil {
		return err
	}

	w.Changes = append(w.Changes, change.String())
	if isRecord && w.Zone != nil && record.Zone == w.Zone.ID {
		w.Zone.Records = record.After(w.Zone.Records)
	}
	if link, isLink := change.(plan.LinkChange); isLink && w.Zone != nil && link.Action() == plan.Create {
		w.Zone.Networks = append(w.Zone.Networks, link.New.VNet)
	}
	return nil
}

// apply is write, but empties a record whose deletion a lock refuses. A CanNotDelete lock allows that, and an empty record leads nowhere.
func (w *writer) apply(ctx context.Context, client azure.Client, change plan.Change) error {
	refusal := w.write(ctx, client, change)
	deletion, isRecord := change.(plan.RecordChange)
	if !isRecord || !isLocked(refusal) {
		return refusal
	}
	emptying, ok := deletion.Emptying()
	if !ok {
		return refusal
	}
	if err := w.write(ctx, client, emptying); err != nil {
		return err
	}
	w.notice(plan.Kept, "%s is kept as an empty record set, which can be used again: %v", deletion.Zone.FQDN(deletion.Old.Name), refusal)
	return nil
}

// applyPlan applies a plan's Changes up to the first failure.
func (w *writer) applyPlan(ctx context.Context, client azure.Client, p plan.Plan) error {
	_, err := w.applyRemoval(ctx, client, p, func(plan.Change) bool { return false })
	return err
}

// applyRemoval is applyPlan, but goes past what a lock keeps if that may be left behind, and reports whether it did.
func (w *writer) applyRemoval(ctx context.Context, client azure.Client, p plan.Plan, mayLeaveBehind func(plan.Change) bool) (locked bool, err error) {
	w.addReports(p)
	for _, change := range p.Changes {
		switch err := w.apply(ctx, client, change); {
		case isLocked(err) && change.Action() == plan.Delete && mayLeaveBehind(change):
			locked = true
			w.notice(plan.Kept, "something is kept because it is locked: %v", err)
		case err != nil:
			return locked, err
		}
	}
	return locked, nil
}

// isNoRecord tells the deletions for which there is no emptying instead.
func isNoRecord(deletion plan.Change) bool {
	_, isRecord := deletion.(plan.RecordChange)
	return !isRecord
}

// Locks are mutexes by name. Two names never share one, and one that is free takes no memory.
type Locks struct {
	mu sync.Mutex // guards held
	// held has a channel for each name, which is closed when it becomes free.
	held map[string]chan struct{}
}

func (l *Locks) lock(ctx context.Context, name string) (unlock func(), err error) {
	for {
		l.mu.Lock()
		free, taken := l.held[name]
		if !taken {
			break
		}
		l.mu.Unlock()
		select {
		case <-ctx.Done():
			return nil, plan.AzureError.With("timed out waiting for another Cluster's work on %s", name)
		case <-free:
		}
	}
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	free := make(chan struct{})
	l.held[name] = free
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, name)
		close(free)
	}, nil
}

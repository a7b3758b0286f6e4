package zonesync

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// retirees are the resource groups that wait for their deletion. Their tag lets a later process find them again.
type retirees struct {
	mu     sync.Mutex // guards the maps
	groups map[plan.GroupID]intent.Access
	// places are the subscriptions in which groups are created, by their IDs in lower case.
	places map[string]place
}

type place struct {
	access   intent.Access
	searched bool
}

func (r *retirees) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.groups == nil {
		r.groups, r.places = map[plan.GroupID]intent.Access{}, map[string]place{}
	}
	change()
}

func (r *retirees) add(id plan.GroupID, access intent.Access) {
	access.Subscription = id.Subscription
	r.update(func() { r.groups[id] = access })
}

// notePlace has the subscription searched once. searched says that it now has been.
func (r *retirees) notePlace(access intent.Access, searched bool) {
	key := strings.ToLower(access.Subscription)
	r.update(func() { r.places[key] = place{access, searched || r.places[key].searched} })
}

// Sweep is the input of SweepGroups.
type Sweep struct {
	Owner string
	// IsWanted reports whether a living Cluster keeps its zone in a group, which is then retired no longer.
	IsWanted func(plan.GroupID) bool
	// MayBeFilled reports whether any other Cluster may be about to fill a group, which then goes on waiting.
	MayBeFilled func(plan.GroupID) bool
	// Report is told of each group that waits no longer, with the Cluster that it was made for.
	Report func(capi.Key, Result)
}

// SweepGroups deletes the owner's retired groups that have stayed empty.
// What fails is left for the next call, and the last failure is returned.
func (s *Shared) SweepGroups(ctx context.Context, sweep Sweep) (failure error) {
	if !s.Fleet().Synced {
		return nil
	}
	s.findRetirees(ctx)
	var groups map[plan.GroupID]intent.Access
	s.retirees.update(func() { groups = maps.Clone(s.retirees.groups) })
	for id, access := range groups {
		w := s.newWriter(plan.Claim{}, nil)
		waits, err := s.sweepGroup(ctx, w, sweep, id, access)
		if err = ignoreMissing(err); err != nil {
			failure = err
		} else if !waits {
			s.retirees.update(func() { delete(s.retirees.groups, id) })
			sweep.Report(w.cluster, w.Result)
		}
	}
	return failure
}

// findRetirees looks for those of an earlier process. A failure is no one's Problem, since a fleet that creates no group needs no right to list any.
func (s *Shared) findRetirees(ctx context.Context) {
	if access, err := s.Settings.DefaultAccess(s.Fleet()); err == nil {
		s.retirees.notePlace(access, false)
	}
	var places map[string]place
	s.retirees.update(func() { places = maps.Clone(s.retirees.places) })
	for _, place := range places {
		if place.searched {
			continue
		}
		client, err := s.Clients.For(ctx, place.access)
		if err != nil {
			continue
		}
		names, err := client.GroupsWithTag(ctx, plan.RetiredKey)
		for _, name := range names {
			s.retirees.add(plan.GroupID{Subscription: place.access.Subscription, Name: name}, place.access)
		}
		s.retirees.notePlace(place.access, err == nil || azure.KindOf(err) == azure.Denied)
	}
}

func (s *Shared) sweepGroup(ctx context.Context, w *writer, sweep Sweep, id plan.GroupID, access intent.Access) (waits bool, err error) {
	client, err := s.Clients.For(ctx, access)
	if err != nil {
		return false, err
	}
	// A new Cluster of the group's name takes this lock too, before it uses the group.
	unlock, err := s.locks.lock(ctx, id.Name)
	if err != nil {
		return false, err
	}
	defer unlock()

	group, err := client.Group(ctx, id)
	if err != nil {
		return false, err
	}
	mark, _ := group.Labels.Mark()
	claim := plan.Claim{Owner: sweep.Owner, Cluster: mark.Cluster}
	w.cluster = mark.Cluster
	switch at, retired := group.DeletableAt(); {
	case !retired || !claim.Created(group):
		return false, nil
	case sweep.IsWanted(id):
		return false, w.applyPlan(ctx, client, group.Reprieve())
	case time.Now().Before(at), sweep.MayBeFilled(id):
		return true, nil
	}
	resources, err := client.Resources(ctx, id)
	if err != nil {
		return false, err
	}
	_, err = w.applyRemoval(ctx, client, claim.RemoveGroup(group, len(resources)), isNoRecord)
	return false, err
}

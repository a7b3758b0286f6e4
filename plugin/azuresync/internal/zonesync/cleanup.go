package zonesync

import (
	"context"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Removal is a Cluster that is being deleted.
type Removal struct {
	Cluster *capi.Cluster
	Want    intent.Public
	// WantErr is why Want is empty. The delegation goes all the same.
	WantErr error

	// SaveZone stores the id of a zone of which only the delegation knows, just before that goes.
	SaveZone func(id plan.ZoneID)
	// Undelegated is called as soon as the delegation is gone, since the rest can take minutes.
	// mayAdopt says that the name has been shown to be the Cluster's.
	Undelegated func(mayAdopt bool)
}

// Remove removes the Cluster's delegation, then its public zone, and retires its resource group.
func (p *Public) Remove(ctx context.Context, r Removal) Result {
	w := p.shared.newWriter(p.cluster, r.Want.AdditionalTags, nil)
	w.planner.Deleting, w.Notices = r.Cluster.IsDeleting(), nil
	w.AddError(p.remove(ctx, w, r))
	return w.Result
}

func (p *Public) remove(ctx context.Context, w *writer, r Removal) error {
	if err := p.undelegate(ctx, w, r); err != nil {
		return err
	}
	// A zone that goes leaves any delegation to it dangling, so one answer is not enough to go by.
	parent, err := p.shared.Base.Reread(ctx, p.cluster.Name)
	if err != nil {
		return err
	}
	if w.planner.HoldsDelegation(parent) {
		return plan.BaseZoneUnavailable.With("the delegation of %s is still there", parent.Zone.FQDN(parent.Name))
	}
	r.Undelegated(w.planner.Adopt)

	zones, access, err := p.zonesToRemove(r)
	if err != nil {
		return err
	}
	unlock, err := p.shared.Locks.lock(ctx, p.cluster.Name)
	if err != nil {
		return err
	}
	defer unlock()
	isOurs := func(zone plan.Zone) bool { return w.planner.Owns(zone.Labels) }
	for i, id := range zones {
		p.cached = cachedZone{}
		var found foundZone
		if i == 0 {
			found, err = p.locateZone(ctx, access, id, isOurs)
		} else {
			found, err = p.readZone(ctx, access, id)
		}
		if found.zone != nil {
			err = p.removeZone(ctx, w, parent, found)
		}
		if err == nil && r.Want.MakesGroup {
			err = p.leaveGroup(ctx, w, found.client, id.Group)
		}
		// An earlier identity made it, and the present one gets 403 whether or not it exists.
		if id == r.Want.Zone || !isDenied(err) || !p.isGone(ctx, w, id, isOurs) {
			w.AddError(err)
		}
	}
	return nil
}

func (p *Public) undelegate(ctx context.Context, w *writer, r Removal) error {
	parent, err := p.shared.Base.Reread(ctx, p.cluster.Name)
	if err == nil && w.planner.Adopt {
		parent, err = p.adoptToRemove(ctx, w, r, parent)
	}
	if err != nil {
		return err
	}
	if id, ours := w.planner.DelegatedZone(parent); ours {
		if p.undelegatedZone = id; !id.Is(r.Want.Zone) {
			r.SaveZone(id)
		}
	} else if parent.HasUnmarkedDelegation() {
		w.notice(plan.Kept, "the delegation of %s is kept, since it is not known to be this Cluster's. If its zone goes, delete it too, or it invites a takeover", parent.Zone.FQDN(parent.Name))
	}
	return w.applyPlan(ctx, nil, w.planner.Undelegate(parent, plan.Absence{}))
}

// adoptToRemove is for a deletion that dns-operator-azure or a former owner did not live to see. It marks what it may, so
// that a successor can finish. Without proof that the name is the Cluster's, it has the rest of the call adopt nothing.
func (p *Public) adoptToRemove(ctx context.Context, w *writer, r Removal, parent plan.Parent) (plan.Parent, error) {
	var found foundZone
	var api plan.Target
	err := r.WantErr
	if err == nil {
		id, marked := w.planner.DelegatedZone(parent)
		if !marked {
			id = r.Want.Zone
		}
		p.cached = cachedZone{}
		if found, err = p.locateZone(ctx, r.Want.Access, id, isDelegatedBy(parent)); found.zone != nil {
			api, err = p.resolveAPI(ctx, found.client, r.Want)
		}
	}
	if !w.planner.MayAdopt(parent, found.zone, found.records, plan.Evidence{API: api}) {
		if w.planner = w.planner.WithoutAdoption(); err != nil && retryFor(err) == Soon {
			return parent, err
		}
		return parent, nil
	}
	if found.zone == nil || w.planner.CheckParent(parent, found.zone) != nil {
		return parent, nil
	}
	if parent.HasUnmarkedDelegation() {
		if err := p.delegate(ctx, w, parent, found); err != nil {
			return parent, err
		}
	}
	// The delegation is too urgent to wait for these.
	w.AddError(w.applyPlan(ctx, found.client, w.planner.Records(found.zone.ID, found.records, r.Want.Desired(api)).Updates()))
	return p.shared.Base.Reread(ctx, parent.Name)
}

// zonesToRemove returns the zone that the delegation led to, and the one that the objects name.
func (p *Public) zonesToRemove(r Removal) (zones []plan.ZoneID, access intent.Access, err error) {
	delegated := p.undelegatedZone
	for saved := range strings.SplitSeq(r.Cluster.Annotations[capi.ZoneAnnotation], ",") {
		if delegated.Name == "" {
			delegated, _ = plan.ParsePublicZone(saved, p.shared.Base.ID.FQDN(p.cluster.Name))
		}
	}
	if delegated.Name != "" && !delegated.Is(r.Want.Zone) {
		zones = append(zones, delegated)
	}

	lostItsAzureCluster := r.Cluster.IsCAPZ() && r.Cluster.Infra == nil
	switch {
	case r.WantErr == nil:
		return append(zones, r.Want.Zone), r.Want.Access, nil
	case !lostItsAzureCluster:
		return nil, access, r.WantErr
	case len(zones) == 0:
		return nil, access, nil
	}
	// The name of its identity has gone with the AzureCluster.
	access, err = p.shared.Settings.DefaultAccess(p.shared.Fleet())
	return zones, access, err
}

func (p *Public) removeZone(ctx context.Context, w *writer, parent plan.Parent, found foundZone) (err error) {
	zone := *found.zone
	removal := w.planner.RemovePublic(parent, zone, found.records)
	if removal.DeletesZone() {
		// A zone's ETag does not cover its records, so a second listing must agree.
		if found.records, err = found.client.Records(ctx, zone.ID); err != nil {
			return err
		}
		removal = w.planner.RemovePublic(parent, zone, found.records)
	}
	locked, err := w.applyRemoval(ctx, found.client, removal, isNoRecord)
	if err != nil || !locked {
		return err
	}
	// A zone that a lock keeps is left with nothing of the Cluster's in it, and free for the next of its name.
	if err := w.applyPlan(ctx, found.client, w.planner.Records(zone.ID, found.records, plan.Desired{})); err != nil {
		return err
	}
	return w.apply(ctx, found.client, plan.Vacate(zone))
}

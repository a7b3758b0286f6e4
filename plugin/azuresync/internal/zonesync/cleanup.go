package zonesync

import (
	"context"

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

	// SavedZone is what SaveZone was given, by this process or an earlier one.
	SavedZone string
	// SaveZone stores the id of a zone of which only the delegation knows, just before that goes.
	SaveZone func(id string)
	// Undelegated is called as soon as the delegation is gone, since the rest can take minutes.
	Undelegated func()
}

// Remove removes the Cluster's delegation, then its public zone, and retires its resource group.
func (p *Public) Remove(ctx context.Context, r Removal) (Result, error) {
	w := p.shared.newWriter(p.claim, nil)
	p.claim.Tagging, _ = p.tagger.tagging(p.shared.Settings.Tags, r.Want.AdditionalTags)
	parent, err := p.undelegate(ctx, w, r)
	if err != nil {
		return w.Result, err
	}
	r.Undelegated()

	zones, access, err := p.zonesToRemove(r)
	for _, id := range zones {
		if err := p.removeZone(ctx, w, access, id, parent, r.Want.MakesGroup); id == r.Want.Zone || !p.wasDeniedWhatIsGone(ctx, w, err, id) {
			w.AddError(err)
		}
	}
	return w.Result, err
}

// undelegate returns the base zone's record as it was before, if there was one.
func (p *Public) undelegate(ctx context.Context, w *writer, r Removal) (plan.Parent, error) {
	parent, err := p.shared.Base.Reread(ctx, r.Cluster.Name)
	if err == nil && p.claim.Adopt && r.WantErr == nil && parent.HasUnmarkedDelegation() {
		parent, err = p.adoptDelegation(ctx, w, r.Want, parent)
	}
	if err != nil {
		return parent, err
	}

	if id, ours := p.claim.DelegatedZone(parent); ours {
		p.undelegatedZone = id
		if !id.Is(r.Want.Zone) && !p.shared.DryRun {
			r.SaveZone(id.String())
		}
	} else if parent.HasUnmarkedDelegation() && !p.shared.DryRun {
		w.Notices = append(w.Notices, "the delegation of "+parent.Zone.FQDN(parent.Name)+" is kept, since it has no mark. If its zone goes, delete it too, or it invites a takeover")
	}
	return parent, w.applyPlan(ctx, nil, p.claim.Undelegate(parent))
}

// adoptDelegation is for a deletion that dns-operator-azure was stopped too early to clean up.
func (p *Public) adoptDelegation(ctx context.Context, w *writer, want intent.Public, parent plan.Parent) (plan.Parent, error) {
	found, err := p.readZone(ctx, want.Access, want.Zone)
	if isTemporary(err) {
		return parent, err
	}
	if found.zone == nil || p.claim.CheckParent(parent, found.zone) != nil {
		return parent, nil
	}
	if err := p.delegate(ctx, w, parent, found); err != nil {
		return parent, err
	}
	return p.shared.Base.Reread(ctx, parent.Name)
}

// zonesToRemove returns the zone that the delegation led to, and the one that the objects name.
func (p *Public) zonesToRemove(r Removal) (zones []plan.ZoneID, access intent.Access, err error) {
	delegated := p.undelegatedZone
	if delegated.Name == "" {
		delegated, _ = plan.ParsePublicZone(r.SavedZone, p.shared.Base.ID.FQDN(r.Cluster.Name))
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
	if access, err = p.shared.Settings.DefaultAccess(p.shared.Fleet()); err != nil {
		return nil, access, err
	}
	return zones, access, nil
}

func (p *Public) removeZone(ctx context.Context, w *writer, access intent.Access, id plan.ZoneID, parent plan.Parent, withGroup bool) error {
	p.cached = cachedZone{}
	found, err := p.readZone(ctx, access, id)
	if err != nil {
		return err
	}
	zoneStays := false
	if found.zone != nil {
		removal := p.claim.RemovePublic(parent, *found.zone, found.records)
		if zoneStays = !endsWithZoneDeletion(removal); !zoneStays {
			// This comes before the deletion, so that a crash cannot lose the only copy.
			p.logBystanders(w, id, found.records)
		}
		locked, err := w.applyRemoval(ctx, found.client, removal, isNoRecord)
		if err == nil && locked {
			zoneStays, err = true, p.vacate(ctx, w, found)
		}
		if err != nil {
			return err
		}
	}
	if !withGroup {
		return nil
	}
	return p.removeGroup(ctx, w, found.client, access, id, zoneStays)
}

// vacate leaves a zone that a lock keeps with nothing of the Cluster's in it, and free for the next of its name.
func (p *Public) vacate(ctx context.Context, w *writer, found foundZone) error {
	if err := w.applyPlan(ctx, found.client, p.claim.Records(found.zone.ID, found.records, plan.Wish{})); err != nil {
		return err
	}
	return w.apply(ctx, found.client, plan.Vacate(*found.zone))
}

func (p *Public) logBystanders(w *writer, id plan.ZoneID, records []plan.Record) {
	for _, record := range p.claim.Bystanders(id, records) {
		if p.shared.DryRun {
			w.Changes = append(w.Changes, "- "+record+" (someone else's; goes with the zone)")
		} else {
			log.Warningf("%s: someone else's record goes with the zone: %s", p.claim.Cluster, record)
		}
	}
}

func endsWithZoneDeletion(removal plan.Plan) bool {
	if len(removal.Changes) == 0 {
		return false
	}
	last, isZone := removal.Changes[len(removal.Changes)-1].(plan.ZoneChange)
	return isZone && last.New == nil
}

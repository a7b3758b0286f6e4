package zonesync

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// syncGroup creates a resource group, or keeps its tags.
func (p *Public) syncGroup(ctx context.Context, w *writer, client azure.Client, want intent.Public, id plan.GroupID) error {
	p.shared.retirees.notePlace(want.Access, false)
	group, err := client.Group(ctx, id)
	switch {
	case err == nil:
		// A tag that Azure refuses should not cost the zone.
		w.AddError(p.tagGroup(ctx, w, client, group, want.Tags))
		return nil
	case !isMissing(err):
		return err
	case want.Location == "":
		return plan.InvalidSpec.With("resource group %s needs a location: the management cluster gives none, and the location option is not set", id.Name)
	}
	return w.apply(ctx, client, p.claim.NewGroup(id, want.Location, want.Tags))
}

// removeGroup retires a zone's group if it is the Cluster's and seems empty, for SweepGroups to delete. Anyone else's loses only the Cluster's tags.
func (p *Public) removeGroup(ctx context.Context, w *writer, client azure.Client, access intent.Access, zone plan.ZoneID, zoneStays bool) error {
	group, err := client.Group(ctx, zone.Group)
	if err != nil {
		return ignoreMissing(err)
	}
	if !p.claim.Created(group) {
		return w.applyPlan(ctx, client, p.claim.Tags(group, nil))
	}
	if p.shared.Settings.KeepGroups {
		return nil
	}
	resources, err := client.Resources(ctx, zone.Group)
	if err != nil {
		return ignoreMissing(err)
	}
	// ARM's index lags, and we know better about the zone.
	resources = slices.DeleteFunc(resources, func(resource string) bool { return strings.EqualFold(resource, zone.String()) })
	if zoneStays {
		resources = append(resources, zone.String())
	}
	if p.shared.DryRun {
		return w.applyPlan(ctx, client, p.claim.Retire(group, len(resources), "(the time)"))
	}
	err = w.applyPlan(ctx, client, p.claim.Retire(group, len(resources), time.Now().UTC().Format(time.RFC3339)))
	if err == nil && len(resources) == 0 {
		p.shared.retirees.add(group.ID, access)
	}
	return err
}

func ignoreMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}

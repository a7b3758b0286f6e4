package zonesync

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// ensureGroup creates the resource group for a new zone, or keeps its tags.
func (p *Public) ensureGroup(ctx context.Context, w *writer, client azure.Client, want intent.Public) error {
	id := want.Zone.Group
	missing := p.tagGroup(ctx, w, client, want, id)
	if !isMissing(missing) {
		return missing
	}
	if want.Location == "" {
		return plan.InvalidSpec.With("resource group %s needs a location: the management cluster gives none, and the location option is not set", id.Name)
	}
	// A creation would wipe the tags of a group that exists.
	if err := confirmMissing(ctx, client, id, missing); err != nil {
		return err
	}
	return w.apply(ctx, client, w.planner.NewGroup(id, want.Location, want.Tags))
}

// confirmMissing returns nil if the subscription's listing lacks a group too, and otherwise the 404 that it has given.
func confirmMissing(ctx context.Context, client azure.Client, id plan.GroupID, missing error) error {
	names, err := client.GroupNames(ctx)
	if err == nil && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, id.Name) }) {
		return missing
	}
	return err
}

// checkGroupAnswers keeps a clean-up from taking a passing 404 for a group as word that all in it has gone.
func checkGroupAnswers(ctx context.Context, client azure.Client, id plan.GroupID) (err error) {
	if _, err = client.Group(ctx, id); isMissing(err) {
		err = confirmMissing(ctx, client, id, err)
	}
	if isDenied(err) {
		return nil
	}
	return err
}

// tagGroup fails only if the group cannot be read. A tag that Azure refuses should not cost the zone.
func (p *Public) tagGroup(ctx context.Context, w *writer, client azure.Client, want intent.Public, id plan.GroupID) error {
	group, err := client.Group(ctx, id)
	if err != nil || want.SharesGroup {
		return err
	}
	if err = w.applyPlan(ctx, client, group.Reinstate()); err == nil {
		err = p.keepAnnotatedTags(ctx, w, client, group, want.Tags)
	}
	if err == nil {
		err = w.applyPlan(ctx, client, w.planner.TagGroup(group, want.Tags))
	}
	w.AddError(err)
	return nil
}

// keepAnnotatedTags repairs the tags from annotations. If a write does not hold, a policy has overruled it, and it is not made again.
func (p *Public) keepAnnotatedTags(ctx context.Context, w *writer, client azure.Client, group plan.Group, annotated plan.Labels) error {
	tags := w.planner.Tags(group, annotated)
	if len(tags.Changes) > 0 && fmt.Sprint(tags.Changes) == p.overruled {
		w.addReports(tags)
		w.notice(plan.Kept, "a policy has other tags than the annotations, and is left to have them. It undid %s", p.overruled)
		return nil
	}
	p.overruled = ""
	if err := w.applyPlan(ctx, client, tags); err != nil || len(tags.Changes) == 0 {
		return err
	}
	group, err := client.Group(ctx, group.ID)
	if err == nil {
		p.overruled = fmt.Sprint(w.planner.Tags(group, annotated).Changes)
	}
	return err
}

// leaveGroup retires a group that is the Cluster's and seems empty. Anyone else's loses only the Cluster's tags.
func (p *Public) leaveGroup(ctx context.Context, w *writer, client azure.Client, id plan.GroupID) error {
	group, err := client.Group(ctx, id)
	switch {
	case isMissing(err):
		return checkGroupAnswers(ctx, client, id)
	case err != nil:
		return err
	case !w.planner.Created(group):
		return w.applyPlan(ctx, client, w.planner.Tags(group, nil))
	case p.shared.Settings.KeepGroups:
		return nil
	}
	resources, err := client.Resources(ctx, id)
	if err != nil {
		return ignoreMissing(err)
	}
	// ARM's index lags, so the Cluster's zones are asked for themselves. One that stays has had its notice, or goes next.
	for _, base := range append([]string{p.shared.Settings.Base}, p.shared.Settings.OtherBases...) {
		zone := plan.ZoneID{Group: id, Name: p.cluster.Name + "." + base}
		if _, err := client.Zone(ctx, zone); !isMissing(err) {
			return err
		}
		resources = slices.DeleteFunc(resources, func(resource string) bool { return strings.EqualFold(resource, zone.String()) })
	}
	now := time.Now().UTC().Format(time.RFC3339)
	if p.shared.Rehearsal {
		now = "(the time)"
	}
	return w.applyPlan(ctx, client, w.planner.Retire(group, len(resources), now))
}

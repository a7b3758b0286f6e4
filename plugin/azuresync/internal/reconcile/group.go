package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// ensureGroup creates the resource group for a new zone, or keeps its tags.
func (r *run) ensureGroup(ctx context.Context) error {
	desired := r.task.zone
	id := desired.ID.Group
	err := r.tagGroup(ctx, id)
	if !azure.Is(err, azure.Missing) {
		return err
	}
	if desired.Location == "" {
		return plan.InvalidSpec.With("resource group %s needs a location: the management cluster gives none, and the location option is not set", id.Name)
	}
	// A creation would wipe the tags of a group that exists.
	if err := r.confirmMissing(ctx, id, err); err != nil {
		return err
	}
	return r.apply(ctx, r.planner.NewGroup(id, desired.Location, desired.GroupTags))
}

// confirmMissing returns nil if the subscription's listing lacks a group too, and otherwise the 404 that the group has given.
func (r *run) confirmMissing(ctx context.Context, id plan.GroupID, missing error) error {
	names, err := r.client.GroupNames(ctx)
	if err == nil && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, id.Name) }) {
		return missing
	}
	return err
}

// checkGroupAnswers keeps a clean-up from taking a passing 404 for a group as word that all in it has gone.
func (r *run) checkGroupAnswers(ctx context.Context, id plan.GroupID) (err error) {
	if _, err = r.client.Group(ctx, id); azure.Is(err, azure.Missing) {
		err = r.confirmMissing(ctx, id, err)
	}
	if azure.Is(err, azure.Denied) {
		return nil
	}
	return err
}

// tagGroup fails only if the group cannot be read. A tag that Azure refuses should not cost the zone.
func (r *run) tagGroup(ctx context.Context, id plan.GroupID) error {
	group, err := r.client.Group(ctx, id)
	if err != nil || r.task.zone.SharesGroup {
		return err
	}
	if err = r.applyAll(ctx, group.Reinstate()); err == nil {
		err = r.keepAnnotatedTags(ctx, group)
	}
	if err == nil {
		err = r.applyAll(ctx, r.planner.TagGroup(group, r.task.zone.GroupTags))
	}
	r.addError(err)
	return nil
}

// keepAnnotatedTags repairs the tags from annotations. If a write does not hold, a policy has overruled it, and it is not made again.
func (r *run) keepAnnotatedTags(ctx context.Context, group plan.Group) error {
	tags := r.planner.Tags(group, r.task.zone.GroupTags)
	if len(tags.Changes) > 0 && fmt.Sprint(tags.Changes) == r.job.overruled {
		r.addRemarks(tags)
		r.notice(plan.Kept, "a policy has other tags than the annotations, and is left to have them. It undid %s", r.job.overruled)
		return nil
	}
	r.job.overruled = ""
	if err := r.applyAll(ctx, tags); err != nil || len(tags.Changes) == 0 {
		return err
	}
	group, err := r.client.Group(ctx, group.ID)
	if err == nil {
		r.job.overruled = fmt.Sprint(r.planner.Tags(group, r.task.zone.GroupTags).Changes)
	}
	return err
}

// leaveGroup retires a group that is the Cluster's and seems empty. Anyone else's loses only the Cluster's tags.
func (r *run) leaveGroup(ctx context.Context, id plan.GroupID) error {
	group, err := r.client.Group(ctx, id)
	switch {
	case azure.Is(err, azure.Missing):
		return r.checkGroupAnswers(ctx, id)
	case err != nil:
		return err
	case !r.planner.Created(group):
		return r.applyAll(ctx, r.planner.Tags(group, nil))
	case r.KeepGroups:
		return nil
	}
	resources, err := r.client.Resources(ctx, id)
	if err != nil {
		return ignoreMissing(err)
	}
	// ARM's index lags, so the Cluster's zones are asked for themselves. One that stays has had its notice, or goes next.
	for _, base := range append([]string{r.Base}, r.OtherBases...) {
		zone := plan.ZoneID{Group: id, Name: r.key.Name + "." + base}
		if _, err := r.client.Zone(ctx, zone); !azure.Is(err, azure.Missing) {
			return err
		}
		resources = slices.DeleteFunc(resources, func(resource string) bool { return strings.EqualFold(resource, zone.String()) })
	}
	now := time.Now().UTC().Format(time.RFC3339)
	if r.c.isRehearsal() {
		now = "(the time)"
	}
	return r.applyAll(ctx, r.planner.Retire(group, len(resources), now))
}

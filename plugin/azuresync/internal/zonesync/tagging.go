package zonesync

import (
	"context"
	"fmt"
	"maps"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// tagger works out the tags of one zone, from call to call.
type tagger struct {
	// first are the additionalTags of the first call, and seen says that there has been one.
	first plan.Labels
	seen  bool
}

// tagging backfills only at someone's request: the option, or a change to additionalTags. Many
// AzureClusters had those before any release honoured them, and an upgrade must not write to their zones.
func (t *tagger) tagging(option, additional plan.Labels) (tagging plan.Tagging, notices []string) {
	if !t.seen {
		t.first, t.seen = additional, true
	}
	tagging, notices = plan.NewTagging(option, additional)
	tagging.Backfill = len(option) > 0 || !maps.Equal(t.first, additional)
	return tagging, notices
}

func (p *Public) tagZone(ctx context.Context, w *writer, found foundZone) {
	tags := p.claim.TagZone(*found.zone)
	w.addFindings(tags)
	for _, change := range tags.Extras {
		p.cached = cachedZone{}
		w.AddError(w.apply(ctx, found.client, change))
	}
}

// tagGroup keeps the tags of a resource group that exists.
func (p *Public) tagGroup(ctx context.Context, w *writer, client azure.Client, group plan.Group, annotated plan.Labels) error {
	if err := w.applyPlan(ctx, client, group.Reprieve()); err != nil {
		return err
	}
	if err := p.keepAnnotatedTags(ctx, w, client, group, annotated); err != nil {
		return err
	}
	return w.applyPlan(ctx, client, p.claim.TagGroup(group, annotated))
}

// keepAnnotatedTags repairs the tags from annotations. If a write does not hold, a policy has overruled it, and it is not made again.
func (p *Public) keepAnnotatedTags(ctx context.Context, w *writer, client azure.Client, group plan.Group, annotated plan.Labels) error {
	tags := p.claim.Tags(group, annotated)
	if len(tags.Changes) > 0 && fmt.Sprint(tags.Changes) == p.overruled {
		tags.Changes, tags.Notices = nil, []string{"a policy has other tags than the annotations, and is left to have them. It undid " + p.overruled}
		return w.applyPlan(ctx, client, tags)
	}
	p.overruled = ""
	if err := w.applyPlan(ctx, client, tags); err != nil || len(tags.Changes) == 0 || p.shared.DryRun {
		return err
	}
	group, err := client.Group(ctx, group.ID)
	if err == nil {
		p.overruled = fmt.Sprint(p.claim.Tags(group, annotated).Changes)
	}
	return err
}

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

// Private keeps one Cluster's share of a private zone: the zone, its records and its link. Its methods must not run concurrently.
type Private struct {
	shared *Shared
	claim  plan.Claim
	role   intent.Role
	tagger tagger
	// overlaps are by the id of the hub, in lower case.
	overlaps map[string]overlap
	// deleting says that the Cluster is being deleted, and will not come back for what a lock keeps.
	deleting bool

	footprint footprint
	// failingSince and nextLook space out the looks at a zone that is not asked for, and cannot be read.
	failingSince, nextLook time.Time
}

// footprint says whether a Cluster has anything in a private zone.
type footprint int

const (
	unknown footprint = iota
	none
	some
)

// NewPrivate returns a Private of the claim's Cluster.
func NewPrivate(shared *Shared, claim plan.Claim, role intent.Role) *Private {
	return &Private{shared: shared, claim: claim, role: role, overlaps: map[string]overlap{}}
}

// Invalidate says that another Cluster has changed the zone, and may have handed a part of it to this one.
func (p *Private) Invalidate() {
	if p.footprint == none {
		p.footprint = unknown
	}
}

// Sync creates what is missing, and repairs what differs.
func (p *Private) Sync(ctx context.Context, want intent.Private, finalize Finalize) (Result, error) {
	w := p.shared.newWriter(p.claim, finalize)
	w.Problems = slices.Clone(want.Problems)
	p.claim.Tagging, _ = p.tagger.tagging(p.shared.Settings.Tags, want.AdditionalTags) // the public zone tells what is left out
	err := p.sync(ctx, w, want)
	return w.Result, err
}

func (p *Private) sync(ctx context.Context, w *writer, want intent.Private) error {
	// The zone is named after the AzureCluster, which could be named after someone else's Cluster.
	if name, _ := plan.Relative(want.Zone.Name, p.shared.Settings.Base); p.role == intent.APIZone && name != p.claim.Cluster.Name {
		parent, err := p.shared.Base.Parent(ctx, name)
		if err != nil {
			return err
		}
		if err := p.claim.CheckParent(parent, nil); err != nil {
			// It may have been made before the name was taken.
			w.AddError(plan.Conflict.With("the private zone %s would hide a name: %v", want.Zone.Name, err))
			return p.leave(ctx, w, want, false)
		}
	}
	client, unlock, err := p.open(ctx, want)
	if err != nil {
		return err
	}
	defer unlock()

	p.footprint = some
	have, err := p.read(ctx, client, want.Zone)
	if w.NoZone = isMissing(err); w.NoZone {
		if !want.Wish.Wants[0].Known() {
			return nil // an empty zone would hide the public one
		}
		have, err = p.create(ctx, w, client, want.Zone)
	}
	if err != nil {
		return err
	}
	w.Zone = &Zone{ID: want.Zone, Tenant: client.Tenant(), Records: have.Records, Networks: have.Networks(), claim: p.claim}
	if p.role == intent.APIZone {
		have.Hubs = p.shared.Settings.Links
	}
	changes := p.claim.KeepPrivate(have, want.Wish)
	if err := w.applyPlan(ctx, client, changes); err != nil {
		return err
	}
	p.applyExtras(ctx, w, client, changes.Extras)
	return nil
}

// Prune leaves a zone that the Cluster does not ask for. It looks once even if the Cluster never
// did, since the annotation may have gone while no replica was running. wantErr is why want is empty.
func (p *Private) Prune(ctx context.Context, want intent.Private, wantErr error, finalize Finalize) (Result, error) {
	if p.footprint == none || p.footprint == unknown && time.Now().Before(p.nextLook) {
		return Result{}, nil
	}
	w, err := p.shared.newWriter(p.claim, finalize), wantErr
	if err == nil {
		err = p.leave(ctx, w, want, false)
	}
	if !p.mayIgnore(err) {
		return w.Result, err
	}
	// Each wait is as long as all before it.
	if p.failingSince.IsZero() {
		p.failingSince = time.Now()
	}
	p.nextLook = time.Now().Add(time.Since(p.failingSince))
	return w.Result, nil
}

// Remove leaves the zone of a Cluster that is being deleted. wanted says that its annotations ask for the zone.
func (p *Private) Remove(ctx context.Context, want intent.Private, wantErr error, wanted bool) (Result, error) {
	p.deleting = true
	p.claim.Tagging, _ = p.tagger.tagging(p.shared.Settings.Tags, want.AdditionalTags)
	w, err := p.shared.newWriter(p.claim, nil), wantErr
	if err == nil {
		err = p.leave(ctx, w, want, p.claim.Adopt && wanted)
	}
	worthAnotherLook := p.footprint == unknown && isTemporary(err)
	if !wanted && !worthAnotherLook && p.mayIgnore(err) {
		err = nil
	}
	return w.Result, err
}

// mayIgnore reports whether a failure is no Problem, since nothing suggests that
// there ever was a zone. A fleet that uses none need have no rights to them.
func (p *Private) mayIgnore(err error) bool {
	return err != nil && p.footprint != some && !IsOvertaken(err)
}

// leave removes the Cluster's share of the zone. With adopt, it first marks what the Cluster would have adopted.
func (p *Private) leave(ctx context.Context, w *writer, want intent.Private, adopt bool) error {
	client, unlock, err := p.open(ctx, want)
	if err != nil {
		return err
	}
	defer unlock()

	for again := true; again; adopt = false {
		have, err := p.read(ctx, client, want.Zone)
		if isMissing(err) {
			break
		} else if err != nil {
			return err
		}
		var step plan.Plan
		if adopt {
			step = p.claim.AdoptPrivate(have, want.Wish)
		} else {
			step, again = p.planRemoval(have)
		}
		locked, err := w.applyRemoval(ctx, client, step, p.mayLeaveBehind)
		if err != nil {
			return err
		}
		if locked {
			return p.vacate(ctx, w, client, have)
		}
	}
	if leftSomething := len(w.Notices) > 0 || p.shared.DryRun && len(w.Changes) > 0; !leftSomething {
		p.footprint = none
	}
	return nil
}

// mayLeaveBehind is false for a living Cluster's link. That goes on hiding the public
// zone, so the private one must keep its records, and the Cluster must report the lock.
func (p *Private) mayLeaveBehind(deletion plan.Change) bool {
	_, isLink := deletion.(plan.LinkChange)
	return isNoRecord(deletion) && (p.deleting || !isLink)
}

// vacate frees a zone that would have been deleted but for a lock. A living Cluster keeps its mark, and tries again at each resync.
func (p *Private) vacate(ctx context.Context, w *writer, client azure.Client, have plan.Private) error {
	if !p.deleting || !endsWithZoneDeletion(p.claim.LeavePrivate(have)) {
		return nil
	}
	// A change of its links may have changed its ETag.
	zone, err := client.Zone(ctx, have.Zone.ID)
	if err != nil || !p.claim.Owns(zone.Labels) {
		return ignoreMissing(err)
	}
	return w.apply(ctx, client, plan.Vacate(zone))
}

func (p *Private) planRemoval(have plan.Private) (removal plan.Plan, again bool) {
	removal = p.claim.LeavePrivate(have)
	if len(removal.Changes)+len(removal.Notices) > 0 {
		p.footprint = some
	}
	// A zone's ETag does not cover its records, and a link takes a minute to go. So look again before the zone does.
	if again = len(removal.Changes) > 1 && endsWithZoneDeletion(removal) && !p.shared.DryRun; again {
		removal.Changes = removal.Changes[:len(removal.Changes)-1]
	}
	return removal, again
}

// open signs in and takes the zone's lock, since several Clusters may share it.
func (p *Private) open(ctx context.Context, want intent.Private) (client azure.Client, unlock func(), err error) {
	if client, err = p.shared.Clients.For(ctx, want.Access); err != nil {
		return nil, nil, err
	}
	unlock, err = p.shared.locks.lock(ctx, strings.ToLower(want.Zone.String()))
	return client, unlock, err
}

func (p *Private) read(ctx context.Context, client azure.Client, id plan.ZoneID) (have plan.Private, err error) {
	if have.Zone, err = client.Zone(ctx, id); err != nil {
		return have, err
	}
	if have.Records, err = client.Records(ctx, id); err != nil {
		return have, err
	}
	if have.Links, err = client.Links(ctx, id); err != nil {
		return have, err
	}
	if p.role == intent.IngressZone {
		have.Shared, have.Peers = true, p.shared.Settings.Peers(p.shared.Fleet(), p.claim.Cluster, id)
	}
	return have, nil
}

func (p *Private) create(ctx context.Context, w *writer, client azure.Client, id plan.ZoneID) (plan.Private, error) {
	creation := p.claim.NewZone(id)
	if err := w.apply(ctx, client, creation); err != nil || p.shared.DryRun {
		return plan.Private{Zone: *creation.New}, err
	}
	return p.read(ctx, client, id)
}

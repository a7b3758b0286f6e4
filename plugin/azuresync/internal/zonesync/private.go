package zonesync

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Private keeps one Cluster's share of a private zone: the zone, its records and its link. Its methods must not run concurrently.
type Private struct {
	shared  *Shared
	cluster capi.Key
	role    intent.Role
	// overlaps are the refusals of hubs, by their ids in lower case.
	overlaps map[string]overlap

	usage usage
	// failingSince and nextLook space out the looks at a zone that is not asked for, and cannot be read.
	failingSince, nextLook time.Time
}

// usage says whether a Cluster has anything in a private zone.
type usage int

const (
	unknown usage = iota
	none
	some
)

// NewPrivate returns a Private of the Cluster.
func NewPrivate(shared *Shared, cluster capi.Key, role intent.Role) *Private {
	return &Private{shared: shared, cluster: cluster, role: role, overlaps: map[string]overlap{}}
}

// Forget has the next call look at all again. Another Cluster may have handed a part of the zone to this one.
func (p *Private) Forget() {
	clear(p.overlaps)
	if p.nextLook = (time.Time{}); p.usage == none {
		p.usage = unknown
	}
}

// Sync creates what is missing, and repairs what differs.
func (p *Private) Sync(ctx context.Context, want intent.Private, finalize Finalize) Result {
	w := p.shared.newWriter(p.cluster, want.AdditionalTags, finalize)
	// The public zone tells which tags are left out.
	w.Problems, w.Notices = slices.Clone(want.Problems), slices.Clone(want.Notices)
	w.AddError(p.sync(ctx, w, want))
	return w.Result
}

func (p *Private) sync(ctx context.Context, w *writer, want intent.Private) error {
	// The zone is named after the AzureCluster, which could be named after someone else's Cluster.
	if name, _ := plan.Relative(want.Zone.Name, p.shared.Settings.Base); p.role == intent.APIZone && name != p.cluster.Name {
		parent, err := p.shared.Base.Parent(ctx, name)
		if err != nil {
			return err
		}
		if err := w.planner.CheckParent(parent, nil); err != nil {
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

	p.usage = some
	have, err := p.read(ctx, client, want.Zone)
	if w.NoZone = isMissing(err); w.NoZone {
		if !want.Desired.Wants[0].Known() {
			return nil // an empty zone would hide the public one
		}
		if err = w.apply(ctx, client, w.planner.NewZone(want.Zone)); err == nil {
			have, err = p.read(ctx, client, want.Zone)
		}
	}
	if err != nil {
		return err
	}
	w.Zone = &Zone{ID: want.Zone, Tenant: client.Tenant(), Records: have.Records, Networks: have.Networks(), planner: w.planner}
	if p.role == intent.APIZone {
		have.Hubs = p.shared.Settings.Links
	}
	changes := w.planner.KeepPrivate(have, want.Desired)
	if err := w.applyPlan(ctx, client, changes); err != nil {
		return err
	}
	p.applyExtras(ctx, w, client, changes.Extras)
	return nil
}

// Prune leaves a zone that the Cluster does not ask for. It looks once even if the Cluster never
// did, since the annotation may have gone while no replica was running. wantErr is why want is empty.
func (p *Private) Prune(ctx context.Context, want intent.Private, wantErr error, finalize Finalize) Result {
	if p.usage == none || p.usage == unknown && time.Now().Before(p.nextLook) {
		return Result{}
	}
	w, err := p.shared.newWriter(p.cluster, nil, finalize), wantErr
	if err == nil {
		err = p.leave(ctx, w, want, false)
	}
	if !p.mayIgnore(err) {
		w.AddError(err)
		return w.Result
	}
	// Each wait is as long as all before it.
	if p.failingSince.IsZero() {
		p.failingSince = time.Now()
	}
	p.nextLook = time.Now().Add(time.Since(p.failingSince))
	return w.Result
}

// Remove leaves the zone of a Cluster that is being deleted. wanted says that its annotations
// ask for the zone, and mayAdopt that its name has been shown to be its own.
func (p *Private) Remove(ctx context.Context, want intent.Private, wantErr error, wanted, mayAdopt bool) Result {
	w, err := p.shared.newWriter(p.cluster, want.AdditionalTags, nil), wantErr
	if w.planner.Deleting, w.Notices = true, nil; !mayAdopt {
		w.planner = w.planner.WithoutAdoption()
	}
	if err == nil {
		// What has no mark may serve a Cluster that has not been adopted.
		mayBeShared := p.role == intent.IngressZone && slices.ContainsFunc(p.shared.Settings.Sharers(p.shared.Fleet(), p.cluster, want.Zone),
			func(sharer *capi.Cluster) bool { return !sharer.IsDeleting() || sharer.IsPaused() })
		err = p.leave(ctx, w, want, w.planner.Adopt && wanted && !mayBeShared)
	}
	if worthAnotherLook := p.usage == unknown && isTemporary(err); wanted || worthAnotherLook || !p.mayIgnore(err) {
		w.AddError(err)
	}
	return w.Result
}

// mayIgnore reports whether a failure is no Problem, since nothing suggests that
// there ever was a zone. A fleet that uses none need have no rights to them.
func (p *Private) mayIgnore(err error) bool {
	return err != nil && p.usage != some && !IsOvertaken(err)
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
			if err = nil; p.usage == some || len(want.Desired.Wants) > 0 {
				err = checkGroupAnswers(ctx, client, want.Zone.Group)
			}
			if err == nil {
				break
			}
		}
		if err != nil {
			return err
		}
		var step plan.Plan
		if adopt {
			step = w.planner.KeepPrivate(have, want.Desired).Updates()
		} else {
			step, again = p.planRemoval(w, have)
		}
		locked, err := w.applyRemoval(ctx, client, step, w.mayLeaveBehind)
		if err != nil {
			return err
		}
		if locked {
			return p.vacate(ctx, w, client, have)
		}
	}
	if leftSomething := len(w.Notices) > 0; !leftSomething {
		p.usage = none
	}
	return nil
}

// mayLeaveBehind is false for a living Cluster's link. That goes on hiding the public
// zone, so the private one must keep its records, and the Cluster must report the lock.
func (w *writer) mayLeaveBehind(deletion plan.Change) bool {
	_, isLink := deletion.(plan.LinkChange)
	return isNoRecord(deletion) && (w.planner.Deleting || !isLink)
}

// vacate frees a zone that would have been deleted but for a lock. A living Cluster keeps its mark, and tries again at each resync.
func (p *Private) vacate(ctx context.Context, w *writer, client azure.Client, have plan.Private) error {
	if !w.planner.Deleting || !w.planner.LeavePrivate(have).DeletesZone() {
		return nil
	}
	// A change of its links may have changed its ETag.
	zone, err := client.Zone(ctx, have.Zone.ID)
	if err != nil || !w.planner.Owns(zone.Labels) {
		return ignoreMissing(err)
	}
	return w.apply(ctx, client, plan.Vacate(zone))
}

func (p *Private) planRemoval(w *writer, have plan.Private) (removal plan.Plan, again bool) {
	removal = w.planner.LeavePrivate(have)
	if len(removal.Changes)+len(removal.Notices) > 0 {
		p.usage = some
	}
	// A zone's ETag does not cover its records, and a link takes a minute to go. So look again before the zone does.
	if again = len(removal.Changes) > 1 && removal.DeletesZone(); again {
		removal.Changes = removal.Changes[:len(removal.Changes)-1]
	}
	return removal, again
}

// open signs in and takes the zone's lock, since several Clusters may share it.
func (p *Private) open(ctx context.Context, want intent.Private) (client azure.Client, unlock func(), err error) {
	if client, err = p.shared.Clients.For(ctx, want.Access); err != nil {
		return nil, nil, err
	}
	unlock, err = p.shared.Locks.lock(ctx, strings.ToLower(want.Zone.String()))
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
		have.Shared, have.Peers = true, p.shared.Settings.Peers(p.shared.Fleet(), p.cluster, id)
	}
	return have, nil
}

// overlapPause is how long a hub that has another zone of the name is left alone. That zone may be
// in any subscription, so only another write can tell whether it is still there.
const overlapPause = time.Hour

// overlap is a hub's refusal of a link.
type overlap struct {
	err   error
	until time.Time
}

// applyExtras goes on after a failure. It reports a hub's recent refusal again instead of asking for another.
func (p *Private) applyExtras(ctx context.Context, w *writer, client azure.Client, extras []plan.Change) {
	for _, change := range extras {
		var hub string
		if link, isLink := change.(plan.LinkChange); isLink {
			hub = strings.ToLower(cmp.Or(link.New, link.Old).VNet)
		}
		if refused := p.overlaps[hub]; time.Now().Before(refused.until) {
			if change.Action() == plan.Create {
				w.AddError(refused.err)
			}
			continue
		}
		err := w.apply(ctx, client, change)
		if azure.KindOf(err) == azure.Overlapping {
			p.overlaps[hub] = overlap{err, time.Now().Add(overlapPause)}
		}
		retryWasDue := w.Retry
		w.AddError(err)
		if azure.KindOf(err) == azure.Denied {
			// No cluster waits for an extra, and a whole fleet's retries would use up the identity's writes.
			w.Retry = retryWasDue
		}
	}
}

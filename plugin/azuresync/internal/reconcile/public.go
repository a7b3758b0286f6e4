package reconcile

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
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
)

// restoreTimeout bounds how long putting a record back can delay a shutdown.
const restoreTimeout = 5 * time.Second

var errNotProvisioned = plan.NotProvisioned.With("waiting for the phase Provisioned, and on an AzureCluster for LoadBalancersReady")

// publicRun keeps a Cluster's resource group, public zone, delegation and records.
type publicRun struct {
	*run
	parent plan.Parent
	// parentErr is why parent may be empty or out of date.
	parentErr error
	// api is where the API is, and apiErr why that is not known.
	api    plan.Target
	apiErr error
	// ownsName goes to the Cluster's progress once the run has ended.
	ownsName bool
}

func (r *run) syncPublic(ctx context.Context) error {
	public := publicRun{run: r, ownsName: r.read().ownsName}
	err := public.sync(ctx)
	r.update(func(p *progress) { p.ownsName = public.ownsName })
	if r.addError(err); err != nil && !azure.Is(err, azure.Stale) {
		return r.removeDangling(ctx)
	}
	return nil
}

func (r *publicRun) sync(ctx context.Context) error {
	if err := r.readAzure(ctx); err != nil {
		return err
	}
	r.noZone = r.found == nil
	if isNewName := r.parentErr == nil && r.parent.Delegation() == nil; isNewName {
		// The lock keeps two Clusters of one name from each getting half of what goes with it.
		unlock, err := r.c.lock(ctx, r.key.Name)
		if err != nil {
			return err
		}
		defer unlock()
		if err := r.checkNewName(ctx); err != nil {
			return err
		}
	}
	if err := r.ensureZone(ctx); err != nil {
		return err
	}
	r.ownsName, r.job.absence = true, plan.Absence{}
	r.keep()

	// The zone's own records are kept even while its delegation cannot be.
	if r.addError(r.parentErr); r.parentErr == nil {
		r.addError(r.applyAll(ctx, r.planner.Delegate(r.parent, r.zone.Zone)))
	}
	r.syncRecords(ctx)
	r.applyExtras(ctx, r.planner.TagZone(r.zone.Zone))

	// A zone that someone has moved does not make their group the Cluster's.
	desired := r.task.zone
	if group := r.zone.ID.Group; desired.MakesGroup && !r.noZone && strings.EqualFold(group.Name, desired.ID.Group.Name) {
		return r.tagGroup(ctx, group)
	}
	return nil
}

// readAzure fails if the Cluster may have nothing yet, or its name is someone else's.
func (r *publicRun) readAzure(ctx context.Context) error {
	earlier := r.job.absence
	r.job.absence = plan.Absence{}
	r.parent, r.parentErr = r.baseZone.Parent(ctx, r.key.Name)
	switch mayBeAdopted := r.planner.Adopt && r.parent.Delegation() != nil; {
	case r.planner.WithoutAdoption().HoldsDelegation(r.parent):
		if err := r.ensureFinalizers(ctx); err != nil {
			return err
		}
		r.ownsName = true
	case !r.task.zone.MayBegin && !mayBeAdopted:
		return errNotProvisioned
	case r.planner.DelegatedForOther(r.parent):
		return r.checkName()
	}
	if err := r.findZone(ctx, r.parent, earlier); err != nil {
		return err
	}
	r.api, r.apiErr = r.resolveAPI(ctx)
	return r.checkName()
}

func (r *publicRun) checkName() error {
	desired := r.task.zone
	evidence := plan.Evidence{HasAPI: desired.HasAPI, API: r.api, Provisioned: desired.MayBegin || r.cluster.EitherHas(capi.OperatorFinalizer)}
	err := r.planner.CheckParent(r.parent, r.actual())
	switch {
	case err != nil:
	case !r.planner.Adopt || r.planner.MayAdopt(r.parent, r.actual(), evidence):
		return nil
	case azure.IsTemporary(r.apiErr):
		err = r.apiErr
	case !evidence.Provisioned:
		err = errNotProvisioned
	default:
		err = plan.NameTaken.With("%s is not adopted: it may be that of another Cluster named %s, and its api record does not show it to be this one's", desired.ID.Name, r.key.Name)
	}
	r.ownsName = false
	r.job.cached = cachedZone{} // its tags may be the cause, and the apex does not show their change
	return err
}

// checkNewName lists the base zone afresh, since a new delegation would hide whatever has been put below its name.
func (r *publicRun) checkNewName(ctx context.Context) error {
	// Azure allows few listings, and a creation that will likely fail again is not worth one yet.
	if r.job.creationFailed {
		if err := r.ensureZone(ctx); err != nil {
			return err
		}
	}
	r.parent, r.parentErr = r.baseZone.Relist(ctx, r.key.Name)
	return r.checkName()
}

func (r *publicRun) ensureZone(ctx context.Context) (err error) {
	// Without the base zone, only a zone's own mark can show whose the name is.
	if r.parentErr != nil && (r.found == nil || !r.planner.Owns(r.found.Labels)) {
		return r.parentErr
	}
	if r.found != nil {
		return nil
	}
	if r.task.zone.MakesGroup {
		err = r.ensureGroup(ctx)
	}
	if err == nil {
		err = r.createZone(ctx)
	}
	r.job.creationFailed = err != nil
	return err
}

// resolveAPI returns an unknown target unless every public IP has an address, so that a failed read removes none.
func (r *run) resolveAPI(ctx context.Context) (plan.Target, error) {
	desired := r.task.zone
	target := plan.Target{Addrs: slices.Clone(desired.API.Addrs), Alias: desired.API.Alias}
	for _, name := range desired.PublicIPs {
		addr, err := r.client.PublicIP(ctx, desired.ID.Group, name)
		if ignoreMissing(err) != nil {
			return plan.Target{}, err
		} else if !addr.IsValid() {
			return plan.Target{}, plan.AddressUnknown.With("the public IP %s in %s does not exist, or has no address", name, desired.ID.Group.Name)
		}
		target.Addrs = append(target.Addrs, addr)
	}
	var addresses []string
	if len(desired.PublicIPs) > 0 {
		addresses = target.Values()
	}
	r.update(func(p *progress) { p.addresses = new(strings.Join(addresses, ",")) })
	return target, nil
}

// syncRecords goes on after a record that Azure refuses, so that it costs no other.
func (r *publicRun) syncRecords(ctx context.Context) {
	zone := r.task.zone
	r.addError(r.apiErr)
	r.problems = append(r.problems, zone.Problems...)

	desired := zone.WithAPI(r.api)
	desired.RepairsAPI = zone.HasAPI && r.planner.Adopt && r.planner.Owns(r.zone.Labels) && !r.planner.HasRival()
	records := r.planner.Records(r.zone.ID, r.zone.Records, desired)
	r.addRemarks(records)

	failed, stopped := map[string]bool{}, false
	for _, change := range records.Changes {
		// A name's old record goes only after its new one has come, unless they cannot stand side by side.
		record := change.(plan.RecordChange)
		name := cmp.Or(record.New, record.Old).Name
		if failed[name] = failed[name] || stopped; failed[name] {
			continue
		}
		var err error
		if record.MakesRoom {
			err = r.saveReplaced(ctx, *record.Old)
		}
		if err == nil {
			err = r.apply(ctx, change)
		}
		if r.addError(err); err != nil {
			failed[name], stopped = true, !azure.IsRefusal(err) && !azure.Is(err, azure.Transient, azure.Stale)
		}
	}
	r.restoreReplaced(ctx, desired, failed)

	if star := zone.Wants[len(zone.Wants)-1].Alias; zone.ServicesKnown && len(zone.Wants) == 1 && !r.zone.Has(star) {
		r.notice(plan.NoIngress, "%s has no record, and no Service asks for one; ingress controllers are looked for in %s, which the option ingress_namespaces can change",
			cmp.Or(star, "the wildcard's target"), strings.Join(r.IngressNamespaces, ", "))
	}
}

// saveReplaced stores a record that is about to make room for another, so that even a successor can put it back.
func (r *run) saveReplaced(ctx context.Context, old plan.Record) error {
	values := slices.Concat(r.inventory.of(replacedRecord)[old.Name].Values, old.Values)
	slices.Sort(values)
	return r.writeAhead(ctx, old.Name, item{Kind: replacedRecord, Values: slices.Compact(values)})
}

// restoreReplaced puts back the records whose successors have not come, since the wildcard would answer for their names.
// It only undoes our own deletion, so it goes ahead even after a pause or the loss of the Lease.
func (r *run) restoreReplaced(ctx context.Context, desired plan.Desired, failed map[string]bool) {
	ctx, cancel := context.WithTimeout(azure.WithGuard(context.WithoutCancel(ctx), func() error { return nil }), restoreTimeout)
	defer cancel()
	for name, old := range r.inventory.of(replacedRecord) {
		restorations := r.planner.Restore(r.zone.Actual, desired, intent.Saved(name, old.Values))
		// A deletion that seemed to fail may have gone through, which only the next read will show.
		if len(restorations) == 0 && !failed[name] {
			r.inventory.drop(name)
		}
		for _, restoration := range restorations {
			r.addError(r.write(ctx, restoration))
		}
	}
}

// followServices starts to watch the workload cluster once there is a zone for its Services' records.
func (r *run) followServices(term context.Context) {
	c, key := r.c, r.key // the watch must not keep the run in memory
	r.update(func(p *progress) {
		if !r.task.zone.HasServices {
			p.endWatch()
		} else if len(r.IngressNamespaces) > 0 && r.zone != nil && p.watch == nil && !p.dropped {
			watch := workload.NewWatch(key, r.IngressNamespaces, c.fleet.Secret, r.Resync, func() { c.enqueue(key) })
			watching, stop := context.WithCancel(term)
			c.running.Go(func() { watch.Run(watching) })
			p.watch, p.stopWatch = watch, stop
		}
	})
}

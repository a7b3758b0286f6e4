package zonesync

import (
	"context"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Public keeps one Cluster's resource group, public zone, delegation and records. Its methods must not run concurrently.
type Public struct {
	shared  *Shared
	cluster capi.Key

	// ownsName and addresses are for PublicResult.
	ownsName  bool
	addresses *string
	// cached saves a read at rest.
	cached cachedZone
	// absence is that of the zone which the delegation leads to.
	absence plan.Absence
	// creationFailed says that the last attempt to create the zone did.
	creationFailed bool
	// displaced are the records that were deleted for the sake of others, which are yet to be written. They are by name.
	displaced map[string][]plan.Record
	// overruled is the last write of tags from annotations that a policy undid.
	overruled string
	// undelegatedZone is the zone in the mark of the delegation that clean-up has removed.
	undelegatedZone plan.ZoneID
}

// NewPublic returns a Cluster's Public.
func NewPublic(shared *Shared, cluster capi.Key) *Public {
	return &Public{shared: shared, cluster: cluster, displaced: map[string][]plan.Record{}}
}

// PublicResult adds what the rest of a Cluster's work depends on, as it was last known.
type PublicResult struct {
	Result
	// OwnsName says that the name in the base zone is the Cluster's, without which it gets no private zone either.
	OwnsName bool
	// Addresses are those of the API's public IPs, with commas. They are nil until they are known.
	Addresses *string
}

// publicState is what Azure has for a Cluster.
type publicState struct {
	parent plan.Parent
	// parentErr is why parent may be empty or out of date.
	parentErr error
	foundZone
	// api is where the API is, and apiErr why that is not known.
	api    plan.Target
	apiErr error
}

// Forget has the next Sync read all again, also the delegation.
func (p *Public) Forget(ctx context.Context) {
	p.cached, p.overruled = cachedZone{}, ""
	_, _ = p.shared.Base.Reread(ctx, p.cluster.Name) // the base zone's listings report its failures
}

// Suspend is for a time without searches, such as a pause. That is no part of a zone's absence.
func (p *Public) Suspend() { p.absence = plan.Absence{} }

// Sync creates what is missing, and repairs what differs.
func (p *Public) Sync(ctx context.Context, want intent.Public, finalize Finalize) PublicResult {
	w := p.shared.newWriter(p.cluster, want.AdditionalTags, finalize)
	err := p.sync(ctx, w, want)
	if w.AddError(err); err != nil && !IsLostRace(err) {
		w.AddError(p.removeDangling(ctx, w))
	}
	return PublicResult{Result: w.Result, OwnsName: p.ownsName, Addresses: p.addresses}
}

func (p *Public) sync(ctx context.Context, w *writer, want intent.Public) error {
	have, err := p.read(ctx, w, want)
	if err != nil {
		return err
	}
	zoneExisted := have.zone != nil
	w.NoZone = !zoneExisted

	if isNewName := have.parentErr == nil && have.parent.Delegation() == nil; isNewName {
		// The lock keeps two Clusters of one name from each getting half of what goes with it.
		unlock, lockErr := p.shared.Locks.lock(ctx, p.cluster.Name)
		if lockErr != nil {
			return lockErr
		}
		defer unlock()
		err = p.ensureZoneForNewName(ctx, w, want, &have)
	} else {
		err = p.ensureZone(ctx, w, want, &have)
	}
	if err != nil {
		return err
	}
	p.ownsName, p.absence = true, plan.Absence{}
	w.Zone = &Zone{ID: have.zone.ID, Tenant: have.client.Tenant(), Records: have.records, NameServers: have.zone.NameServers, planner: w.planner}

	// The zone's own records are kept even while its delegation cannot be.
	if err = have.parentErr; err == nil {
		err = p.delegate(ctx, w, have.parent, have.foundZone)
	}
	w.AddError(err)
	p.syncRecords(ctx, w, want, have)
	p.tagZone(ctx, w, have.foundZone)

	// A zone that someone has moved does not make their group the Cluster's.
	if group := have.zone.ID.Group; want.MakesGroup && zoneExisted && strings.EqualFold(group.Name, want.Zone.Group.Name) {
		return p.tagGroup(ctx, w, have.client, want, group)
	}
	return nil
}

var errNotProvisioned = plan.NotProvisioned.With("waiting for the phase Provisioned, and on an AzureCluster for LoadBalancersReady")

// read fails if the Cluster may have nothing yet, or its name is someone else's.
func (p *Public) read(ctx context.Context, w *writer, want intent.Public) (have publicState, err error) {
	earlier := p.absence
	p.absence = plan.Absence{}
	have.parent, have.parentErr = p.shared.Base.Parent(ctx, p.cluster.Name)
	switch mayBeAdopted := w.planner.Adopt && have.parent.Delegation() != nil; {
	case w.planner.WithoutAdoption().HoldsDelegation(have.parent):
		if err := w.ensureFinalizers(ctx); err != nil {
			return have, err
		}
		p.ownsName = true
	case !want.MayBegin && !mayBeAdopted:
		return have, errNotProvisioned
	case w.planner.Excluded(have.parent):
		return have, p.checkName(w, want, have)
	}
	if have.foundZone, err = p.findZone(ctx, w, want, have.parent, earlier); err != nil {
		return have, err
	}
	have.api, have.apiErr = p.resolveAPI(ctx, have.client, want)
	return have, p.checkName(w, want, have)
}

func (p *Public) checkName(w *writer, want intent.Public, have publicState) error {
	err := w.planner.CheckParent(have.parent, have.zone)
	if err == nil && w.planner.Adopt {
		err = p.checkAdoption(w, want, have)
	}
	if err != nil {
		p.ownsName = false
		p.cached = cachedZone{} // its tags may be the cause, and the apex does not show their change
	}
	return err
}

func (p *Public) checkAdoption(w *writer, want intent.Public, have publicState) error {
	cluster := p.shared.Fleet().Clusters[p.cluster]
	evidence := plan.Evidence{HasAPI: want.HasAPI, API: have.api, Served: want.MayBegin || cluster != nil && cluster.EitherHas(capi.OperatorFinalizer)}
	switch {
	case w.planner.MayAdopt(have.parent, have.zone, have.records, evidence):
		return nil
	case isTemporary(have.apiErr):
		return have.apiErr
	case !evidence.Served:
		return errNotProvisioned
	}
	return plan.NameTaken.With("%s is not adopted: it may be that of another Cluster named %s, and its api record does not show it to be this one's", want.Zone.Name, p.cluster.Name)
}

// ensureZoneForNewName also lists the base zone afresh, since a new delegation would hide whatever has been put below its name.
func (p *Public) ensureZoneForNewName(ctx context.Context, w *writer, want intent.Public, have *publicState) error {
	// Azure allows few listings, and a creation that will likely fail again is not worth one yet.
	if have.zone == nil && p.creationFailed {
		if err := p.ensureZone(ctx, w, want, have); err != nil {
			return err
		}
	}
	have.parent, have.parentErr = p.shared.Base.Relist(ctx, p.cluster.Name)
	if err := p.checkName(w, want, *have); err != nil {
		return err
	}
	return p.ensureZone(ctx, w, want, have)
}

func (p *Public) ensureZone(ctx context.Context, w *writer, want intent.Public, have *publicState) (err error) {
	// Without the base zone, only a zone's own mark can show whose the name is.
	if have.parentErr != nil && (have.zone == nil || !w.planner.Owns(have.zone.Labels)) {
		return have.parentErr
	}
	if have.zone != nil {
		return nil
	}
	if want.MakesGroup {
		err = p.ensureGroup(ctx, w, have.client, want)
	}
	creation := w.planner.NewZone(want.Zone)
	if err == nil {
		err = w.apply(ctx, have.client, creation)
	}
	if p.creationFailed = err != nil; p.creationFailed {
		return err
	}
	have.zone = creation.New
	have.records = []plan.Record{{Name: plan.Apex, Type: plan.NS}, {Name: plan.Apex, Type: plan.SOA}}
	return nil
}

// delegate may mark the zone, and then has found show that.
func (p *Public) delegate(ctx context.Context, w *writer, parent plan.Parent, found foundZone) error {
	delegation := w.planner.Delegate(parent, *found.zone)
	err := w.applyPlan(ctx, found.client, delegation)
	for _, change := range delegation.Changes {
		if marking, marksZone := change.(plan.ZoneChange); marksZone {
			if p.cached = (cachedZone{}); err == nil {
				*found.zone = *marking.New
			}
		}
	}
	return err
}

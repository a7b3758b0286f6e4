package zonesync

import (
	"context"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Public keeps one Cluster's resource group, public zone, delegation and records. Its methods must not run concurrently.
type Public struct {
	shared *Shared
	claim  plan.Claim
	tagger tagger

	// ownsName and addresses are for PublicResult.
	ownsName  bool
	addresses *string
	// cached saves a read at rest.
	cached cachedZone
	// creationFailed says that the last attempt to create the zone did.
	creationFailed bool
	// overruled is the last write of tags from annotations that a policy undid.
	overruled string
	// undelegatedZone is the zone in the mark of the delegation that clean-up has removed.
	undelegatedZone plan.ZoneID
}

// cachedZone is still current while the zone's apex NS record has the same ETag.
type cachedZone struct {
	zone     plan.Zone
	apexETag string
}

// NewPublic returns the Public of the claim's Cluster.
func NewPublic(shared *Shared, claim plan.Claim) *Public {
	return &Public{shared: shared, claim: claim}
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
}

// foundZone is a public zone, which is nil if it does not exist, with the client for its subscription.
type foundZone struct {
	client  azure.Client
	zone    *plan.Zone
	records []plan.Record
}

// Sync creates what is missing, and repairs what differs.
func (p *Public) Sync(ctx context.Context, want intent.Public, finalize Finalize) (PublicResult, error) {
	w := p.shared.newWriter(p.claim, finalize)
	p.claim.Tagging, w.Notices = p.tagger.tagging(p.shared.Settings.Tags, want.AdditionalTags)
	err := p.sync(ctx, w, want)
	return PublicResult{Result: w.Result, OwnsName: p.ownsName, Addresses: p.addresses}, err
}

func (p *Public) sync(ctx context.Context, w *writer, want intent.Public) error {
	have, err := p.read(ctx, w, want)
	if err != nil {
		return err
	}
	zoneExisted := have.zone != nil
	w.NoZone = !zoneExisted

	if isNewName := have.parentErr == nil && have.parent.Delegation() == nil; isNewName && !p.shared.DryRun {
		// The lock keeps two Clusters of one name from each getting half of what goes with it.
		unlock, lockErr := p.shared.locks.lock(ctx, p.claim.Cluster.Name)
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
	p.ownsName = true
	w.Zone = &Zone{ID: have.zone.ID, Tenant: have.client.Tenant(), Records: have.records, NameServers: have.zone.NameServers, claim: p.claim}

	// The zone's own records are kept even while its delegation cannot be.
	if err = have.parentErr; err == nil {
		err = p.delegate(ctx, w, have.parent, have.foundZone)
	}
	w.AddError(err)
	p.syncRecords(ctx, w, want, have.foundZone)
	p.tagZone(ctx, w, have.foundZone)

	if want.MakesGroup && zoneExisted {
		return p.syncGroup(ctx, w, have.client, want, have.zone.ID.Group)
	}
	return nil
}

// read fails if the Cluster may have nothing yet, or its name is someone else's.
func (p *Public) read(ctx context.Context, w *writer, want intent.Public) (have publicState, err error) {
	have.parent, have.parentErr = p.shared.Base.Parent(ctx, p.claim.Cluster.Name)
	switch {
	case p.claim.HoldsDelegation(have.parent):
		if err := w.ensureFinalizers(ctx); err != nil {
			return have, err
		}
		p.ownsName = true
	case !want.MayBegin:
		return have, plan.NotProvisioned.With("waiting for the phase Provisioned, and on an AzureCluster for LoadBalancersReady")
	case p.claim.Excluded(have.parent):
		return have, p.checkName(have)
	}
	if have.foundZone, err = p.findZone(ctx, w, want, have.parent); err != nil {
		return have, err
	}
	return have, p.checkName(have)
}

func (p *Public) checkName(have publicState) error {
	err := p.claim.CheckParent(have.parent, have.zone)
	if err != nil {
		p.ownsName = false
		p.cached = cachedZone{} // its tags may be the cause, and the apex does not show their change
	}
	return err
}

// findZone prefers the zone that the delegation leads to. A change of subscription or
// group must not swap a zone that others have filled for an empty one.
func (p *Public) findZone(ctx context.Context, w *writer, want intent.Public, parent plan.Parent) (foundZone, error) {
	if delegated, ok := p.claim.DelegatedZone(parent); ok && !delegated.Is(want.Zone) {
		found, err := p.readZone(ctx, want.Access, delegated)
		if found.zone != nil {
			w.Notices = append(w.Notices, "the zone stays at "+delegated.String()+", although a new one would go to "+want.Zone.Group.String())
			return found, nil
		}
		if err != nil && !p.wasDeniedWhatIsGone(ctx, w, err, delegated) {
			return found, err
		}
	}
	return p.readZone(ctx, want.Access, want.Zone)
}

func (p *Public) readZone(ctx context.Context, access intent.Access, id plan.ZoneID) (found foundZone, err error) {
	access.Subscription = id.Group.Subscription
	if found.client, err = p.shared.Clients.For(ctx, access); err != nil {
		return found, err
	}
	if found.records, err = found.client.Records(ctx, id); err == nil {
		err = p.refreshCache(ctx, found, id)
	}
	if isMissing(err) {
		return foundZone{client: found.client}, nil
	} else if err != nil {
		return found, err
	}
	p.shared.proven.Store(strings.ToLower(access.Subscription), access)
	found.zone = new(p.cached.zone)
	return found, nil
}

func (p *Public) refreshCache(ctx context.Context, found foundZone, id plan.ZoneID) (err error) {
	apex := plan.Parent{Name: plan.Apex, Records: found.records}.Delegation()
	if apex != nil && apex.ETag == p.cached.apexETag && id == p.cached.zone.ID {
		return nil
	}
	p.cached = cachedZone{}
	if p.cached.zone, err = found.client.Zone(ctx, id); err == nil && apex != nil {
		p.cached.apexETag = apex.ETag
	}
	return err
}

// ensureZoneForNewName also lists the base zone afresh, since a new delegation would hide whatever has been put below its name.
func (p *Public) ensureZoneForNewName(ctx context.Context, w *writer, want intent.Public, have *publicState) error {
	// Azure allows few listings, and a creation that will likely fail again is not worth one yet.
	if have.zone == nil && p.creationFailed {
		if err := p.ensureZone(ctx, w, want, have); err != nil {
			return err
		}
	}
	have.parent, have.parentErr = p.shared.Base.Relist(ctx, p.claim.Cluster.Name)
	if err := p.checkName(*have); err != nil {
		return err
	}
	return p.ensureZone(ctx, w, want, have)
}

func (p *Public) ensureZone(ctx context.Context, w *writer, want intent.Public, have *publicState) error {
	// Without the base zone, only a zone's own mark can show whose the name is.
	if have.parentErr != nil && (have.zone == nil || !p.claim.Owns(have.zone.Labels)) {
		return have.parentErr
	}
	if have.zone != nil {
		return nil
	}

	var err error
	if want.MakesGroup {
		err = p.syncGroup(ctx, w, have.client, want, want.Zone.Group)
	}
	creation := p.claim.NewZone(want.Zone)
	if err == nil {
		err = w.apply(ctx, have.client, creation)
	}
	if p.creationFailed = err != nil; p.creationFailed {
		if !IsLostRace(err) {
			// Its zone is gone, and whoever gets the same name servers would have the name.
			w.AddError(w.applyPlan(ctx, nil, p.claim.Undelegate(have.parent)))
		}
		return err
	}

	have.zone = creation.New
	have.records = []plan.Record{{Name: plan.Apex, Type: plan.NS}, {Name: plan.Apex, Type: plan.SOA}}
	if p.shared.DryRun {
		have.zone.NameServers = []string{"(the new zone's name servers)"}
	}
	return nil
}

func (p *Public) delegate(ctx context.Context, w *writer, parent plan.Parent, found foundZone) error {
	delegation := p.claim.Delegate(parent, *found.zone)
	for _, change := range delegation.Changes {
		if _, marksZone := change.(plan.ZoneChange); marksZone {
			p.cached = cachedZone{}
		}
	}
	return w.applyPlan(ctx, found.client, delegation)
}

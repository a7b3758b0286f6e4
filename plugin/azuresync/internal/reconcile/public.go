package reconcile

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
)

// keepPublic keeps a Cluster's resource group, public zone, delegation and records.
type keepPublic struct {
	want     intent.Public
	services workload.Services
	mayBegin bool
}

func (k keepPublic) run(p *pass) error {
	name := p.cluster.Name
	parent, baseErr := p.base.parent(p.ctx, name, time.Time{})
	switch {
	case p.claim.HoldsDelegation(parent):
		if err := p.secure(); err != nil {
			return err
		}
		p.setHasName(true)
	case !k.mayBegin:
		return plan.NotProvisioned.With("waiting for the phase Provisioned, and on an AzureCluster for LoadBalancersReady")
	case p.claim.Excluded(parent):
		return p.checkParent(parent, nil)
	}

	found, err := p.findZone(k.want, parent)
	if err != nil {
		return err
	}
	if err := p.checkParent(parent, found.zone); err != nil {
		return err
	}
	// A new delegation would hide whatever has been put below its name since the last listing.
	stale := baseErr == nil && parent.Delegation() == nil && !p.cfg.DryRun
	relist := func() error {
		parent, baseErr = p.base.parent(p.ctx, name, time.Now())
		stale = false
		return p.checkParent(parent, found.zone)
	}
	if stale {
		// The lock keeps two Clusters of one name from each getting half of what goes with it.
		unlock, err := p.locks.lock(p.ctx, name)
		if err != nil {
			return err
		}
		defer unlock()
	}
	// Azure allows few listings, and an attempt that will likely fail again is not worth one yet.
	if stale && (found.zone != nil || !p.tracker.cannotCreate) {
		if err := relist(); err != nil {
			return err
		}
	}
	// Without the base zone, only a zone's own mark can show whose the name is.
	if baseErr != nil && (found.zone == nil || !p.claim.Owns(found.zone.Labels)) {
		return baseErr
	}

	existed := found.zone != nil
	if !existed {
		err := p.createZone(k.want, parent, &found)
		if p.tracker.cannotCreate = err != nil; err == nil && stale {
			err = relist()
		}
		if err != nil {
			return err
		}
	}
	if k.want.FollowsServices {
		p.followServices(p.term, p.tracker)
	}
	p.setHasName(true)
	p.zone = &ZoneStatus{ID: found.zone.ID, Tenant: found.client.Tenant, Records: found.records, claim: p.claim}
	if baseErr == nil {
		baseErr = p.delegate(found.client, p.claim.Delegate(parent, *found.zone))
	}
	p.fail(baseErr)

	p.keepRecords(k, found)
	if k.want.MakesGroup && existed {
		return p.keepGroup(found.client, k.want, found.zone.ID.Group)
	}
	return nil
}

func (p *pass) setHasName(has bool) { p.update(func() { p.tracker.hasName = has }) }

func (p *pass) checkParent(parent plan.Parent, zone *plan.Zone) error {
	err := p.claim.CheckParent(parent, zone)
	if err != nil {
		p.setHasName(false)
		p.tracker.knownZone = knownZone{} // its tags may be the cause, and the apex does not show their change
	}
	return err
}

// foundZone is a public zone, which is nil if it does not exist, with the client for its subscription.
type foundZone struct {
	client  *azure.Client
	zone    *plan.Zone
	records []plan.Record
}

// knownZone saves a read at rest: while the apex NS record has the same ETag, it is the same zone.
type knownZone struct {
	zone     plan.Zone
	apexETag string
}

// findZone prefers the zone that the delegation leads to. A change of subscription or
// group must not swap a zone that others have filled for an empty one.
func (p *pass) findZone(want intent.Public, parent plan.Parent) (foundZone, error) {
	if delegated, ok := p.claim.DelegatedZone(parent); ok && !delegated.Is(want.Zone) {
		found, err := p.readZone(want.Access, delegated)
		if found.zone != nil {
			p.notices = append(p.notices, "the zone stays at "+delegated.String()+", although a new one would go to "+want.Zone.Group.String())
		}
		if found.zone != nil || err != nil && !p.wasDeniedWhatIsGone(err, delegated) {
			return found, err
		}
	}
	return p.readZone(want.Access, want.Zone)
}

func (p *pass) readZone(access intent.Access, id plan.ZoneID) (found foundZone, err error) {
	access.Subscription = id.Group.Subscription
	if found.client, err = p.client(access); err != nil {
		return found, err
	}
	known := &p.tracker.knownZone
	if found.records, err = found.client.Records(p.ctx, id); err == nil {
		apex := plan.Parent{Name: plan.Apex, Records: found.records}.Delegation()
		if apex == nil || apex.ETag != known.apexETag || id != known.zone.ID {
			*known = knownZone{}
			if known.zone, err = found.client.Zone(p.ctx, id); err == nil && apex != nil {
				known.apexETag = apex.ETag
			}
		}
	}
	if azure.KindOf(err) == azure.Missing {
		return foundZone{client: found.client}, nil
	} else if err != nil {
		return found, err
	}
	p.update(func() { p.proven[strings.ToLower(access.Subscription)] = access })
	found.zone = new(known.zone)
	return found, nil
}

func (p *pass) createZone(want intent.Public, parent plan.Parent, found *foundZone) (err error) {
	if want.MakesGroup {
		err = p.keepGroup(found.client, want, want.Zone.Group)
	}
	change := p.claim.NewZone(want.Zone)
	if err == nil {
		err = p.apply(found.client, change)
	}
	if err != nil {
		if azure.KindOf(err) != azure.Stale {
			// Its zone is gone, and whoever gets the same name servers would have the name.
			p.fail(p.delegate(nil, p.claim.Undelegate(parent)))
		}
		return err
	}
	found.zone = change.New
	found.records = []plan.Record{{Name: plan.Apex, Type: plan.NS}, {Name: plan.Apex, Type: plan.SOA}}
	if p.cfg.DryRun {
		found.zone.NameServers = []string{"(the new zone's name servers)"}
	}
	return nil
}

// delegate carries out a plan for the base zone, in which own is for marking the Cluster's zone.
func (p *pass) delegate(own *azure.Client, delegation plan.Plan) error {
	p.heed(delegation)
	for _, change := range delegation.Changes {
		record, inBase := change.(plan.RecordChange)
		if !inBase {
			p.tracker.knownZone = knownZone{}
			if err := p.apply(own, change); err != nil {
				return err
			}
			continue
		}
		client, err := p.baseClient()
		if err == nil {
			err = p.apply(client, record)
		}
		if azure.KindOf(err) == azure.Stale {
			_, _ = p.rereadDelegation() // if that fails too, the next pass comes here again
		}
		if err != nil {
			return asBaseProblem(err)
		}
		if !p.cfg.DryRun {
			p.base.note(record)
		}
	}
	return nil
}

// keepRecords goes on after a record that Azure refuses, so that it costs no other.
func (p *pass) keepRecords(k keepPublic, found foundZone) {
	wish, problems := k.want.Wish(p.resolveAPI(k.want, found.client), k.services)
	p.problems = slices.Concat(p.problems, k.want.Problems, problems)
	records := p.claim.Records(found.zone.ID, found.records, wish)
	p.heed(records)
	failed := map[string]bool{}
	for _, change := range records.Changes {
		// A name's old record goes only after its new one has come.
		record := change.(plan.RecordChange)
		name := cmp.Or(record.New, record.Old).Name
		if failed[name] {
			continue
		}
		err := p.apply(found.client, change)
		failed[name] = err != nil
		p.fail(err)
		if kind := azure.KindOf(err); err != nil && kind != azure.Lasting && kind != azure.Transient && kind != azure.Stale {
			return
		}
	}
}

// resolveAPI returns an unknown target unless every public IP has an address, so that a failed read removes none.
func (p *pass) resolveAPI(want intent.Public, client *azure.Client) plan.Target {
	target := plan.Target{Addrs: slices.Clone(want.API.Addrs), Alias: want.API.Alias}
	for _, name := range want.PublicIPs {
		addr, err := client.PublicIP(p.ctx, want.Zone.Group, name)
		if azure.KindOf(err) == azure.Missing || err == nil && !addr.IsValid() {
			err = plan.AddressUnknown.With("the public IP %s in %s does not exist, or has no address", name, want.Zone.Group.Name)
		}
		if err != nil {
			p.fail(err)
			return plan.Target{}
		}
		target.Addrs = append(target.Addrs, addr)
	}

	var addresses []string
	if len(want.PublicIPs) > 0 {
		for _, addr := range slices.SortedFunc(slices.Values(target.Addrs), netip.Addr.Compare) {
			addresses = append(addresses, addr.String())
		}
	}
	p.update(func() { p.tracker.addresses = new(strings.Join(addresses, ",")) })
	return target
}

func (p *pass) keepGroup(client *azure.Client, want intent.Public, id plan.GroupID) error {
	group, err := client.Group(p.ctx, id)
	switch {
	case err == nil:
		// A tag that Azure refuses should not cost the zone.
		p.fail(p.carryOut(client, p.claim.Tags(group, want.Tags)))
		return nil
	case azure.KindOf(err) != azure.Missing:
		return err
	case want.Location == "":
		return plan.InvalidSpec.With("resource group %s needs a location: the management cluster gives none, and the location option is not set", id.Name)
	}
	return p.apply(client, p.claim.NewGroup(id, want.Location, want.Tags))
}

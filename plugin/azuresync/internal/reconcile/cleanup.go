package reconcile

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// removePublic removes a Cluster's delegation, then its public zone, then its resource group.
type removePublic struct {
	want intent.Public
	// err is why want is empty. The delegation goes all the same.
	err error
}

func (r removePublic) run(p *pass) error {
	// Each object has a watch of its own, so the deletion of one may be seen before the pause of the other.
	live, err := p.fleet.Reread(p.ctx, p.cluster.Key, p.cluster.Infra)
	switch {
	case errors.Is(err, capi.ErrAbsent) || err == nil && (live.UID != p.cluster.UID || live.IsPaused()):
		return capi.ErrOvertaken
	case err != nil:
		return err
	}

	parent, err := r.undelegate(p)
	if err != nil {
		return err
	}
	p.update(func() {
		if p.tracker.undelegated.IsZero() {
			p.tracker.undelegated = time.Now()
		}
	})
	p.enqueue(p.tracker.key)

	access, delegated := r.want.Access, p.tracker.delegatedZone
	var zones []plan.ZoneID
	if delegated.Name == "" {
		delegated, _ = plan.ParsePublicZone(live.Annotations[capi.ZoneAnnotation], p.base.id.FQDN(live.Name))
	}
	if delegated.Name != "" && !delegated.Is(r.want.Zone) {
		zones = append(zones, delegated)
	}
	switch {
	case r.err == nil:
		zones = append(zones, r.want.Zone)
	case p.cluster.Infra != nil || !p.cluster.IsCAPZ():
		return r.err
	case len(zones) > 0:
		// The AzureCluster has gone, and with it the name of its identity.
		if access, err = p.cfg.DefaultAccess(p.fleetSeen); err != nil {
			return err
		}
	}
	for _, id := range zones {
		if err := r.removeZone(p, access, id, parent); id == r.want.Zone || !p.wasDeniedWhatIsGone(err, id) {
			p.fail(err)
		}
	}
	return nil
}

// undelegate returns the base zone's record as it was before, if there was one.
func (r removePublic) undelegate(p *pass) (plan.Parent, error) {
	parent, err := p.rereadDelegation()
	if err != nil {
		return parent, err
	}
	if p.cfg.Adopt && r.err == nil && parent.HasUnmarkedDelegation() {
		// The operator was stopped before it could clean up.
		found, err := p.readZone(r.want.Access, r.want.Zone)
		if mayPass(err) {
			return parent, err
		}
		if found.zone != nil && p.claim.CheckParent(parent, found.zone) == nil {
			if err := p.delegate(found.client, p.claim.Delegate(parent, *found.zone)); err != nil {
				return parent, err
			}
			if parent, err = p.rereadDelegation(); err != nil {
				return parent, err
			}
		}
	}
	if id, ok := p.claim.DelegatedZone(parent); ok {
		if p.tracker.delegatedZone = id; !id.Is(r.want.Zone) && !p.cfg.DryRun {
			// This is for a successor. The delegation is too urgent to wait for it if it fails.
			_ = p.fleet.Annotate(p.ctx, p.cluster.Object, capi.ZoneAnnotation, id.String())
		}
	} else if parent.HasUnmarkedDelegation() && !p.cfg.DryRun {
		p.notices = append(p.notices, "the delegation of "+p.base.id.FQDN(parent.Name)+" is kept, since it has no mark. If its zone goes, delete it too, or it invites a takeover")
	}
	return parent, p.delegate(nil, p.claim.Undelegate(parent))
}

func mayPass(err error) bool {
	kind := azure.KindOf(err)
	return kind == azure.Transient || kind == azure.Unreachable
}

func (r removePublic) removeZone(p *pass, access intent.Access, id plan.ZoneID, parent plan.Parent) error {
	p.tracker.knownZone = knownZone{}
	found, err := p.readZone(access, id)
	if err != nil {
		return err
	}
	if found.zone != nil {
		removal := p.claim.RemovePublic(parent, *found.zone, found.records)
		if endsWithZoneDeletion(removal) {
			// Before the deletion, so that a crash cannot lose the only copy.
			p.logBystanders(id, found.records)
		}
		if err := p.carryOut(found.client, removal); err != nil {
			return err
		}
		if endsWithZoneDeletion(removal) {
			found.zone = nil
		}
	}
	if !r.want.MakesGroup {
		return nil
	}

	group, err := found.client.Group(p.ctx, id.Group)
	if azure.KindOf(err) == azure.Missing {
		return nil
	} else if err != nil {
		return err
	}
	if !p.claim.Created(group) {
		return p.carryOut(found.client, p.claim.Tags(group, nil))
	}
	resources, err := found.client.Resources(p.ctx, id.Group)
	if azure.KindOf(err) == azure.Missing {
		return nil
	} else if err != nil {
		return err
	}
	// ARM's index lags, and we know better about the zone.
	resources = slices.DeleteFunc(resources, func(resource string) bool { return strings.EqualFold(resource, id.String()) })
	if found.zone != nil {
		resources = append(resources, id.String())
	}
	return p.carryOut(found.client, p.claim.RemoveGroup(group, len(resources)))
}

func (p *pass) logBystanders(id plan.ZoneID, records []plan.Record) {
	for _, record := range p.claim.Bystanders(id, records) {
		if p.cfg.DryRun {
			p.changes = append(p.changes, "- "+record+" (someone else's; goes with the zone)")
		} else {
			log.Warningf("%s: someone else's record goes with the zone: %s", p.tracker.key, record)
		}
	}
}

func endsWithZoneDeletion(removal plan.Plan) bool {
	if len(removal.Changes) == 0 {
		return false
	}
	last, isZone := removal.Changes[len(removal.Changes)-1].(plan.ZoneChange)
	return isZone && last.New == nil
}

package reconcile

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// keepPrivate keeps a private zone, its records and its link.
type keepPrivate struct {
	want intent.Private
	role intent.Role
}

func (k keepPrivate) run(p *pass) error {
	id := k.want.Zone
	p.problems = slices.Clone(k.want.Problems)
	// The zone is named after the AzureCluster, which could be named after someone else's Cluster.
	if name, _ := plan.Relative(id.Name, p.cfg.Base); k.role == intent.APIZone && name != p.cluster.Name {
		parent, err := p.base.parent(p.ctx, name, time.Time{})
		if err != nil {
			return err
		}
		if err := p.claim.CheckParent(parent, nil); err != nil {
			// It may have been made before the name was taken.
			p.fail(plan.Conflict.With("the private zone %s would hide a name: %v", id.Name, err))
			return leavePrivate{want: k.want, role: k.role}.leave(p)
		}
	}
	client, leave, err := p.enterPrivate(k.want, k.role)
	if err != nil {
		return err
	}
	defer leave()

	p.setFootprint(some)
	zone, err := p.readPrivate(client, id, k.role)
	if azure.KindOf(err) == azure.Missing {
		if !k.want.Wish.Wants[0].Known() {
			return nil // an empty zone would hide the public one
		}
		creation := p.claim.NewZone(id)
		if err := p.apply(client, creation); err != nil {
			return err
		}
		if zone, err = (plan.Private{Zone: *creation.New}), nil; !p.cfg.DryRun {
			zone, err = p.readPrivate(client, id, k.role)
		}
	}
	if err != nil {
		return err
	}
	p.zone = &ZoneStatus{ID: id, Tenant: client.Tenant, Records: zone.Records, claim: p.claim}
	return p.carryOut(client, p.claim.KeepPrivate(zone, k.want.Wish))
}

// leavePrivate removes a Cluster's share of a private zone. It also runs, once, for a zone
// that a Cluster does not ask for, since the annotation may have gone while no replica was running.
type leavePrivate struct {
	want intent.Private
	role intent.Role
	// err is why want is empty.
	err              error
	wanted, deleting bool
}

func (l leavePrivate) run(p *pass) error {
	var before progress
	p.update(func() { before = p.tracker.parts[p.part] })
	if !l.deleting && (before.footprint == none || before.footprint == unknown && time.Now().Before(before.probe.next)) {
		return nil
	}
	err := l.leave(p)

	p.mu.Lock()
	defer p.mu.Unlock()
	after := &p.tracker.parts[p.part]
	if err == nil || l.wanted || after.footprint == some || isOvertaken(err) || l.deleting && before.footprint == unknown && mayPass(err) {
		return err
	}
	// Nothing suggests that there ever was a zone, and a fleet that uses none need have
	// no rights to them. So this is no Problem, and each wait is as long as all before it.
	since := cmp.Or(before.probe.failingSince, time.Now())
	after.probe = probe{failingSince: since, next: time.Now().Add(time.Since(since))}
	return nil
}

func (l leavePrivate) leave(p *pass) error {
	if l.err != nil {
		return l.err
	}
	client, leave, err := p.enterPrivate(l.want, l.role)
	if err != nil {
		return err
	}
	defer leave()

	for adopting := p.cfg.Adopt && l.wanted; ; adopting = false {
		zone, err := p.readPrivate(client, l.want.Zone, l.role)
		if azure.KindOf(err) == azure.Missing {
			break
		} else if err != nil {
			return err
		}
		if adopting {
			if err := p.carryOut(client, p.claim.AdoptPrivate(zone, l.want.Wish)); err != nil {
				return err
			}
			continue
		}
		removal := p.claim.LeavePrivate(zone)
		if len(removal.Changes)+len(removal.Notices) > 0 {
			p.setFootprint(some)
		}
		// A zone's ETag does not cover its records, and a link takes a minute to go. So look again before the zone does.
		again := len(removal.Changes) > 1 && endsWithZoneDeletion(removal) && !p.cfg.DryRun
		if again {
			removal.Changes = removal.Changes[:len(removal.Changes)-1]
		}
		if err := p.carryOut(client, removal); err != nil {
			return err
		}
		if !again {
			break
		}
	}
	if len(p.notices) == 0 && (!p.cfg.DryRun || len(p.changes) == 0) {
		p.setFootprint(none)
	}
	return nil
}

func (p *pass) setFootprint(f footprint) { p.update(func() { p.tracker.parts[p.part].footprint = f }) }

// enterPrivate takes the zone's lock. Leaving has the Clusters that share the zone look at what has changed.
func (p *pass) enterPrivate(want intent.Private, role intent.Role) (client *azure.Client, leave func(), err error) {
	if client, err = p.client(want.Access); err != nil {
		return nil, nil, err
	}
	unlock, err := p.locks.lock(p.ctx, strings.ToLower(want.Zone.String()))
	return client, func() {
		unlock()
		if role == intent.IngressZone && len(p.changes) > 0 && !p.cfg.DryRun {
			for _, sharer := range p.cfg.Sharers(p.fleet.Snapshot(), p.cluster.Key, want.Zone) {
				p.update(func() { p.poke(job{sharer.Key, ingressZone}) })
			}
		}
	}, err
}

func (p *pass) readPrivate(client *azure.Client, id plan.ZoneID, role intent.Role) (zone plan.Private, err error) {
	if zone.Zone, err = client.Zone(p.ctx, id); err != nil {
		return zone, err
	}
	if zone.Records, err = client.Records(p.ctx, id); err != nil {
		return zone, err
	}
	if zone.Links, err = client.Links(p.ctx, id); err != nil {
		return zone, err
	}
	if zone.Shared = role == intent.IngressZone; zone.Shared {
		zone.Peers = p.cfg.Peers(p.fleet.Snapshot(), p.cluster.Key, id)
	}
	return zone, nil
}

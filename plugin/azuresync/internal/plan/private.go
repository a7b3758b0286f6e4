package plan

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// KeepPrivate plans a private zone that exists. The link comes last, so that no network sees the zone empty.
func (c Planner) KeepPrivate(p Actual, desired Desired) (plan Plan) {
	whose := c.ownership(p.Labels)
	switch {
	case p.isCAPZs():
		plan.report(Conflict, "%s is CAPZ's, by its tags", p.ID.describe())
		return plan
	case whose == foreign || whose == sibling && !p.Shared:
		plan.report(Conflict, "%s %s", p.ID.describe(), p.Labels.describeOwner())
		return plan
	}

	d := c.diff(p, desired)
	// The unmarked records are the proof that the zone and its link may be adopted. So those are marked first, in case the work is cut short.
	if whose == inherited || whose == unmarked && d.adopted || p.Labels.isVacant() {
		plan.add(c.markAndTagZone(p.Zone))
	}
	before, after := c.links(p, desired.VNet, d.adopted)
	for _, part := range []Plan{before, d.Plan, after, c.TagZone(p.Zone)} {
		plan.join(part)
	}
	return plan
}

// LeavePrivate plans the end of the Cluster's use of a private zone. What another Cluster
// still wants is marked for that one, so that the last to leave removes it.
func (c Planner) LeavePrivate(p Actual) (plan Plan) {
	if p.isCAPZs() {
		return plan
	}
	var others []Labels
	for _, link := range p.Links {
		if c.Owns(link.Labels) {
			plan.add(c.dropLink(p, link))
		} else {
			others = append(others, link.Labels)
		}
	}
	plan.join(c.diff(p, Desired{}).Plan)
	if !c.Owns(p.Labels) {
		return plan
	}

	for _, record := range p.Records {
		if !record.comesWithZone() && !record.isVacant() && (!c.Owns(record.Labels) || !record.givesAddress()) {
			others = append(others, record.Labels)
		}
	}
	ofSibling := slices.IndexFunc(others, func(labels Labels) bool { return c.ownership(labels) == sibling })
	switch {
	case len(p.Peers) > 0:
		plan.add(markZone(p.Zone, c.markFor(p.Peers[0].Cluster)))
	case p.Shared && ofSibling >= 0:
		// Another Cluster that is leaving too still has something in the zone, and will delete it if it is the last.
		mark, _ := others[ofSibling].Mark()
		plan.add(markZone(p.Zone, c.markFor(mark.Cluster)))
	case len(others) > 0:
		plan.notice("%s is kept: it holds %d records or links of someone else", p.ID.describe(), len(others))
	default:
		plan.add(ZoneChange{Old: &p.Zone})
	}
	return plan
}

// hubLinkSuffix ends the name of a link to a hub, by which it is known when its network is no longer named.
const hubLinkSuffix = "-hub-link"

var linkNameForm = regexp.MustCompile(`^[a-z0-9][-a-z0-9_.]{0,79}$`)

func (l Link) isTo(vnet string) bool { return strings.EqualFold(l.VNet, vnet) }

// links returns the changes to a zone's links that go before its records, and those that go after. vnet is the zone's own
// network, or empty if that is not known. Changes for hubs go into Extras, so that no hub holds up another.
func (c Planner) links(p Actual, vnet string, adopted bool) (before, after Plan) {
	var unwanted []Change
	var linked []Link
	for _, link := range p.Links {
		owned, whose := c.Owns(link.Labels), c.ownership(link.Labels)
		toHub := !link.isTo(vnet) && slices.ContainsFunc(p.Hubs, link.isTo)
		wanted := link.isTo(vnet) || toHub
		leftByLock := whose == sibling && p.Labels.isVacant()
		if wanted && (!link.Failed || !owned) {
			linked = append(linked, link)
		}
		switch {
		case toHub && link.Failed && owned, !wanted && owned && strings.HasSuffix(link.Name, hubLinkSuffix):
			after.Extras = append(after.Extras, LinkChange{Zone: p.ID, Old: &link})
		case wanted && link.Failed && owned:
			before.add(LinkChange{Zone: p.ID, Old: &link})
		case wanted && link.Failed:
			before.report(Conflict, "the link %s of %s has failed, and %s", link.Name, p.ID.describe(), link.Labels.describeOwner())
		case !wanted && owned && vnet != "":
			unwanted = append(unwanted, c.dropLink(p, link))
		case whose == inherited || whose == unmarked && link.isTo(vnet) && adopted || leftByLock:
			before.add(relabelLink(p.ID, link, c.markAndTag(link.Labels)))
		case c.needsTags(link.Labels):
			after.Extras = append(after.Extras, relabelLink(p.ID, link, c.markAndTag(link.Labels)))
		}
	}

	lacks := func(vnet string) bool { return !slices.ContainsFunc(linked, func(l Link) bool { return l.isTo(vnet) }) }
	if vnet != "" && lacks(vnet) {
		after.add(LinkChange{Zone: p.ID, New: &Link{Name: p.linkName(vnet), VNet: vnet, Labels: c.markAndTag(nil)}})
	}
	after.add(unwanted...)
	for _, hub := range p.Hubs {
		if lacks(hub) && !strings.EqualFold(hub, vnet) {
			link := Link{Name: shortName(hub) + hubLinkSuffix, VNet: hub, Labels: c.markAndTag(nil)}
			after.Extras = append(after.Extras, LinkChange{Zone: p.ID, New: &link})
		}
	}
	return before, after
}

func (c Planner) dropLink(p Actual, link Link) LinkChange {
	for _, peer := range p.Peers {
		// A peer whose network is not known now may well want this one.
		if peer.Desired.VNet == "" || link.isTo(peer.Desired.VNet) {
			return relabelLink(p.ID, link, link.Labels.with(c.markFor(peer.Cluster)))
		}
	}
	return LinkChange{Zone: p.ID, Old: &link}
}

func relabelLink(zone ZoneID, old Link, labels Labels) LinkChange {
	relabelled := old
	relabelled.Labels = labels
	return LinkChange{Zone: zone, Old: &old, New: &relabelled}
}

// linkName returns the name that dns-operator-azure would give, or one made from the network's id if that cannot be had.
func (p Actual) linkName(vnet string) string {
	name := strings.ToLower(p.ID.Group.Name) + "-vnet-link"
	if linkNameForm.MatchString(name) && !slices.ContainsFunc(p.Links, func(l Link) bool { return strings.EqualFold(l.Name, name) }) {
		return name
	}
	return shortName(vnet) + "-vnet-link"
}

func shortName(vnet string) string {
	sum := sha256.Sum256([]byte(strings.ToLower(vnet)))
	return fmt.Sprintf("%x", sum[:6])
}

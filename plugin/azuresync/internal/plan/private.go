package plan

import "slices"

// Private is a private zone with its contents.
type Private struct {
	Zone    Zone
	Records []Record
	Links   []Link
	// Shared says that several Clusters may want the zone. Peers are the others that do.
	Shared bool
	Peers  []Peer
	// Hubs are further networks to link the zone to.
	Hubs []string
}

func (c Claim) privateDiff(p Private, wish Wish) *zoneDiff {
	return &zoneDiff{Claim: c, zone: p.Zone.ID, have: p.Records, wish: wish, shared: p.Shared, peers: p.Peers}
}

// KeepPrivate plans a private zone that exists. The link comes last, so that no network sees the zone empty.
func (c Claim) KeepPrivate(p Private, wish Wish) (plan Plan) {
	standing := c.standing(p.Zone.Labels)
	switch {
	case p.Zone.isCAPZs():
		plan.report(Conflict, "%s is CAPZ's, by its tags", p.Zone.ID.describe())
		return plan
	case standing == foreign || standing == sibling && !p.Shared:
		plan.report(Conflict, "%s %s", p.Zone.ID.describe(), p.Zone.Labels.holder())
		return plan
	}

	d := c.privateDiff(p, wish)
	d.records()
	// The zone and its link are marked first: once the records are, nothing shows that they went together.
	if standing == inherited || standing == unmarked && d.adopted || p.Zone.Labels.isVacant() {
		plan.add(c.stampZone(p.Zone))
	}
	before, after := c.links(p, wish.VNet, d.adopted)
	for _, part := range []Plan{before, d.Plan, after, c.TagZone(p.Zone)} {
		plan.join(part)
	}
	return plan
}

// AdoptPrivate is KeepPrivate for a Cluster that is leaving: it creates and deletes nothing.
func (c Claim) AdoptPrivate(p Private, wish Wish) Plan {
	return Plan{Changes: slices.DeleteFunc(c.KeepPrivate(p, wish).Changes, func(change Change) bool { return change.Action() != Update })}
}

// LeavePrivate plans the end of the claimant's use of a private zone. What another Cluster
// still wants is marked for that one, so that the last to leave removes it.
func (c Claim) LeavePrivate(p Private) (plan Plan) {
	if p.Zone.isCAPZs() {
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
	d := c.privateDiff(p, Wish{})
	d.records()
	plan.join(d.Plan)
	if !c.Owns(p.Zone.Labels) {
		return plan
	}

	for _, record := range p.Records {
		if !record.comesWithZone() && !record.isVacant() && (!c.Owns(record.Labels) || !record.givesAddress()) {
			others = append(others, record.Labels)
		}
	}
	ofSibling := slices.IndexFunc(others, func(labels Labels) bool { return c.standing(labels) == sibling })
	switch {
	case len(p.Peers) > 0:
		plan.add(markZone(p.Zone, c.markFor(p.Peers[0].Cluster)))
	case p.Shared && ofSibling >= 0:
		// That Cluster is leaving too, or is gone.
		mark, _ := others[ofSibling].Mark()
		plan.add(markZone(p.Zone, c.markFor(mark.Cluster)))
	case len(others) > 0:
		plan.notice("%s is kept: it holds %d records or links of someone else", p.Zone.ID.describe(), len(others))
	default:
		plan.add(ZoneChange{Old: &p.Zone})
	}
	return plan
}

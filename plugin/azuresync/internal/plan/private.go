package plan

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Private is a private zone with its contents.
type Private struct {
	Zone    Zone
	Records []Record
	Links   []Link
	// Shared says that several Clusters may want the zone. Peers are the others that do.
	Shared bool
	Peers  []Peer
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
	if standing == inherited || standing == unmarked && d.adopted {
		plan.add(markZone(p.Zone, c.mark()))
	}
	linked := false
	var unwanted []Link
	for _, link := range p.Links {
		wanted := strings.EqualFold(link.VNet, wish.VNet)
		linked = linked || wanted && (!link.Failed || !c.Owns(link.Labels))
		switch standing := c.standing(link.Labels); {
		case wanted && link.Failed && c.Owns(link.Labels):
			plan.add(LinkChange{Zone: p.Zone.ID, Old: &link})
		case wanted && link.Failed:
			plan.report(Conflict, "the link %s of %s has failed, and %s", link.Name, p.Zone.ID.describe(), link.Labels.holder())
		case c.Owns(link.Labels) && !wanted && wish.VNet != "":
			unwanted = append(unwanted, link)
		case standing == inherited || standing == unmarked && wanted && d.adopted:
			plan.add(markLink(p.Zone.ID, link, c.mark()))
		}
	}
	plan.join(d.Plan)
	if !linked && wish.VNet != "" {
		plan.add(LinkChange{Zone: p.Zone.ID, New: &Link{Name: p.linkName(wish.VNet), VNet: wish.VNet, Labels: Labels{}.with(c.mark())}})
	}
	for _, link := range unwanted {
		plan.add(c.dropLink(p, link))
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
		if !record.comesWithZone() && (!c.Owns(record.Labels) || !record.givesAddress()) {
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

func (c Claim) dropLink(p Private, link Link) LinkChange {
	for _, peer := range p.Peers {
		// A peer whose network is not known now may well want this one.
		if peer.Wish.VNet == "" || strings.EqualFold(peer.Wish.VNet, link.VNet) {
			return markLink(p.Zone.ID, link, c.markFor(peer.Cluster))
		}
	}
	return LinkChange{Zone: p.Zone.ID, Old: &link}
}

func markLink(zone ZoneID, old Link, mark Mark) LinkChange {
	marked := old
	marked.Labels = old.Labels.with(mark)
	return LinkChange{Zone: zone, Old: &old, New: &marked}
}

var linkNameForm = regexp.MustCompile(`^[a-z0-9][-a-z0-9_.]{0,79}$`)

// linkName returns the name that dns-operator-azure would give, or one made from the network's id if that cannot be had.
func (p Private) linkName(vnet string) string {
	name := strings.ToLower(p.Zone.ID.Group.Name) + "-vnet-link"
	if linkNameForm.MatchString(name) && !slices.ContainsFunc(p.Links, func(l Link) bool { return strings.EqualFold(l.Name, name) }) {
		return name
	}
	sum := sha256.Sum256([]byte(strings.ToLower(vnet)))
	return fmt.Sprintf("%x-vnet-link", sum[:6])
}

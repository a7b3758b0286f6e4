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
	// Hubs are further networks to link the zone to.
	Hubs []string
}

func (c Planner) privateDiff(p Private, desired Desired) *zoneDiff {
	return &zoneDiff{Planner: c, zone: p.Zone.ID, have: p.Records, desired: desired, shared: p.Shared, peers: p.Peers}
}

// KeepPrivate plans a private zone that exists. The link comes last, so that no network sees the zone empty.
func (c Planner) KeepPrivate(p Private, desired Desired) (plan Plan) {
	whose := c.ownership(p.Zone.Labels)
	switch {
	case p.Zone.isCAPZs():
		plan.report(Conflict, "%s is CAPZ's, by its tags", p.Zone.ID.describe())
		return plan
	case whose == foreign || whose == sibling && !p.Shared:
		plan.report(Conflict, "%s %s", p.Zone.ID.describe(), p.Zone.Labels.holder())
		return plan
	}

	d := c.privateDiff(p, desired)
	d.records()
	// The zone and its link are marked first: once the records are, nothing shows that they went together.
	if whose == inherited || whose == unmarked && d.adopted || p.Zone.Labels.isVacant() {
		plan.add(c.stampZone(p.Zone))
	}
	before, after := c.links(p, desired.VNet, d.adopted)
	for _, part := range []Plan{before, d.Plan, after, c.TagZone(p.Zone)} {
		plan.join(part)
	}
	return plan
}

// LeavePrivate plans the end of the Cluster's use of a private zone. What another Cluster
// still wants is marked for that one, so that the last to leave removes it.
func (c Planner) LeavePrivate(p Private) (plan Plan) {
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
	d := c.privateDiff(p, Desired{})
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
	ofSibling := slices.IndexFunc(others, func(labels Labels) bool { return c.ownership(labels) == sibling })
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

// hubLinkSuffix ends the name of a link to a hub, by which it is known when its network is no longer named.
const hubLinkSuffix = "-hub-link"

var (
	linkNameForm = regexp.MustCompile(`^[a-z0-9][-a-z0-9_.]{0,79}$`)
	vnetForm     = regexp.MustCompile(`(?i)^/subscriptions/([^/]+)/resourceGroups/([^/]+)/providers/Microsoft\.Network/virtualNetworks/[-\w.]{1,64}$`)
)

// CheckVNet returns an error unless id can be a virtual network's.
func CheckVNet(id string) error {
	if parts := vnetForm.FindStringSubmatch(id); parts == nil || CheckSubscription(parts[1]) != nil || CheckGroupName(parts[2]) != nil {
		return fmt.Errorf("%q is not a network's id, such as /subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.Network/virtualNetworks/NAME", id)
	}
	return nil
}

func (l Link) isTo(vnet string) bool { return strings.EqualFold(l.VNet, vnet) }

// links plans a zone's links, in what goes before its records and what goes after. vnet is the zone's own
// network, or empty if that is not known. All that concerns a hub is an extra, so that no hub holds up another.
func (c Planner) links(p Private, vnet string, adopted bool) (before, after Plan) {
	var unwanted []Change
	var linked []Link
	for _, link := range p.Links {
		owned, whose := c.Owns(link.Labels), c.ownership(link.Labels)
		toHub := !link.isTo(vnet) && slices.ContainsFunc(p.Hubs, link.isTo)
		wanted := link.isTo(vnet) || toHub
		leftByLock := whose == sibling && p.Zone.Labels.isVacant()
		if wanted && (!link.Failed || !owned) {
			linked = append(linked, link)
		}
		switch {
		case toHub && link.Failed && owned, !wanted && owned && strings.HasSuffix(link.Name, hubLinkSuffix):
			after.Extras = append(after.Extras, LinkChange{Zone: p.Zone.ID, Old: &link})
		case wanted && link.Failed && owned:
			before.add(LinkChange{Zone: p.Zone.ID, Old: &link})
		case wanted && link.Failed:
			before.report(Conflict, "the link %s of %s has failed, and %s", link.Name, p.Zone.ID.describe(), link.Labels.holder())
		case !wanted && owned && vnet != "":
			unwanted = append(unwanted, c.dropLink(p, link))
		case whose == inherited || whose == unmarked && link.isTo(vnet) && adopted || leftByLock:
			before.add(relabelLink(p.Zone.ID, link, c.stamp(link.Labels)))
		case c.needsTags(link.Labels):
			after.Extras = append(after.Extras, relabelLink(p.Zone.ID, link, c.stamp(link.Labels)))
		}
	}

	lacks := func(vnet string) bool { return !slices.ContainsFunc(linked, func(l Link) bool { return l.isTo(vnet) }) }
	if vnet != "" && lacks(vnet) {
		after.add(LinkChange{Zone: p.Zone.ID, New: &Link{Name: p.linkName(vnet), VNet: vnet, Labels: c.stamp(nil)}})
	}
	after.add(unwanted...)
	for _, hub := range p.Hubs {
		if lacks(hub) && !strings.EqualFold(hub, vnet) {
			link := Link{Name: shortName(hub) + hubLinkSuffix, VNet: hub, Labels: c.stamp(nil)}
			after.Extras = append(after.Extras, LinkChange{Zone: p.Zone.ID, New: &link})
		}
	}
	return before, after
}

func (c Planner) dropLink(p Private, link Link) LinkChange {
	for _, peer := range p.Peers {
		// A peer whose network is not known now may well want this one.
		if peer.Desired.VNet == "" || link.isTo(peer.Desired.VNet) {
			return relabelLink(p.Zone.ID, link, link.Labels.with(c.markFor(peer.Cluster)))
		}
	}
	return LinkChange{Zone: p.Zone.ID, Old: &link}
}

func relabelLink(zone ZoneID, old Link, labels Labels) LinkChange {
	relabelled := old
	relabelled.Labels = labels
	return LinkChange{Zone: zone, Old: &old, New: &relabelled}
}

// linkName returns the name that dns-operator-azure would give, or one made from the network's id if that cannot be had.
func (p Private) linkName(vnet string) string {
	name := strings.ToLower(p.Zone.ID.Group.Name) + "-vnet-link"
	if linkNameForm.MatchString(name) && !slices.ContainsFunc(p.Links, func(l Link) bool { return strings.EqualFold(l.Name, name) }) {
		return name
	}
	return shortName(vnet) + "-vnet-link"
}

func shortName(vnet string) string {
	sum := sha256.Sum256([]byte(strings.ToLower(vnet)))
	return fmt.Sprintf("%x", sum[:6])
}

// Networks returns the networks that see the zone, which are those whose links have not failed.
func (p Private) Networks() (networks []string) {
	for _, link := range p.Links {
		if !link.Failed {
			networks = append(networks, link.VNet)
		}
	}
	return networks
}

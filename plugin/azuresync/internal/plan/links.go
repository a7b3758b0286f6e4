package plan

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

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
func (c Claim) links(p Private, vnet string, adopted bool) (before, after Plan) {
	var unwanted []Change
	var linked []Link
	for _, link := range p.Links {
		owned, standing := c.Owns(link.Labels), c.standing(link.Labels)
		toHub := !link.isTo(vnet) && slices.ContainsFunc(p.Hubs, link.isTo)
		wanted := link.isTo(vnet) || toHub
		leftByLock := standing == sibling && p.Zone.Labels.isVacant()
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
		case standing == inherited || standing == unmarked && link.isTo(vnet) && adopted || leftByLock:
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

func (c Claim) dropLink(p Private, link Link) LinkChange {
	for _, peer := range p.Peers {
		// A peer whose network is not known now may well want this one.
		if peer.Wish.VNet == "" || link.isTo(peer.Wish.VNet) {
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

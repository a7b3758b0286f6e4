package intent

import (
	"maps"
	"slices"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Equal reports whether both ask the same of Azure. A test fails if a field is left out.
func (p Public) Equal(q Public) bool {
	return p.Zone == q.Zone && p.Access.equal(q.Access) && p.TTL == q.TTL && p.MayBegin == q.MayBegin &&
		p.MakesGroup == q.MakesGroup && p.Location == q.Location && maps.Equal(p.Tags, q.Tags) &&
		p.HasAPI == q.HasAPI && equalTargets(p.API, q.API) && slices.Equal(p.PublicIPs, q.PublicIPs) &&
		equalWants(p.Wildcard, q.Wildcard) && maps.Equal(p.AdditionalTags, q.AdditionalTags) &&
		p.FollowsServices == q.FollowsServices && p.ServicesKnown == q.ServicesKnown &&
		slices.EqualFunc(p.ServiceWants, q.ServiceWants, equalWants) &&
		slices.Equal(p.Problems, q.Problems)
}

// Equal is like Public's.
func (p Private) Equal(q Private) bool {
	return p.Zone == q.Zone && p.Access.equal(q.Access) && equalWishes(p.Wish, q.Wish) &&
		maps.Equal(p.AdditionalTags, q.AdditionalTags) && slices.Equal(p.Problems, q.Problems)
}

func (a Access) equal(b Access) bool {
	sameRule := equalAllowed(a.Identity.Allowed, b.Identity.Allowed)
	a.Identity.Allowed, b.Identity.Allowed = nil, nil
	return sameRule && a == b
}

func equalAllowed(a, b *capi.AllowedNamespaces) bool {
	if a == nil || b == nil {
		return a == b
	}
	// An absent list can allow every namespace, and an empty one allows none.
	sameList := (a.List == nil) == (b.List == nil) && slices.Equal(a.List, b.List)
	return sameList && a.Selector.String() == b.Selector.String()
}

func equalWishes(a, b plan.Wish) bool {
	return slices.EqualFunc(a.Wants, b.Wants, equalWants) && a.TTL == b.TTL && a.Partial == b.Partial && a.VNet == b.VNet
}

func equalWants(a, b plan.Want) bool {
	return a.Name == b.Name && equalTargets(a.Target, b.Target) && a.Incomplete == b.Incomplete
}

func equalTargets(a, b plan.Target) bool { return slices.Equal(a.Addrs, b.Addrs) && a.Alias == b.Alias }

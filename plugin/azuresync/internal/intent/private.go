package intent

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Role tells a Cluster's two private zones apart.
type Role int

const (
	// APIZone is in the management cluster's group, and leads it to a workload cluster's API.
	APIZone Role = iota
	// IngressZone is in a workload cluster's group, and leads it to the management cluster's ingress.
	// Clusters in one group share it.
	IngressZone
)

// Private is a private zone that a Cluster wants, or may once have wanted.
type Private struct {
	Zone              plan.ZoneID
	Access            Access
	Desired           plan.Desired
	Problems, Notices []plan.Problem
	// AdditionalTags are like Public's: those of the Cluster's own AzureCluster, wherever the zone is.
	AdditionalTags plan.Labels
}

// MayHavePrivate reports whether a Cluster is of the kind that can have the zone, and whether it is known where.
func (s Settings) MayHavePrivate(c *capi.Cluster, role Role) bool {
	return c.IsCAPZ() && (c.Infra != nil || role == APIZone) && c.InfraRef != s.managementRef()
}

func (s Settings) linkAnnotation(c *capi.Cluster, role Role) string {
	if c.Infra == nil || !s.MayHavePrivate(c, role) {
		return ""
	}
	return c.Infra.Annotations[role.annotation()]
}

func (r Role) annotation() string {
	if r == APIZone {
		return apiLinkAnnotation
	}
	return ingressLinkAnnotation
}

// WantsPrivate reports whether a Cluster's annotations ask for the zone.
func (s Settings) WantsPrivate(c *capi.Cluster, role Role) bool {
	return s.linkAnnotation(c, role) != ""
}

// Private returns a zone of a Cluster that MayHavePrivate, with errors like Public's.
func (s Settings) Private(fleet *capi.Snapshot, c *capi.Cluster, role Role) (p Private, err error) {
	// name names the zone, and host is the AzureCluster whose group, identity and network it uses.
	name, host, namespace := c.InfraRef.Name, s.Management, ""
	var spec capi.AzureSpec
	if role == IngressZone {
		name, host, spec, namespace = s.Management.Name, c.Infra.Key, c.Infra.Azure, c.Namespace
	} else if spec, err = s.management(fleet); err != nil {
		return Private{}, err
	}
	p.Zone = plan.ZoneID{Group: s.groupOf(spec), Private: true}
	if p.Zone.Name, err = s.zoneName(name); err != nil {
		return Private{}, err
	}
	if p.Access, err = s.capzAccess(fleet, host, spec, namespace); err != nil {
		return Private{}, err
	}
	if s.WantsPrivate(c, role) {
		p.AdditionalTags = c.Infra.Azure.AdditionalTags
		p.Desired, p.Problems = s.desiredPrivate(fleet, c, role, p.Zone.Name)
		if role == APIZone {
			p.Notices = s.checkEndpoint(c, p.Zone.Name)
		}
		if p.Desired.VNet = spec.VNet; spec.VNet == "" {
			p.Problems = append(p.Problems, plan.InvalidSpec.With("AzureCluster %s has no spec.networkSpec.vnet.id to link %s to", host, p.Zone.Name))
		}
	}
	return p, nil
}

// checkEndpoint warns of an APIZone that the Cluster's clients never ask. The zone is named
// after the AzureCluster, to whose name a ClusterClass adds a suffix.
func (s Settings) checkEndpoint(c *capi.Cluster, zone string) []plan.Problem {
	host := plan.Fold(bareHost(c.Host))
	if host == "" || plan.AtOrBelow(host, zone) || c.InfraRef.Name == c.Name && !plan.AtOrBelow(host, s.Base) {
		return nil
	}
	return []plan.Problem{plan.EndpointMismatch.With("the private API zone %s is named after the AzureCluster, and does not hold the Cluster's endpoint %.300q, "+
		"so clients of that will not use the private link", zone, host)}
}

func (s Settings) desiredPrivate(fleet *capi.Snapshot, c *capi.Cluster, role Role, zone string) (plan.Desired, []plan.Problem) {
	var problems []plan.Problem
	target, err := parseAddrs(strings.Split(s.linkAnnotation(c, role), ","))
	if err != nil {
		problems = append(problems, plan.InvalidAnnotation.With("%s: %v", role.annotation(), err))
	}

	desired := plan.Desired{TTL: s.TTL, Wants: []plan.Want{{Name: plan.APIServer, Target: target}, {Name: plan.API, Target: target}}}
	named := c
	if role == IngressZone {
		desired.Wants, named = []plan.Want{{Name: plan.Ingress, Target: target}}, fleet.ClusterOf(s.managementRef())
		if addrs, found := c.Infra.Azure.PrivateEndpoints[s.Management.Name+"-api-privatelink-privateendpoint"]; found {
			if target, err = parseAddrs(addrs); err != nil {
				problems = append(problems, plan.InvalidSpec.With("the private endpoint to the management cluster's API: %v", err))
			}
			desired.Wants = append(desired.Wants, plan.Want{Name: plan.APIServer, Target: target})
		}
	}
	star, invalid := wildcard(named, zone)
	desired.Wants = append(desired.Wants, star)
	return desired, append(problems, invalid...)
}

// Sharers returns the other Clusters that may use an IngressZone, in order of their names.
func (s Settings) Sharers(fleet *capi.Snapshot, self capi.Key, zone plan.ZoneID) (sharers []*capi.Cluster) {
	for _, c := range fleet.Clusters {
		if c.Key != self && s.MayHavePrivate(c, IngressZone) && zone.Is(plan.ZoneID{Group: s.groupOf(c.Infra.Azure), Name: zone.Name, Private: true}) {
			sharers = append(sharers, c)
		}
	}
	slices.SortFunc(sharers, func(a, b *capi.Cluster) int { return cmp.Compare(a.Key.String(), b.Key.String()) })
	return sharers
}

// Peers returns the Sharers that want the zone. One without the finalizer would
// not clean up what it was handed, and will make its own when it has one.
func (s Settings) Peers(fleet *capi.Snapshot, self capi.Key, zone plan.ZoneID) (peers []plan.Peer) {
	for _, c := range s.Sharers(fleet, self, zone) {
		if s.WantsPrivate(c, IngressZone) && c.EitherHas(capi.Finalizer) && (!c.IsDeleting() || c.IsPaused()) {
			desired, _ := s.desiredPrivate(fleet, c, IngressZone, zone.Name)
			desired.VNet = c.Infra.Azure.VNet
			peers = append(peers, plan.Peer{Cluster: c.Key, Desired: desired})
		}
	}
	return peers
}

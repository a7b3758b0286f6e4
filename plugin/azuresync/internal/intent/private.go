package intent

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Role tells a Cluster's two private zones apart. Its value is the annotation that asks for the zone.
type Role string

const (
	// APIZone is in the management cluster's group, and leads it to a workload cluster's API.
	APIZone Role = "azure-private-endpoint-operator.giantswarm.io/private-link-apiserver-ip"
	// IngressZone is in a workload cluster's group, and leads it to the management cluster's ingress. Clusters in one group share it.
	IngressZone Role = "azure-private-endpoint-operator.giantswarm.io/private-link-mc-ingress-ip"
)

// MayHavePrivate reports whether a Cluster is of the kind that can have the zone, and whether it is known where.
func (s Settings) MayHavePrivate(c *capi.Cluster, role Role) bool {
	return c.IsCAPZ() && (c.Infra != nil || role == APIZone) && c.InfraRef != s.ManagementRef()
}

func (s Settings) linkAnnotation(c *capi.Cluster, role Role) string {
	if c.Infra == nil || !s.MayHavePrivate(c, role) {
		return ""
	}
	return c.Infra.Annotations[string(role)]
}

// WantsPrivate reports whether a Cluster's annotations ask for the zone.
func (s Settings) WantsPrivate(c *capi.Cluster, role Role) bool {
	return s.linkAnnotation(c, role) != ""
}

// Private returns a zone of a Cluster that MayHavePrivate, with errors like Public's.
func (s Settings) Private(fleet *capi.Snapshot, c *capi.Cluster, role Role) (z Zone, err error) {
	// name names the zone, and host is the AzureCluster whose group, identity and network it uses.
	name, host, namespace := c.InfraRef.Name, s.Management, ""
	var spec capi.AzureSpec
	if role == IngressZone {
		name, host, spec, namespace = s.Management.Name, c.Infra.Key, c.Infra.Azure, c.Namespace
	} else if spec, err = s.management(fleet); err != nil {
		return Zone{}, err
	}
	z.ID = plan.ZoneID{Group: s.groupOf(spec), Private: true}
	if z.ID.Name, err = s.zoneName(name); err != nil {
		return Zone{}, err
	}
	if z.Access, err = s.capzAccess(fleet, host, spec, namespace); err != nil {
		return Zone{}, err
	}
	if s.WantsPrivate(c, role) {
		z.AdditionalTags = c.Infra.Azure.AdditionalTags
		s.addPrivateRecords(&z, fleet, c, role)
		if z.VNet = spec.VNet; spec.VNet == "" {
			z.Problems = append(z.Problems, plan.InvalidSpec.With("AzureCluster %s has no spec.networkSpec.vnet.id to link %s to", host, z.ID.Name))
		}
	}
	return z, nil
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

func (s Settings) addPrivateRecords(z *Zone, fleet *capi.Snapshot, c *capi.Cluster, role Role) {
	target, err := parseAddrs(strings.Split(s.linkAnnotation(c, role), ","))
	if z.TTL = s.TTL; err != nil {
		z.Problems = append(z.Problems, plan.InvalidAnnotation.With("%s: %v", role, err))
	}
	if role == APIZone {
		z.Wants, z.Notices = []plan.Want{{Name: plan.APIServer, Target: target}, {Name: plan.API, Target: target}}, s.checkEndpoint(c, z.ID.Name)
		z.addWildcard(c)
		return
	}
	z.Wants = []plan.Want{{Name: plan.Ingress, Target: target}}
	if addrs, found := c.Infra.Azure.PrivateEndpoints[s.Management.Name+"-api-privatelink-privateendpoint"]; found {
		if target, err = parseAddrs(addrs); err != nil {
			z.Problems = append(z.Problems, plan.InvalidSpec.With("the private endpoint to the management cluster's API: %v", err))
		}
		z.Wants = append(z.Wants, plan.Want{Name: plan.APIServer, Target: target})
	}
	z.addWildcard(fleet.ClusterOf(s.ManagementRef()))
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

// Peers returns the Sharers that want the zone, and so can be handed its records. A Cluster without
// the finalizer is left out: it would not clean them up, and it will create its own once it has the finalizer.
func (s Settings) Peers(fleet *capi.Snapshot, self capi.Key, zone plan.ZoneID) (peers []plan.Peer) {
	for _, c := range s.Sharers(fleet, self, zone) {
		if s.WantsPrivate(c, IngressZone) && c.EitherHas(capi.Finalizer) && c.IsLiving() {
			theirs := Zone{ID: zone, Desired: plan.Desired{VNet: c.Infra.Azure.VNet}}
			s.addPrivateRecords(&theirs, fleet, c, IngressZone)
			peers = append(peers, plan.Peer{Cluster: plan.ClusterKey(c.Key), Desired: theirs.Desired})
		}
	}
	return peers
}

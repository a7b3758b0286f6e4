package intent

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
)

// Zone is a zone that a Cluster should have, or may once have had.
type Zone struct {
	ID     plan.ZoneID
	Access Access
	// Desired lacks a public zone's api and apiserver, which WithAPI adds. It ends with the wildcard.
	plan.Desired
	// AdditionalTags are those of the Cluster's own AzureCluster, wherever the zone is. They have not been checked against Azure's limits.
	AdditionalTags plan.Labels
	// Problems each cost a part of the zone.
	Problems, Notices []plan.Problem

	// The other fields are for a public zone. MayBegin says that the Cluster is ready for its first write, or has had it.
	MayBegin bool

	// MakesGroup is false where the resource group is CAPZ's. SharesGroup says that the stanza of another base domain keeps its tags.
	MakesGroup, SharesGroup bool
	Location                string
	GroupTags               plan.Labels

	// HasAPI says that the zone has api and apiserver. They lead to API, and to the addresses of PublicIPs.
	HasAPI    bool
	API       plan.Target
	PublicIPs []string

	// HasServices says that the workload cluster's Services can ask for records, and ServicesKnown that WithServices has added those.
	HasServices, ServicesKnown bool
}

// WithAPI returns a public zone's records, with api first. api is z.API, completed with its public IPs.
func (z Zone) WithAPI(api plan.Target) plan.Desired {
	if z.Partial = z.HasServices && !z.ServicesKnown; z.HasAPI {
		z.Wants = append([]plan.Want{{Name: plan.API, Target: api}, {Name: plan.APIServer, Target: api}}, z.Wants...)
	}
	return z.Desired
}

func (s Settings) zoneName(name string) (string, error) {
	zone := name + "." + s.Base
	if err := plan.CheckName(plan.APIServer + "." + zone); err != nil {
		return "", plan.InvalidSpec.With("no zone can be named after %s: %v", name, err)
	}
	return zone, nil
}

// Public returns a Cluster's public zone. For clean-up, one that is not CAPZ's may lack its infrastructure object.
// The error is a Problem, or wraps capi.ErrNotSynced.
func (s Settings) Public(fleet *capi.Snapshot, c *capi.Cluster) (z Zone, err error) {
	z = Zone{MakesGroup: !c.IsCAPZ(), HasAPI: !c.IsAKS(), HasServices: !c.IsCAPZ() && !c.IsAKS()}
	if z.ID.Name, err = s.zoneName(c.Name); err != nil {
		return Zone{}, err
	}
	z.ID.Group.Name = c.Name
	switch {
	case c.IsCAPZ() && c.Infra == nil:
		err = missing(plan.InfrastructureMissing, c.InfraErr)
	case c.IsCAPZ():
		z.ID.Group.Name, z.AdditionalTags = c.Infra.Azure.Group, c.Infra.Azure.AdditionalTags
		z.Access, err = s.capzAccess(fleet, c.Infra.Key, c.Infra.Azure, c.Namespace)
	case c.IsAKS():
		z.Access, err = s.aksAccess(fleet, c)
	default:
		z.Access, err = s.DefaultAccess(fleet)
	}
	if err != nil {
		return Zone{}, err
	}
	z.ID.Group.Subscription = z.Access.Subscription
	isProvisioned := c.Phase == "Provisioned" && c.Infra != nil && (!c.Infra.Azure.HasLoadBalancer || c.Infra.Azure.LoadBalancersReady)
	z.MayBegin = isProvisioned || c.EitherHas(capi.Finalizer)

	z.TTL = s.TTL
	z.addWildcard(c)
	if z.HasAPI {
		if z.API, z.PublicIPs, err = endpoint(c); err != nil {
			z.Problems = append(z.Problems, plan.AddressUnknown.With("the API's address is not known: %v", err))
		}
	}
	if z.MakesGroup && c.Infra != nil {
		z.readTags(c.Infra.Annotations)
		management, _ := s.management(fleet) // it is missed only if there is a group to create
		z.Location = cmp.Or(s.Location, management.Location)
	}
	return z, nil
}

func (z *Zone) readTags(annotations map[string]string) {
	z.GroupTags = plan.Labels{}
	seen := map[string]bool{}
	for _, annotation := range slices.Sorted(maps.Keys(annotations)) {
		key, isTag := strings.CutPrefix(annotation, tagAnnotationPrefix)
		if !isTag {
			continue
		}
		err := plan.CheckTag(key, annotations[annotation])
		if seen[strings.ToLower(key)] {
			err = errors.New("another differs from it only in case, which Azure ignores")
		}
		if err != nil {
			z.Problems = append(z.Problems, plan.InvalidAnnotation.With("%s: %v", annotation, err))
			continue
		}
		z.GroupTags[key], seen[strings.ToLower(key)] = annotations[annotation], true
	}
}

// WithServices adds the records that the workload cluster's Services ask for.
func (s Settings) WithServices(z Zone, services workload.Services) Zone {
	// Half a list could give "ingress" to the wrong Service.
	if !z.HasServices || !services.Synced {
		return z
	}
	var otherZones []string
	for _, base := range s.OtherBases {
		otherZones = append(otherZones, strings.TrimSuffix(z.ID.Name, s.Base)+base)
	}
	wants, problems := serviceWants(services, z.ID.Name, otherZones)
	z.ServicesKnown, z.Wants, z.Problems = true, append(wants, z.Wants...), slices.Concat(z.Problems, problems)
	return z
}

// serviceWants takes the first ingress Service that has a hostname, every gateway, and
// for the name "ingress", unless any of them asks for it, the first ingress Service that has none.
func serviceWants(services workload.Services, zone string, otherZones []string) (wants []plan.Want, problems []plan.Problem) {
	annotated := func(s workload.Service) bool { return len(s.Names) > 0 }
	asksForIngress := func(s workload.Service) bool {
		return slices.ContainsFunc(s.Names, func(name string) bool { return plan.Fold(name) == plan.Ingress+"."+zone })
	}
	chosen := slices.Clone(services.Gateways)
	if first := slices.IndexFunc(services.Ingress, annotated); first >= 0 {
		chosen = append(chosen, services.Ingress[first])
	}

	addresses, incomplete := map[string][]string{}, map[string]bool{}
	for _, service := range chosen {
		for _, hostname := range service.Names {
			if slices.ContainsFunc(otherZones, func(other string) bool { return plan.AtOrBelow(plan.Fold(hostname), other) }) {
				continue
			}
			name, err := serviceName(hostname, zone)
			if err != nil {
				problems = append(problems, plan.InvalidAnnotation.With("the hostname of Service %s in the workload cluster: %v", service.Key, err))
				continue
			}
			addresses[name] = append(addresses[name], service.Addresses...)
			incomplete[name] = incomplete[name] || len(service.Addresses) == 0
		}
	}
	bare := slices.IndexFunc(services.Ingress, func(s workload.Service) bool { return !annotated(s) })
	if bare >= 0 && !slices.ContainsFunc(slices.Concat(services.Ingress, services.Gateways), asksForIngress) {
		addresses[plan.Ingress] = services.Ingress[bare].Addresses
	}

	for _, name := range slices.Sorted(maps.Keys(addresses)) {
		target, err := parseTarget(addresses[name])
		if err != nil {
			problems = append(problems, plan.AddressUnknown.With("the load balancer of %s.%s: %v", name, zone, err))
		}
		wants = append(wants, plan.Want{Name: name, Target: target, Incomplete: incomplete[name] || err != nil})
	}
	return wants, problems
}

// serviceName returns a hostname as its record's name.
func serviceName(hostname, zone string) (string, error) {
	folded := plan.Fold(hostname)
	name, inside := plan.Relative(folded, zone)
	switch {
	case !isOwnerName(folded):
		return "", fmt.Errorf("%.80q is not a DNS name", hostname)
	case !inside:
		return "", fmt.Errorf("%s is outside the zone %s", folded, zone)
	case slices.Contains([]string{plan.Apex, plan.Wildcard, plan.API, plan.APIServer}, name):
		return "", fmt.Errorf("%s is reserved", folded)
	}
	return name, nil
}

// isOwnerName reports whether a record can have a folded name. A star, which only the first label may be, counts like any letter.
func isOwnerName(name string) bool {
	if below, starred := strings.CutPrefix(name, "*."); starred {
		name = "x." + below
	}
	return plan.CheckName(name) == nil
}

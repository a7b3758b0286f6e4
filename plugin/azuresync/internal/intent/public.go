package intent

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Public is a Cluster's public zone.
type Public struct {
	Zone   plan.ZoneID
	Access Access
	TTL    int64
	// AdditionalTags are the AzureCluster's. They have not been checked against Azure's limits.
	AdditionalTags plan.Labels
	// MayBegin says that the Cluster is ready for its first write, or has had it.
	MayBegin bool

	// MakesGroup is false where the resource group is CAPZ's.
	MakesGroup bool
	Location   string
	Tags       plan.Labels
	// SharesGroup says that the stanza of another base domain keeps the group's tags.
	SharesGroup bool

	// HasAPI says that the zone has api and apiserver. They lead to API, and to the addresses of PublicIPs.
	HasAPI    bool
	API       plan.Target
	PublicIPs []string

	Wildcard plan.Want

	// HasServices says that the workload cluster's Services can ask for records.
	// ServiceWants are those, once WithServices has set ServicesKnown.
	HasServices, ServicesKnown bool
	ServiceWants               []plan.Want

	// Problems each cost a part of the zone.
	Problems []plan.Problem
}

func isProvisioned(c *capi.Cluster) bool {
	return c.Phase == "Provisioned" && c.Infra != nil && (!c.Infra.Azure.HasLoadBalancer || c.Infra.Azure.LoadBalancersReady)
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
func (s Settings) Public(fleet *capi.Snapshot, c *capi.Cluster) (p Public, err error) {
	p = Public{TTL: s.TTL, MakesGroup: !c.IsCAPZ(), HasAPI: !c.IsAKS(), HasServices: !c.IsCAPZ() && !c.IsAKS()}
	if p.Zone.Name, err = s.zoneName(c.Name); err != nil {
		return Public{}, err
	}
	p.Zone.Group.Name = c.Name
	switch {
	case c.IsCAPZ() && c.Infra == nil:
		err = missing(plan.InfrastructureMissing, c.InfraErr)
	case c.IsCAPZ():
		p.Zone.Group.Name, p.AdditionalTags = c.Infra.Azure.Group, c.Infra.Azure.AdditionalTags
		p.Access, err = s.capzAccess(fleet, c.Infra.Key, c.Infra.Azure, c.Namespace)
	case c.IsAKS():
		p.Access, err = s.aksAccess(fleet, c)
	default:
		p.Access, err = s.DefaultAccess(fleet)
	}
	if err != nil {
		return Public{}, err
	}
	p.Zone.Group.Subscription = p.Access.Subscription
	p.MayBegin = isProvisioned(c) || c.EitherHas(capi.Finalizer)

	p.Wildcard, p.Problems = wildcard(c, p.Zone.Name)
	if p.HasAPI {
		if p.API, p.PublicIPs, err = endpoint(c); err != nil {
			p.Problems = append(p.Problems, plan.AddressUnknown.With("the API's address is not known: %v", err))
		}
	}
	if p.MakesGroup && c.Infra != nil {
		p.readTags(c.Infra.Annotations)
		if p.Location = s.Location; p.Location == "" {
			// It is missed only if there is a group to create.
			management, _ := s.management(fleet)
			p.Location = management.Location
		}
	}
	return p, nil
}

func (p *Public) readTags(annotations map[string]string) {
	p.Tags = plan.Labels{}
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
			p.Problems = append(p.Problems, plan.InvalidAnnotation.With("%s: %v", annotation, err))
			continue
		}
		p.Tags[key], seen[strings.ToLower(key)] = annotations[annotation], true
	}
}

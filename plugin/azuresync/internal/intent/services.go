package intent

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/workload"
)

// WithServices adds the records that the workload cluster's Services ask for.
func (p Public) WithServices(services workload.Services) Public {
	// Half a list could give "ingress" to the wrong Service.
	if !p.FollowsServices || !services.Synced {
		return p
	}
	wants, problems := serviceWants(services, p.Zone.Name)
	p.ServicesKnown, p.ServiceWants = true, wants
	p.Problems = slices.Concat(p.Problems, problems)
	return p
}

// Wish returns the zone's records, with api first. api is p.API, completed with its public IPs.
func (p Public) Wish(api plan.Target) plan.Wish {
	wish := plan.Wish{TTL: p.TTL, Partial: p.FollowsServices && !p.ServicesKnown}
	if p.HasAPI {
		wish.Wants = []plan.Want{{Name: plan.API, Target: api}, {Name: plan.APIServer, Target: api}}
	}
	wish.Wants = slices.Concat(wish.Wants, p.ServiceWants, []plan.Want{p.Wildcard})
	return wish
}

// serviceWants takes the first ingress Service that has a hostname, every gateway, and
// for the name "ingress", unless any of them claims it, the first ingress Service that has none.
func serviceWants(services workload.Services, zone string) (wants []plan.Want, problems []plan.Problem) {
	annotated := func(s workload.Service) bool { return len(s.Names) > 0 }
	claimsIngress := func(s workload.Service) bool {
		return slices.ContainsFunc(s.Names, func(name string) bool { return plan.Fold(name) == plan.Ingress+"."+zone })
	}
	chosen := slices.Clone(services.Gateways)
	if first := slices.IndexFunc(services.Ingress, annotated); first >= 0 {
		chosen = append(chosen, services.Ingress[first])
	}

	addresses, incomplete := map[string][]string{}, map[string]bool{}
	for _, service := range chosen {
		for _, hostname := range service.Names {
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
	if bare >= 0 && !slices.ContainsFunc(slices.Concat(services.Ingress, services.Gateways), claimsIngress) {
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
	// A star, which only the first label may be, counts like any letter.
	checked := folded
	if below, starred := strings.CutPrefix(folded, "*."); starred {
		checked = "x." + below
	}
	name, inside := plan.Relative(folded, zone)
	switch {
	case plan.CheckName(checked) != nil:
		return "", fmt.Errorf("%.80q is not a DNS name", hostname)
	case !inside:
		return "", fmt.Errorf("%s is outside the zone %s", folded, zone)
	case slices.Contains([]string{plan.Apex, plan.Wildcard, plan.API, plan.APIServer}, name):
		return "", fmt.Errorf("%s is reserved", folded)
	}
	return name, nil
}

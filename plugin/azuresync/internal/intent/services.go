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
func (s Settings) WithServices(p Public, services workload.Services) Public {
	// Half a list could give "ingress" to the wrong Service.
	if !p.HasServices || !services.Synced {
		return p
	}
	var otherZones []string
	for _, base := range s.OtherBases {
		otherZones = append(otherZones, strings.TrimSuffix(p.Zone.Name, s.Base)+base)
	}
	wants, problems := serviceWants(services, p.Zone.Name, otherZones)
	p.ServicesKnown, p.ServiceWants = true, wants
	p.Problems = slices.Concat(p.Problems, problems)
	return p
}

// Desired returns the zone's records, with api first. api is p.API, completed with its public IPs.
func (p Public) Desired(api plan.Target) plan.Desired {
	desired := plan.Desired{TTL: p.TTL, Partial: p.HasServices && !p.ServicesKnown}
	if p.HasAPI {
		desired.Wants = []plan.Want{{Name: plan.API, Target: api}, {Name: plan.APIServer, Target: api}}
	}
	desired.Wants = slices.Concat(desired.Wants, p.ServiceWants, []plan.Want{p.Wildcard})
	return desired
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

package intent

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

func parseAddr(text string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(strings.Trim(text, "[] "))
	return addr.Unmap(), err == nil && addr.Zone() == "" && !addr.IsUnspecified()
}

// parseAddrs takes all or nothing, so that a typo removes no address.
func parseAddrs(texts []string) (plan.Target, error) {
	var target plan.Target
	for _, text := range texts {
		addr, ok := parseAddr(text)
		if !ok {
			return plan.Target{}, fmt.Errorf("%.80q is not an IP address", text)
		}
		target.Addrs = append(target.Addrs, addr)
	}
	return target, nil
}

// parseTarget takes addresses and host names. A CNAME stands alone, so a host name counts only if there is no address.
func parseTarget(texts []string) (target plan.Target, err error) {
	for _, text := range slices.Sorted(slices.Values(texts)) {
		name := plan.Fold(text)
		lastLabel := name[strings.LastIndex(name, ".")+1:]
		if addr, ok := parseAddr(text); ok {
			target.Addrs = append(target.Addrs, addr)
		} else if plan.CheckName(name) == nil && strings.Trim(lastLabel, "0123456789") != "" {
			target.Alias = cmp.Or(target.Alias, name)
		} else {
			err = fmt.Errorf("%.80q is neither an IP address nor a host name", text)
		}
	}
	if len(target.Addrs) > 0 {
		target.Alias = ""
	}
	return target, err
}

// bareHost returns the host of an endpoint that is written as a URL, which some providers do.
func bareHost(host string) string {
	if u, err := url.Parse(strings.TrimSpace(host)); err == nil && u.Scheme == "https" && u.Hostname() != "" {
		return u.Hostname()
	}
	return host
}

// endpoint returns where a Cluster's API is, or else the names of the public IPs that say so.
func endpoint(c *capi.Cluster) (target plan.Target, publicIPs []string, err error) {
	if !c.IsCAPZ() || !c.Infra.Azure.HasLoadBalancer {
		if c.Host == "" {
			return target, nil, errors.New("spec.controlPlaneEndpoint.host is empty")
		}
		target, err = parseTarget([]string{bareHost(c.Host)})
		return target, nil, err
	}

	spec := c.Infra.Azure
	if spec.Internal {
		target, err = parseAddrs(spec.PrivateIPs)
	} else {
		for _, name := range spec.PublicIPs {
			if addr, ok := parseAddr(name); ok {
				target.Addrs = append(target.Addrs, addr)
			} else if plan.CheckGroupName(name) == nil { // the rules for both names are alike
				publicIPs = append(publicIPs, name)
			} else {
				return plan.Target{}, nil, fmt.Errorf("%.80q is not the name of a public IP", name)
			}
		}
	}
	if err == nil && !target.Known() && len(publicIPs) == 0 {
		err = errors.New("spec.networkSpec.apiServerLB.frontendIPs has no address")
	}
	return target, publicIPs, err
}

// addWildcard adds the star, by the annotation on c, which may be nil.
func (z *Zone) addWildcard(c *capi.Cluster) {
	c = cmp.Or(c, new(capi.Cluster))
	relative := cmp.Or(c.Annotations[wildcardAnnotation], plan.Ingress)
	star := plan.Want{Name: plan.Wildcard}
	if target := strings.ToLower(relative) + "." + z.ID.Name; plan.CheckName(target) == nil {
		star.Alias = target
	} else {
		z.Problems = append(z.Problems, plan.InvalidAnnotation.With("%s on Cluster %s: %.80q is not a name relative to %s", wildcardAnnotation, c.Key, relative, z.ID.Name))
	}
	z.Wants = append(z.Wants, star)
}

// Saved reads a record that was stored on a Cluster, where a tenant can edit it. Its target is unknown unless all is valid.
func Saved(name string, values []string) plan.Want {
	if target, err := parseTarget(values); err == nil && isOwnerName(name) {
		return plan.Want{Name: name, Target: target}
	}
	return plan.Want{Name: name}
}

// PublicAPI returns where api and apiserver should lead in the public zone, if that is known.
// addresses are those of the Cluster's public IPs, with commas. c must have its infrastructure object if it is CAPZ's.
func PublicAPI(c *capi.Cluster, addresses string) plan.Target {
	target, publicIPs, _ := endpoint(c)
	if len(publicIPs) > 0 {
		target, _ = parseAddrs(strings.Split(addresses, ","))
	}
	return target
}

// PrivateAPI returns where api and apiserver should lead in the APIZone, if that is known.
func (s Settings) PrivateAPI(c *capi.Cluster) plan.Target {
	target, _ := parseAddrs(strings.Split(s.linkAnnotation(c, APIZone), ","))
	return target
}

// Served returns where api and apiserver lead as the management cluster should see them, if the objects say.
func (s Settings) Served(c *capi.Cluster) plan.Target {
	if c.IsAKS() || c.IsCAPZ() && c.Infra == nil {
		return plan.Target{}
	}
	if s.WantsPrivate(c, APIZone) {
		return s.PrivateAPI(c)
	}
	target := PublicAPI(c, c.InfraOrEmpty().Annotations[capi.AddressesAnnotation])
	if plan.AtOrBelow(target.Alias, s.Base) {
		// Only Azure's records can tell whether it loops.
		return plan.Target{}
	}
	return target
}

// Namesakes returns the other Clusters of a Cluster's name.
func Namesakes(fleet *capi.Snapshot, c *capi.Cluster) (namesakes []plan.Namesake) {
	// Public IPs of one name are the same only in one resource group.
	api := func(c *capi.Cluster) string {
		if c.IsCAPZ() && c.Infra == nil {
			return ""
		}
		target, publicIPs, _ := endpoint(c)
		if len(publicIPs) > 0 {
			return strings.ToLower(fmt.Sprint(c.Infra.Azure.Subscription, c.Infra.Azure.Group, publicIPs))
		}
		return fmt.Sprint(target)
	}
	subscription := func(c *capi.Cluster) string { return strings.ToLower(c.InfraOrEmpty().Azure.Subscription) }
	for key, other := range fleet.Clusters {
		if key.Name == c.Name && key != c.Key {
			theirs := subscription(other)
			apart := theirs != "" && subscription(c) != "" && theirs != subscription(c)
			namesakes = append(namesakes, plan.Namesake{Cluster: plan.ClusterKey(key), Rival: other.IsLiving() && !apart, SameAPI: api(other) == api(c)})
		}
	}
	return namesakes
}

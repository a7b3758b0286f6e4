package slim

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	core "k8s.io/api/core/v1"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

func (c *converter) service(service *core.Service) index.Object {
	spec := &service.Spec
	s := &index.Service{Key: Key(service), Ports: portless}
	if !c.hasUsableKey(s.Key) {
		return nil
	}

	if spec.Type == "" && spec.ExternalName != "" {
		c.unusable("spec.externalName", spec.ExternalName, "has no effect without type ExternalName")
	}
	switch spec.Type {
	case core.ServiceTypeExternalName:
		s.ExternalName, s.Alias = true, c.alias(spec.ExternalName)
	case "", core.ServiceTypeClusterIP, core.ServiceTypeNodePort, core.ServiceTypeLoadBalancer:
		s.Headless = spec.ClusterIP == core.ClusterIPNone || len(spec.ClusterIPs) > 0 && spec.ClusterIPs[0] == core.ClusterIPNone
		if !s.Headless {
			s.ClusterIPs = c.addrs("spec.clusterIPs", spec.ClusterIPs, spec.ClusterIP)
		}
		if spec.ClusterIP != "" && len(spec.ClusterIPs) > 0 && spec.ClusterIP != spec.ClusterIPs[0] {
			c.invalid("spec.clusterIP", spec.ClusterIP, "must equal the first of spec.clusterIPs")
		}
	default:
		c.invalid("spec.type", string(spec.Type), "must be ClusterIP, NodePort, LoadBalancer or ExternalName")
		return nil
	}

	if len(spec.Ports) > 0 {
		s.Ports = make([]index.Port, len(spec.Ports))
		for i, port := range spec.Ports {
			if port.Port == 0 {
				c.invalid(fmt.Sprintf("spec.ports.%d.port", i), "", "must be set")
			}
			s.Ports[i] = c.port("spec.ports", i, port.Name, port.Protocol, &port.Port)
		}
	}
	s.External = c.external(service)
	return s
}

func (c *converter) hasUsableKey(key index.Key) bool {
	if !isLabel(key.Name) {
		// Only a ServiceImport, being a custom resource, may have a longer or dotted name.
		c.flaws = append(c.flaws, Flaw{Field: "metadata.name", Value: key.Name, Reason: notALabel, Tolerable: isName(key.Name)})
	}
	return isLabel(key.Name)
}

// alias returns the fully qualified CNAME target, or "" if there can be none.
func (c *converter) alias(target string) string {
	const field = "spec.externalName"
	name := strings.ToLower(strings.TrimSuffix(target, "."))
	_, notAddr := netip.ParseAddr(target)
	switch {
	case target == "":
		c.invalid(field, target, "must be set for type ExternalName")
	case notAddr == nil:
		c.unusable(field, target, "is an address, which a CNAME cannot point to")
	case !isName(name):
		c.unusable(field, target, "is not a valid DNS name")
	default:
		return name + "."
	}
	return ""
}

func (c *converter) external(service *core.Service) []string {
	var hosts []string
	for _, addr := range c.addrs("spec.externalIPs", service.Spec.ExternalIPs, "") {
		hosts = append(hosts, addr.String())
	}
	for i, ingress := range service.Status.LoadBalancer.Ingress {
		host := cmp.Or(ingress.IP, ingress.Hostname)
		switch addr, isAddr := parseAddr(host); {
		case isAddr:
			hosts = append(hosts, addr.String())
		case isName(host):
			hosts = append(hosts, host)
		case host != "":
			c.unusable(fmt.Sprintf("status.loadBalancer.ingress.%d", i), host, "is neither an IP address nor a DNS name")
		}
	}
	return hosts
}

func (c *converter) serviceImport(imported *mcs.ServiceImport) index.Object {
	s := &index.Service{Key: Key(imported), Headless: imported.Spec.Type == mcs.Headless}
	if !c.hasUsableKey(s.Key) {
		return nil
	}
	if !s.Headless {
		s.ClusterIPs = c.addrs("spec.ips", imported.Spec.IPs, "")
	}
	// Unlike a Service, an import with an address and no port has no records in stock.
	for i, port := range imported.Spec.Ports {
		s.Ports = append(s.Ports, c.port("spec.ports", i, strings.ToLower(port.Name), port.Protocol, &port.Port))
	}
	return s
}

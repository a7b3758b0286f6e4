package slim

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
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

func (c *converter) slice(slice *discovery.EndpointSlice, imported bool) index.Object {
	header := index.Slice{Key: Key(slice), Service: slice.Labels[discovery.LabelServiceName], Ports: portless}
	if imported {
		header.Service = slice.Labels[mcs.LabelServiceName]
		header.Cluster = strings.ToLower(slice.Labels[mcs.LabelSourceCluster])
	}
	if header.Service == "" || slice.AddressType == discovery.AddressTypeFQDN {
		return nil
	}
	if header.Cluster != "" && !isName(header.Cluster) {
		c.unusable("metadata.labels", header.Cluster, "is a source cluster that cannot be part of a DNS name")
		header.Cluster = ""
	}

	if len(slice.Ports) > 0 {
		header.Ports = make([]index.Port, len(slice.Ports))
		for i, port := range slice.Ports {
			header.Ports[i] = c.port("ports", i, ptr.Deref(port.Name, ""), ptr.Deref(port.Protocol, ""), port.Port)
		}
	}

	endpoints := make([]index.Endpoint, 0, len(slice.Endpoints))
	for i := range slice.Endpoints {
		endpoints = c.appendEndpoint(endpoints, i, &slice.Endpoints[i])
	}
	return index.NewSlice(header, endpoints)
}

func (c *converter) appendEndpoint(dst []index.Endpoint, i int, from *discovery.Endpoint) []index.Endpoint {
	// The API defines an unknown condition as ready. The slice controller also sets it
	// for publishNotReadyAddresses, so that field need not be read.
	if !ptr.Deref(from.Conditions.Ready, true) {
		return dst
	}

	var endpoint index.Endpoint
	switch hostname := ptr.Deref(from.Hostname, ""); {
	case isLabel(hostname):
		endpoint.Name, endpoint.IsHostname = hostname, true
	case hostname != "":
		c.invalid(fmt.Sprintf("endpoints.%d.hostname", i), hostname, notALabel)
	case from.TargetRef != nil && len(from.TargetRef.Name) <= maxLabelLen:
		// Nothing validates a reference, and one name that cannot be sent would fail a whole answer.
		if name := strings.ToLower(from.TargetRef.Name); isName(name) {
			endpoint.Name = name
		}
	}
	if zone := ptr.Deref(from.Zone, ""); len(zone) <= maxNameLen {
		endpoint.Zone = strings.ToLower(zone)
	}

	for j, text := range from.Addresses {
		var ok bool
		if endpoint.Addr, ok = parseAddr(text); ok {
			dst = append(dst, endpoint)
		} else {
			c.invalid(fmt.Sprintf("endpoints.%d.addresses.%d", i, j), text, notAnAddress)
		}
	}
	return dst
}

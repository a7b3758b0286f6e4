package slim

import (
	"fmt"
	"strings"

	discovery "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
	mcs "sigs.k8s.io/mcs-api/pkg/apis/v1alpha1"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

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

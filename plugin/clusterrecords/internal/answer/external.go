package answer

import (
	"iter"
	"net/netip"
	"strings"

	"github.com/coredns/coredns/plugin/etcd/msg"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// This file serves the k8s_external plugin, which takes its data as etcd-style msg.Service
// values: a name is a path, and a record's type follows from what Host holds.

// k8s_external tells the groups of a headless Service's records apart by how their keys end.
const (
	endpointGroup = "/endpoint"
	portGroup     = "/port.protocol"
)

// External returns the values for a lower-case name in one of k8s_external's zones, and the rcode.
// With headless set, a Service that has no external address offers its endpoints.
func (v View) External(qname, zone string, qtype uint16, headless bool) ([]msg.Service, int) {
	if prefix := parseReverse(qname); prefix.IsValid() {
		return v.externalPointers(prefix, qtype)
	}

	var name Name
	rest := strings.TrimSuffix(qname, suffixOf(zone))
	if rest, name.Namespace = cutLastLabel(rest); !v.exposed(name.Namespace) {
		return nil, dns.RcodeNameError
	}
	if rest == "" {
		return nil, dns.RcodeSuccess
	}
	rest, name.Service = cutLastLabel(rest)
	rest, inner := cutLastLabel(rest)
	rest, outer := cutLastLabel(rest)
	if outer == "" {
		name.Endpoint = strings.TrimPrefix(inner, "_")
	} else {
		name.Port, name.Protocol = strings.TrimPrefix(outer, "_"), strings.TrimPrefix(inner, "_")
	}
	entry := v.Local.Service(name.serviceKey())
	if entry == nil || rest != "" {
		return nil, dns.RcodeNameError
	}

	var values []msg.Service
	for value, port := range v.externalValues(zone, entry, &name, headless) {
		if name.matches(port) {
			values = append(values, value)
		}
	}
	switch {
	case len(values) == 0:
		return nil, dns.RcodeNameError
	case qtype == dns.TypePTR:
		return nil, dns.RcodeSuccess
	default:
		return values, dns.RcodeSuccess
	}
}

func (v View) externalPointers(prefix netip.Prefix, qtype uint16) ([]msg.Service, int) {
	var values []msg.Service
	for service := range v.ByExternalIPIn(prefix) {
		if !v.exposed(service.Namespace) {
			continue
		}
		if !prefix.IsSingleIP() || qtype != dns.TypePTR {
			return nil, dns.RcodeSuccess
		}
		values = append(values, msg.Service{Host: service.Name + "." + service.Namespace, TTL: v.TTL})
	}
	if len(values) == 0 {
		return nil, dns.RcodeNameError
	}
	return values, dns.RcodeSuccess
}

// externalValues yields a value for each pair of port and external address, or of port and endpoint.
func (v View) externalValues(zone string, entry *index.Entry, name *Name, headless bool) iter.Seq2[msg.Service, index.Port] {
	return func(yield func(msg.Service, index.Port) bool) {
		offer := func(key, host string, ports []index.Port) bool {
			for _, port := range ports {
				if !yield(msg.Service{Key: key, Host: host, Port: int(port.Number), TTL: v.TTL}, port) {
					return false
				}
			}
			return true
		}

		key := externalKey(zone, entry.Key)
		for _, host := range entry.External {
			if !offer(key, host, entry.Ports) {
				return
			}
		}

		var runs []index.Run
		switch {
		case !headless || len(entry.External) > 0:
		case name.Endpoint != "":
			runs = v.labelled(&v.Local, entry.Key, "", name.Endpoint)
		case entry.Headless:
			runs = v.allEndpoints(&v.Local, entry, name)
		}
		for run, i := range cycle(runs, 0) {
			if !offer(key+"/"+v.label(run.At(i)), run.Addr(i).String(), run.Slice.Ports) {
				return
			}
		}
	}
}

func externalKey(zone string, service index.Key) string {
	// The path's first element is dropped again when it becomes a name.
	return msg.Path(zone, "c") + "/" + service.Namespace + "/" + service.Name
}

// ExternalTransfer returns the values of a whole zone: those of external addresses,
// and those of headless Services in groups that each make one record set.
func (v View) ExternalTransfer(zone string, headless bool) ([]msg.Service, map[string][]msg.Service) {
	var values []msg.Service
	groups := map[string][]msg.Service{}
	for _, entry := range v.Local.Services() {
		if !v.exposed(entry.Namespace) {
			continue
		}
		key := externalKey(zone, entry.Key)
		for value, port := range v.externalValues(zone, entry, new(Name), headless) {
			srv := value
			srv.Key = key + "/_" + port.Protocol + "/_" + port.Name
			if len(entry.External) > 0 {
				srv.TargetStrip = 2
				values = append(values, value, srv)
				continue
			}
			groups[key+endpointGroup] = append(groups[key+endpointGroup], value)
			if port.Name != "" {
				srv.Host = msg.Domain(value.Key)
				groups[srv.Key+portGroup] = append(groups[srv.Key+portGroup], srv)
			}
		}
	}
	return values, groups
}

// ExternalNameServers returns the address records under which this server is reached from outside.
func (v View) ExternalNameServers(zone string, headless bool) []dns.RR {
	hosts := v.ownHosts(zone, func(entry *index.Entry, slice *index.Slice) []host {
		service := entry.Name + "." + entry.Namespace + "." + suffixOf(zone)
		if headless && entry.Headless {
			return v.endpointHosts(slice, service)
		}
		return hostsAt(service, entry.ExternalAddrs())
	})
	records := make([]dns.RR, len(hosts))
	for i, h := range hosts {
		records[i] = addressRecord(h, v.TTL)
	}
	return records
}

package answer

import (
	"iter"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// Transfer yields a zone's records, but for its SOA, one Service at a time.
func (v View) Transfer(zone *Zone) iter.Seq[[]dns.RR] {
	return func(yield func([]dns.RR) bool) {
		ns, glue := v.nsRecords(zone.Name)
		if !yield(append(ns, glue...)) {
			return
		}

		table := v.table(zone)
		var pointed set[netip.Addr]
		for _, entry := range table.Services() {
			if !v.exposed(entry.Namespace) {
				continue
			}
			var records []dns.RR
			if zone.IsReverse() {
				records = v.pointerRecords(zone, entry, &pointed)
			} else {
				records = v.serviceRecords(zone, entry)
			}
			if len(records) > 0 && !yield(records) {
				return
			}
		}
	}
}

// serviceRecords returns the records that stock transfers for a Service. Those are the ones
// in the specification, and for a cluster IP also SRV at the bare name, which peer-finder reads.
func (v View) serviceRecords(zone *Zone, entry *index.Entry) []dns.RR {
	service := serviceName(entry.Key, zone.Name)
	if entry.Alias != "" {
		return []dns.RR{&dns.CNAME{Hdr: header(service, dns.TypeCNAME, v.TTL), Target: entry.Alias}}
	}

	var (
		records   []dns.RR
		seenHosts set[host]
		seenSRV   set[[2]targetPort]
	)
	addHost := func(h host) {
		if seenHosts.add(h) {
			records = append(records, addressRecord(h, v.TTL))
		}
	}
	addSRV := func(owner, target string, port index.Port, weight uint16) {
		if port.Number != index.NoPort && len(owner) <= maxNameLen && seenSRV.add([2]targetPort{{target: owner}, {target, port.Number}}) {
			records = append(records, &dns.SRV{Hdr: header(owner, dns.TypeSRV, v.TTL), Weight: weight, Port: uint16(port.Number), Target: target})
		}
	}
	addNamedPorts := func(target string, ports []index.Port, weight uint16) {
		for _, port := range ports {
			if port.Name != "" {
				addSRV("_"+port.Name+"._"+port.Protocol+"."+service, target, port, weight)
			}
		}
	}

	for _, addr := range entry.ClusterIPs {
		addHost(host{service, addr})
		for _, port := range entry.Ports {
			addSRV(service, service, port, srvWeight(1))
		}
		addNamedPorts(service, entry.Ports, srvWeight(1))
	}
	if entry.Headless {
		for _, slice := range v.slicesOf(v.table(zone), entry) {
			for _, endpoint := range v.endpointHosts(slice, service) {
				addHost(host{service, endpoint.addr})
				addHost(endpoint)
				addNamedPorts(endpoint.name, slice.Ports, srvWeight(slice.All().Len()))
			}
		}
	}
	return records
}

// pointerRecords returns the PTR records in a reverse zone of those addresses of a Service that are not yet done.
func (v View) pointerRecords(zone *Zone, entry *index.Entry, done *set[netip.Addr]) []dns.RR {
	var records []dns.RR
	add := func(addr netip.Addr) {
		owner, err := dns.ReverseAddr(addr.String())
		if err != nil || !zones.Contains(zone.Name, owner) || !done.add(addr) {
			return
		}
		for _, target := range v.pointers(prefixOf(addr)) {
			records = append(records, &dns.PTR{Hdr: header(owner, dns.TypePTR, v.TTL), Ptr: target})
		}
	}
	for _, addr := range entry.ClusterIPs {
		add(addr)
	}
	for _, slice := range entry.Slices {
		for i := range slice.All().Len() {
			add(slice.All().Addr(i))
		}
	}
	return records
}

package answer

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// pointers returns the PTR targets of an address: its Service if it is a cluster IP,
// otherwise its name in each Service that selects it, host names first.
func (v View) pointers(addr netip.Addr) []string {
	if !addr.IsValid() {
		return nil
	}
	zone := v.PrimaryZone().Name
	for _, service := range v.AppendByClusterIP(nil, addr) {
		if v.exposed(service.Namespace) {
			return []string{serviceName(service.Key, zone)}
		}
	}

	var hostnames, generated []string
	for run, entry := range v.selecting(addr) {
		if !v.exposed(entry.Namespace) {
			continue
		}
		for i := range run.Len() {
			switch target, ok := v.endpointName(run.At(i), run.Slice, serviceName(entry.Key, zone)); {
			case !ok:
			case run.At(i).IsHostname:
				hostnames = append(hostnames, target)
			default:
				generated = append(generated, target)
			}
		}
	}
	slices.Sort(hostnames)
	slices.Sort(generated)
	var seen set[string]
	return slices.DeleteFunc(append(hostnames, generated...), func(target string) bool { return !seen.add(target) })
}

// selecting yields the endpoints that have an address, each with its Service.
func (v View) selecting(addr netip.Addr) iter.Seq2[index.Run, *index.Entry] {
	return func(yield func(index.Run, *index.Entry) bool) {
		if v.NoEndpoints {
			return
		}
		for _, run := range v.Local.AppendAt(nil, index.Key{}, addr) {
			entry := v.Local.Service(run.Slice.ServiceKey())
			if entry != nil && !yield(run, entry) {
				return
			}
		}
	}
}

// ServiceSelecting returns the first Service that has an endpoint with the address.
func (v View) ServiceSelecting(addr netip.Addr) (index.Key, bool) {
	for _, entry := range v.selecting(addr) {
		return entry.Key, true
	}
	return index.Key{}, false
}

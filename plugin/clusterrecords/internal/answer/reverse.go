package answer

import (
	"iter"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/dnsutil"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

// parseReverse returns the addresses that a lower-case name stands for (RFC 1035, section 3.5;
// RFC 3596, section 2.5), or the zero Prefix.
func parseReverse(name string) netip.Prefix {
	labels, isIPv4 := strings.CutSuffix(name, dnsutil.IP4arpa)
	base, labelBits, addrBits := 10, 8, 32
	if !isIPv4 {
		labels, base, labelBits, addrBits = strings.TrimSuffix(name, dnsutil.IP6arpa), 16, 4, 128
	}
	var bytes [16]byte
	bits := (strings.Count(labels, ".") + 1) * labelBits
	at := bits
	for label := range strings.SplitSeq(labels, ".") {
		value, err := strconv.ParseUint(label, base, labelBits)
		if err != nil || bits > addrBits || len(label) > 1 && label[0] == '0' {
			return netip.Prefix{}
		}
		at -= labelBits
		bytes[at/8] |= byte(value) << (8 - labelBits - at%8)
	}
	addr, _ := netip.AddrFromSlice(bytes[:addrBits/8])
	if bits == addrBits {
		return prefixOf(addr.Unmap())
	}
	return netip.PrefixFrom(addr, bits)
}

// prefixOf returns the prefix that holds just the address.
func prefixOf(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// hasPointersIn reports whether a network's name is an empty non-terminal. NXDOMAIN would
// deny the names below it (RFC 8020), and stop a resolver that minimises its questions.
func (v View) hasPointersIn(prefix netip.Prefix) bool {
	// This bounds the cost of a question. Past it the answer is NODATA, which is safe since it denies nothing below.
	budget := 1000
	shown := func(service index.Key) bool {
		budget--
		return budget < 0 || v.exposed(service.Namespace) && v.Local.Service(service) != nil
	}
	for service := range v.ByClusterIPIn(prefix) {
		if shown(service.Key) {
			return true
		}
	}
	if v.NoEndpoints {
		return false
	}
	for slice := range v.Local.SlicesIn(prefix) {
		if shown(slice.ServiceKey()) {
			return true
		}
	}
	return false
}

// pointers returns the PTR targets of an address: its Service if it is a cluster IP,
// otherwise its name in each Service that selects it, host names first.
func (v View) pointers(prefix netip.Prefix) []string {
	if !prefix.IsSingleIP() {
		return nil
	}
	addr, zone := prefix.Addr(), v.PrimaryZone().Name
	for service := range v.ByClusterIPIn(prefix) {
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

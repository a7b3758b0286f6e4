package answer

import (
	"net/netip"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/index"
)

const (
	maxLabelLen = 63
	// maxNameLen is the longest name in text form with its final dot (RFC 1035, section 2.3.4).
	maxNameLen = 254
)

// usesName reports whether an endpoint goes by its name, and not by its dashed address.
func (o *Options) usesName(e index.Endpoint) bool {
	return e.IsHostname || o.EndpointPodNames && e.Name != ""
}

// appendLabel appends the label of an endpoint under its Service.
func (o *Options) appendLabel(dst []byte, e index.Endpoint) []byte {
	if o.usesName(e) {
		return append(dst, e.Name...)
	}
	return appendDashed(dst, e.Addr)
}

func (o *Options) label(e index.Endpoint) string {
	return string(o.appendLabel(make([]byte, 0, maxLabelLen), e))
}

// endpointName returns an endpoint's full name below that of its Service,
// or false if that would be too long to send.
func (o *Options) endpointName(e index.Endpoint, slice *index.Slice, service string) (string, bool) {
	name := o.label(e) + "." + clusterPrefix(slice) + service
	return name, len(name) <= maxNameLen
}

func clusterPrefix(slice *index.Slice) string {
	if slice.Cluster == "" {
		return ""
	}
	return slice.Cluster + "."
}

func serviceName(key index.Key, zone string) string {
	return key.Name + "." + key.Namespace + "." + treeServices + "." + suffixOf(zone)
}

func appendDashed(dst []byte, addr netip.Addr) []byte {
	start := len(dst)
	dst = addr.AppendTo(dst)
	for i := start; i < len(dst); i++ {
		if dst[i] == '.' || dst[i] == ':' {
			dst[i] = '-'
		}
	}
	// A host name may not end in a dash (RFC 1123, section 2.1).
	if dst[len(dst)-1] == '-' {
		dst = append(dst, '0')
	}
	return dst
}

// parseDashed reads any spelling of an address that has dashes for its dots or colons.
// It also returns that spelling with the dots or colons put back.
func parseDashed(label string) (addr netip.Addr, text string) {
	// This runs for most search-path misses, which should not pay for a failed parse.
	dashes := 0
	for i := range len(label) {
		switch c := label[i]; {
		case c == '-':
			dashes++
		case (c < '0' || c > '9') && (c < 'a' || c > 'f') && c != ':':
			return netip.Addr{}, ""
		}
	}
	separator := ":"
	if dashes == 3 && !strings.Contains(label, "--") {
		separator = "."
	}
	text = strings.ReplaceAll(label, "-", separator)
	addr, _ = netip.ParseAddr(text)
	return addr.Unmap(), text
}

// parseEndpointLabel is the inverse of appendDashed: only that one spelling gives an address.
func parseEndpointLabel(label string) (netip.Addr, bool) {
	addr, _ := parseDashed(label)
	return addr, addr.IsValid() && string(appendDashed(make([]byte, 0, maxLabelLen), addr)) == label
}

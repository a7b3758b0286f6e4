package targets

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Self is where a stanza's own server block listens. A question that is sent there comes back to the stanza.
type Self struct {
	// Keys are the block's, as SCHEME://ZONE:PORT.
	Keys []string
	// Hosts are the addresses that it is bound to. An empty one stands for all.
	Hosts   []string
	Cluster *Cluster
}

// isAt reports whether a target leads to the block, directly or as a Service that has this pod among its endpoints.
// owner is the name that has the target's address.
func (s Self) isAt(ctx context.Context, target Target, owner string) bool {
	if !s.listensOnPortOf(target) {
		return false
	}
	addr := target.Addr.Addr()
	own, routed := sourceFor(target.Addr)
	if isLocal := addr.IsLoopback() || addr.IsUnspecified() || routed && addr == own; isLocal {
		return s.isBoundTo(addr) || addr.IsUnspecified() && s.isBoundTo(own)
	}
	return routed && s.isBoundTo(own) && s.isBehind(ctx, owner, addr, own)
}

// isBehind reports whether addr is the cluster IP of a Service, and own one of its endpoints.
// The address of a headless Service is an endpoint itself, and so leads to no other.
func (s Self) isBehind(ctx context.Context, service string, addr, own netip.Addr) bool {
	isEndpoint := func(endpoint netip.Addr) bool {
		label := strings.NewReplacer(".", "-", ":", "-").Replace(endpoint.WithZone("").String())
		if strings.HasSuffix(label, "-") {
			label += "0"
		}
		answer, _, err := s.Cluster.find(ctx, label+"."+service)
		return err == nil && slices.Contains(answer.Addrs, endpoint)
	}
	return s.Cluster.Has(service) && isEndpoint(own) && !isEndpoint(addr)
}

func (s Self) listensOnPortOf(target Target) bool {
	return slices.ContainsFunc(s.Keys, func(key string) bool {
		return strings.HasPrefix(key, target.Scheme+"://") && strings.HasSuffix(key, ":"+strconv.Itoa(int(target.Addr.Port())))
	})
}

func (s Self) isBoundTo(addr netip.Addr) bool {
	return slices.ContainsFunc(s.Hosts, func(host string) bool {
		bound, err := netip.ParseAddr(host)
		return host == "" || err == nil && (bound.IsUnspecified() || bound.Unmap() == addr)
	})
}

// sourceFor returns the address from which this host reaches another. No packet is sent.
// It is a variable because a test cannot count on any route.
var sourceFor = func(to netip.AddrPort) (source netip.Addr, routed bool) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return netip.Addr{}, false
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), true
}

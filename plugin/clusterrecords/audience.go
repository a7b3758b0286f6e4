package clusterrecords

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// audience is the clients that a server block answers. It tells which stanza of a new
// Corefile succeeds which of the old, where several serve one zone from different clusters.
type audience struct {
	// instance is equal for the stanzas of one Corefile.
	instance *int
	server   *dnsserver.Config
	ports    []string
}

type instanceKey struct{}

func newAudience(c *caddy.Controller) audience {
	a := audience{instance: lifecycle.PerInstance(c, instanceKey{}, func() *int { return new(int) }), server: dnsserver.GetConfig(c)}
	for _, key := range c.ServerBlockKeys {
		a.ports = append(a.ports, lifecycle.ParseKey(key).Port)
	}
	return a
}

// succeeds reports whether a takes over clients from an audience of an earlier instance.
func (a audience) succeeds(earlier audience) bool {
	hosts, earlierHosts := a.server.ListenHosts, earlier.server.ListenHosts
	return a.instance != earlier.instance && a.server.ViewName == earlier.server.ViewName && overlap(a.ports, earlier.ports) &&
		(overlap(hosts, earlierHosts) || listensEverywhere(hosts) || listensEverywhere(earlierHosts))
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

func listensEverywhere(hosts []string) bool { return overlap(hosts, []string{"", "0.0.0.0", "::"}) }

// ownAddrs returns the addresses, other than loopback, of a server that listens on hosts.
func ownAddrs(hosts []string) ([]netip.Addr, error) {
	if listensEverywhere(hosts) {
		interfaces, err := net.InterfaceAddrs()
		if err != nil {
			return nil, err
		}
		hosts = nil
		for _, network := range interfaces {
			host, _, _ := strings.Cut(network.String(), "/")
			hosts = append(hosts, host)
		}
	}
	var addrs []netip.Addr
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(host); err == nil && !addr.IsLoopback() {
			addrs = append(addrs, addr.Unmap().WithZone(""))
		}
	}
	return addrs, nil
}

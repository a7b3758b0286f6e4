package lifecycle

import (
	"cmp"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	coreparse "github.com/coredns/coredns/plugin/pkg/parse"
	"github.com/coredns/coredns/plugin/pkg/transport"
)

// Key is what one of a server block's keys, such as "tls://example.org", says.
type Key struct {
	Transport, Port string
	// Zones are several for some CIDRs. They are fully qualified, and in lower case.
	Zones []string
}

// ParseKey is for a key that CoreDNS has already checked.
func ParseKey(text string) (key Key) {
	var address string
	key.Transport, address = coreparse.Transport(text)
	hosts, port, _ := plugin.SplitHostPort(address)
	for _, host := range hosts {
		key.Zones = append(key.Zones, plugin.Name(host).Normalize())
	}
	defaultPorts := map[string]string{
		transport.DNS: dnsserver.Port, transport.TLS: transport.TLSPort, transport.QUIC: transport.QUICPort,
		transport.GRPC: transport.GRPCPort, transport.HTTPS: transport.HTTPSPort, transport.HTTPS3: transport.HTTPSPort,
	}
	key.Port = cmp.Or(port, defaultPorts[key.Transport])
	return key
}

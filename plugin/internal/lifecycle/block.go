package lifecycle

import (
	"cmp"
	"net"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	coreparse "github.com/coredns/coredns/plugin/pkg/parse"
	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
)

// Sibling returns the place of another directive in c's server block, if it is there.
// Unlike the list of handlers, this is known during set-up, when an error has no side effects yet.
func Sibling(c *caddy.Controller, directive string) (corefile.Place, bool) {
	blocks := Blocks(c)
	if c.ServerBlockIndex >= len(blocks) {
		return corefile.Place{}, false
	}
	stanza, found := blocks[c.ServerBlockIndex].Directives[directive]
	return stanza.Place, found
}

// Block is a server block as it is written, with its imports filled in.
type Block struct {
	Keys       []string
	Directives map[string]Directive
}

// Directive is all uses of one directive in a block.
type Directive struct {
	// Place is that of the first.
	corefile.Place
	// Tokens start with the directive's name, and include the braces.
	Tokens []caddyfile.Token
}

type blocksKey struct{}

// Blocks returns all server blocks of c's Corefile.
func Blocks(c *caddy.Controller) []Block {
	return PerInstance(c, blocksKey{}, func() []Block { return readBlocks(c) })
}

// ConfigOf returns the configuration of any block of c's Corefile.
func ConfigOf(c *caddy.Controller, blockIndex int) *dnsserver.Config {
	other := *c // GetConfig goes by a controller's index, so a copy reaches another block
	other.ServerBlockIndex = blockIndex
	return dnsserver.GetConfig(&other)
}

// BlocksOf takes the path for the tokens that name no file.
func BlocksOf(parsed []caddyfile.ServerBlock, path string) (blocks []Block) {
	for _, block := range parsed {
		directives := map[string]Directive{}
		for name, tokens := range block.Tokens {
			place := corefile.Place{File: cmp.Or(tokens[0].File, path), Line: tokens[0].Line}
			directives[name] = Directive{Place: place, Tokens: tokens}
		}
		blocks = append(blocks, Block{Keys: block.Keys, Directives: directives})
	}
	return blocks
}

// ServerLabel returns a block's first listener, as the server label of CoreDNS's metrics spells it.
func ServerLabel(server *dnsserver.Config) string {
	return server.Transport + "://" + net.JoinHostPort(server.ListenHosts[0], server.Port)
}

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

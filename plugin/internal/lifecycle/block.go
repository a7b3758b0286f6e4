package lifecycle

import (
	"bytes"
	"cmp"
	"net"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
)

// Sibling returns the place of another directive in c's server block, if it is there.
// Unlike the list of handlers, this is known during set-up, when an error has no side effects yet.
func Sibling(c *caddy.Controller, directive string) (corefile.Place, bool) {
	if check, checking := Checking(c); checking {
		file, line, found := check.Sibling(directive)
		return corefile.Place{File: file, Line: line}, found
	}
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

// Blocks returns all server blocks of c's Corefile, or none if that is only being checked.
func Blocks(c *caddy.Controller) []Block {
	return PerInstance(c, blocksKey{}, func() []Block { return readBlocks(c) })
}

// readBlocks parses the Corefile again, since CoreDNS shows a plugin only its own tokens.
func readBlocks(c *caddy.Controller) []Block {
	instance := instanceOf(c)
	if instance == nil {
		return nil
	}
	input := instance.Caddyfile()
	// CoreDNS has just parsed this, so only an import that has changed meanwhile can fail.
	parsed, _ := caddyfile.Parse(input.Path(), bytes.NewReader(input.Body()), nil)
	return BlocksOf(parsed, input.Path())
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

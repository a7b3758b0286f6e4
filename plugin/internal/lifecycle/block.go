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
	places := PerInstance(c, placesKey{}, func() map[inBlock]corefile.Place { return readPlaces(c) })
	place, found := places[inBlock{c.ServerBlockIndex, directive}]
	return place, found
}

type placesKey struct{}

// inBlock is a directive in the server block with that index.
type inBlock struct {
	block     int
	directive string
}

// readPlaces parses the Corefile again, since CoreDNS shows a plugin only its own tokens.
func readPlaces(c *caddy.Controller) map[inBlock]corefile.Place {
	instance := instanceOf(c)
	if instance == nil {
		return nil
	}
	input := instance.Caddyfile()
	// CoreDNS has just parsed this, so only an import that has changed meanwhile can fail.
	blocks, _ := caddyfile.Parse(input.Path(), bytes.NewReader(input.Body()), nil)
	places := map[inBlock]corefile.Place{}
	for i, block := range blocks {
		for directive, tokens := range block.Tokens {
			places[inBlock{i, directive}] = corefile.Place{File: cmp.Or(tokens[0].File, input.Path()), Line: tokens[0].Line}
		}
	}
	return places
}

// ServerLabel returns a block's first listener, as the server label of CoreDNS's metrics spells it.
func ServerLabel(server *dnsserver.Config) string {
	return server.Transport + "://" + net.JoinHostPort(server.ListenHosts[0], server.Port)
}

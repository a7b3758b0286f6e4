package validate

import (
	"github.com/coredns/caddy/caddyfile"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/express"
)

// Reuse says which replies express would not reuse, and why. It is for a Corefile without errors.
func Reuse(f *conf.File) (notes conf.Notes) {
	blocks := make([]caddyfile.ServerBlock, len(f.Blocks))
	for i, b := range f.Blocks {
		blocks[i] = caddyfile.ServerBlock{Keys: newBlock(b, new(conf.Notes)).keys, Tokens: map[string][]caddyfile.Token{}}
		for _, s := range b.Stanzas {
			blocks[i].Tokens[s.Name()] = append(blocks[i].Tokens[s.Name()], s.Tokens()...)
		}
	}
	express.Explain(blocks, func(file string, line int, text string) {
		notes.Add(conf.Place{File: file, Line: line}, conf.Speed, "%s", text)
	})
	return notes
}

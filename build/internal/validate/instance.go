package validate

import (
	"bytes"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

const serverType = "dns"

// instance is a CoreDNS instance that is never started, so the hooks that plugins leave in it never run.
type instance struct {
	base   *caddy.Controller
	blocks []*block
	index  map[*block]int
	keys   [][]string // for each block, as CoreDNS spells them
}

func newInstance(blocks ...*block) *instance {
	in := &instance{base: caddy.NewTestController(serverType, ""), blocks: blocks, index: map[*block]int{}}
	servers := make([]caddyfile.ServerBlock, len(blocks))
	for i, b := range blocks {
		servers[i].Keys, in.index[b] = slices.Clone(b.keys), i
	}
	// newBlock has replaced the keys that this would refuse.
	servers, _ = in.base.Context().InspectServerBlocks("", servers)
	for _, server := range servers {
		in.keys = append(in.keys, server.Keys)
	}
	return in
}

func (in *instance) controller(b *block) *caddy.Controller {
	c := *in.base
	c.ServerBlockIndex = in.index[b]
	c.ServerBlockKeys = in.keys[c.ServerBlockIndex]
	c.Key = c.ServerBlockKeys[0]
	return &c
}

func (in *instance) config(b *block) *dnsserver.Config { return dnsserver.GetConfig(in.controller(b)) }

// scratch returns an instance of one block, in which a set-up that fails leaves nothing for the next.
func (in *instance) scratch(b *block) *instance {
	scratch := newInstance(b)
	scratch.config(b).Root = in.config(b).Root
	return scratch
}

// outcome is how a plugin's set-up went.
type outcome struct {
	err error
	// cursor is the last token that the plugin read.
	cursor      conf.Place
	warnings    []string
	notLookedUp []string
}

func (in *instance) setUp(b *block, s conf.Stanza) (result outcome) {
	c := in.controller(b)
	c.Dispenser = caddyfile.NewDispenserTokens(s[0].File, s.Tokens())
	c.Set(checkKey, check{in, &result})

	result.warnings = captureWarnings(func() {
		result.err = recovering(func() error {
			setUp, err := caddy.DirectiveAction(serverType, s.Name())
			if err != nil {
				return err
			}
			return setUp(c)
		})
	})
	result.cursor = conf.Place{File: c.File(), Line: c.Line()}
	return result
}

// recovering turns a panic into an error. Some stock plugins have one for an empty argument.
func recovering(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("CoreDNS would crash: %v", cause)
		}
	}()
	return f()
}

// captureWarnings returns the warnings and errors that f logs, and drops the rest.
func captureWarnings(f func()) (warnings []string) {
	var text bytes.Buffer
	before := log.Writer()
	log.SetOutput(&text)
	f()
	log.SetOutput(before)

	for line := range strings.Lines(text.String()) {
		for _, level := range []string{"[WARNING] ", "[ERROR] "} {
			if _, warning, found := strings.Cut(line, level); found {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

// checkKey and check are what lifecycle.Checking, in the plugins' internal package, looks for.
const checkKey = "fleetdns/check"

type check struct {
	instance *instance
	result   *outcome
}

func (c check) Blocks() []caddyfile.ServerBlock { return serverBlocks(c.instance.blocks) }

func serverBlocks(blocks []*block) []caddyfile.ServerBlock {
	servers := make([]caddyfile.ServerBlock, len(blocks))
	for i, b := range blocks {
		servers[i] = caddyfile.ServerBlock{Keys: b.keys, Tokens: b.tokens()}
	}
	return servers
}

func (c check) NotLookedUp(name string) { c.result.notLookedUp = append(c.result.notLookedUp, name) }

package validate

import (
	"bytes"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// This file is all that counts on how caddy and CoreDNS set a Corefile up.

const serverType = "dns"

// checkKey and check are what lifecycle.Checking, in the plugins' internal package, looks for.
const checkKey = "fleetdns/check"

type check struct {
	blocks      []caddyfile.ServerBlock
	notLookedUp []string
}

func (c *check) Blocks() []caddyfile.ServerBlock { return c.blocks }

func (c *check) NotLookedUp(name string) { c.notLookedUp = append(c.notLookedUp, name) }

// newInstance returns a controller for each block. The instance is never started, so the hooks that plugins leave in it never run.
func newInstance(blocks ...caddyfile.ServerBlock) (controllers []*caddy.Controller, err error) {
	base := caddy.NewTestController(serverType, "")
	base.Set(checkKey, &check{blocks: blocks})
	inspected := make([]caddyfile.ServerBlock, len(blocks))
	for i, b := range blocks {
		inspected[i].Keys = slices.Clone(b.Keys)
	}
	if _, err := observe(func() error { _, err := base.Context().InspectServerBlocks("", inspected); return err }); err != nil {
		return nil, err
	}
	for i, b := range inspected {
		c := *base
		c.ServerBlockIndex, c.ServerBlockKeys, c.Key = i, b.Keys, b.Keys[0]
		controllers = append(controllers, &c)
	}
	return controllers, nil
}

// scratch returns the block in an instance of its own, in which a set-up that fails leaves nothing for the next.
func (b *block) scratch() *caddy.Controller {
	alone, _ := newInstance(b.server) // newBlock has replaced the keys that this would refuse
	dnsserver.GetConfig(alone[0]).Root = dnsserver.GetConfig(b.controller).Root
	return alone[0]
}

// outcome is how a plugin's set-up went.
type outcome struct {
	err error
	// cursor is the last token that the plugin read.
	cursor                conf.Place
	warnings, notLookedUp []string
}

func setUp(c *caddy.Controller, s conf.Stanza) (result outcome) {
	c = new(*c) // a plugin may keep it
	c.Dispenser = caddyfile.NewDispenserTokens(s[0].File, s.Tokens())
	result.warnings, result.err = observe(func() error {
		action, err := caddy.DirectiveAction(serverType, s.Name())
		if err != nil {
			return err
		}
		return action(c)
	})
	result.cursor = conf.Place{File: c.File(), Line: c.Line()}
	checking := c.Get(checkKey).(*check)
	result.notLookedUp, checking.notLookedUp = checking.notLookedUp, nil
	return result
}

var logged = regexp.MustCompile(`\[(?:WARNING|ERROR)\] (.*)`)

// observe returns the warnings and errors that f logs, and drops the rest.
// It turns a panic into an error, since some stock plugins have one for an empty argument.
func observe(f func() error) (warnings []string, err error) {
	var text bytes.Buffer
	defer log.SetOutput(log.Writer())
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("CoreDNS would crash: %v", cause)
		}
	}()
	log.SetOutput(&text)
	err = f()
	for _, match := range logged.FindAllStringSubmatch(text.String(), -1) {
		warnings = append(warnings, match[1])
	}
	return warnings, err
}

// address is a zone that a key of a server block names, as TRANSPORT://ZONE:PORT. A CIDR can give several.
type address struct {
	text string
	key  conf.Place
}

func (a address) port() string { return a.text[strings.LastIndex(a.text, ":")+1:] }

func addressesOf(key conf.Word) (all []address, _ error) {
	alone, err := newInstance(caddyfile.ServerBlock{Keys: []string{key.Text}})
	if err != nil {
		return nil, err
	}
	for _, text := range alone[0].ServerBlockKeys {
		all = append(all, address{text, key.Place})
	}
	if _, err := strconv.ParseUint(strings.TrimPrefix(all[0].port(), "+"), 10, 16); err != nil {
		return nil, fmt.Errorf("%q has no port from 0 to 65535", key.Text)
	}
	return all, nil
}

// checkServers has CoreDNS make its servers, which do not listen yet. That finds such as two certificates on one port.
func checkServers(blocks []*block, notes *conf.Notes) {
	unknown := func(b *block) bool {
		mayImportListener := len(b.Unseen) > 0 && len(blocks) > 1
		return b.hasStandInKey || mayImportListener || b.incomplete["bind"] || b.incomplete["view"] || b.incomplete["tls"]
	}
	if notes.Failed() || len(blocks) == 0 || slices.ContainsFunc(blocks, unknown) {
		return
	}
	_, err := observe(func() error { _, err := blocks[0].controller.Context().MakeServers(); return err })
	if err == nil {
		return
	}
	// The error names a listener at most, so it goes to the last key that has that.
	at := blocks[0].Keys[0].Place
	for _, b := range blocks {
		for _, a := range b.addresses {
			if scheme, _, _ := strings.Cut(a.text, "://"); strings.Contains(err.Error(), scheme+"://") && strings.Contains(err.Error(), ":"+a.port()+" ") {
				at = a.key
			}
		}
	}
	notes.Add(at, conf.Error, "%v", err)
}

// checkDuplicates applies CoreDNS's rule, which itself stops at the first and names no line.
func checkDuplicates(blocks []*block, notes *conf.Notes) {
	type listener struct {
		host string // empty for all addresses
		key  conf.Place
	}
	taken := map[string][]listener{}
	for _, b := range blocks {
		if b.incomplete["bind"] {
			continue
		}
		// A block with a view may share its zone and address, and so takes neither.
		hasView := len(b.Named("view")) > 0
		for _, a := range b.addresses {
			for _, host := range dnsserver.GetConfig(b.controller).ListenHosts {
				switch i := slices.IndexFunc(taken[a.text], func(l listener) bool { return l.host == host || l.host == "" || host == "" }); {
				case i >= 0 && taken[a.text][i].host != host:
					notes.Add(a.key, conf.Error, "duplicate zone: %s is also defined at %s, and only one of the two has bind", a.text, taken[a.text][i].key)
				case hasView:
				case i >= 0:
					notes.Add(a.key, conf.Error, "duplicate zone: %s is already defined at %s", a.text, taken[a.text][i].key)
				default:
					taken[a.text] = append(taken[a.text], listener{host, a.key})
				}
			}
		}
	}
}

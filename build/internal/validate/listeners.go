package validate

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// newBlock checks the keys.
func newBlock(written *conf.Block, notes *conf.Notes) *block {
	b := &block{Block: written, notes: notes, incomplete: map[string]bool{}}
	b.tokens = sync.OnceValue(func() map[string][]caddyfile.Token {
		tokens := map[string][]caddyfile.Token{}
		for _, s := range b.Stanzas {
			tokens[s.Name()] = append(tokens[s.Name()], s.Tokens()...)
		}
		return tokens
	})
	for _, key := range b.Keys {
		_, err := addresses(key.Text)
		switch {
		case key.Unset != "":
			notes.Add(key.Place, conf.Warning, "$%s is not set here, so this block's zone and port are not checked", key.Unset)
		case err != nil:
			notes.Add(key.Place, conf.Error, "%v", err)
		default:
			b.keys = append(b.keys, key.Text)
			continue
		}
		b.hasStandInKey = true
	}
	if b.hasStandInKey || b.Partial() {
		b.keys = append(b.keys, ".")
	}
	if !b.Partial() && !b.Braced {
		switch first := b.Keys[0]; {
		case first.Source.HoldsBlocks() && !strings.ContainsAny(first.Text, ".:"):
			notes.Add(first.Place, conf.Error, "%q is outside any server block, so CoreDNS takes it for a zone; "+
				"a .server file holds blocks such as example.org { ... }, and bare stanzas go in a .override file", first.Text)
		case first.Text == "}" || slices.Contains(dnsserver.Directives, first.Text):
			notes.Add(first.Place, conf.Warning, "%q is outside any server block, so CoreDNS takes it for a zone", first.Text)
		}
	}
	return b
}

// addresses returns a key as TRANSPORT://ZONE:PORT. A CIDR can give several.
func addresses(key string) (all []string, err error) {
	err = recovering(func() error {
		blocks, err := caddy.NewTestController(serverType, "").Context().InspectServerBlocks("", []caddyfile.ServerBlock{{Keys: []string{key}}})
		if err != nil {
			return err
		}
		all = blocks[0].Keys
		if port, err := strconv.Atoi(all[0][strings.LastIndex(all[0], ":")+1:]); err != nil || port < 0 || port > math.MaxUint16 {
			return fmt.Errorf("%q has no port from 0 to 65535", key)
		}
		return nil
	})
	return all, err
}

// checkListeners finds the blocks that cannot be served together.
func checkListeners(whole *instance, notes *conf.Notes) {
	checkDuplicates(whole, notes)

	// What is left, such as two certificates on one port, CoreDNS finds in making its servers. They do not listen yet.
	unknown := func(b *block) bool {
		mayImportListener := len(b.Unseen) > 0 && len(whole.blocks) > 1
		return b.Partial() || b.hasStandInKey || mayImportListener || b.incomplete["bind"] || b.incomplete["view"] || b.incomplete["tls"]
	}
	if notes.Failed() || len(whole.blocks) == 0 || slices.ContainsFunc(whole.blocks, unknown) {
		return
	}
	captureWarnings(func() {
		if err := recovering(func() error { _, err := whole.base.Context().MakeServers(); return err }); err != nil {
			notes.Add(whole.placeOf(err), conf.Error, "%v", err)
		}
	})
}

// placeOf returns the last key whose listener an error names.
func (in *instance) placeOf(err error) conf.Place {
	for i, b := range slices.Backward(in.blocks) {
		for _, address := range in.keys[i] {
			scheme, _, _ := strings.Cut(address, "://")
			if port := address[strings.LastIndex(address, ":"):]; strings.Contains(err.Error(), scheme+"://") && strings.Contains(err.Error(), port+" ") {
				return b.Keys[0].Place
			}
		}
	}
	return in.blocks[0].Keys[0].Place
}

// checkDuplicates applies CoreDNS's rule, which itself stops at the first and names no line.
func checkDuplicates(whole *instance, notes *conf.Notes) {
	type listener struct {
		host string // empty for all addresses
		at   conf.Place
	}
	listeners := map[string][]listener{}
	for _, b := range whole.blocks {
		if b.incomplete["bind"] {
			continue
		}
		// A block with a view may share its zone and address, and so takes neither.
		hasView := len(b.Named("view")) > 0
		for _, key := range b.Keys {
			all, err := addresses(key.Text)
			if err != nil || key.Unset != "" {
				continue
			}
			for _, address := range all {
				for _, host := range whole.config(b).ListenHosts {
					same := slices.IndexFunc(listeners[address], func(c listener) bool { return c.host == host })
					wider := slices.IndexFunc(listeners[address], func(c listener) bool { return (c.host == "") != (host == "") })
					switch {
					case same >= 0 && !hasView:
						notes.Add(key.Place, conf.Error, "duplicate zone: %s is already defined at %s", address, listeners[address][same].at)
					case same < 0 && wider >= 0:
						notes.Add(key.Place, conf.Error, "duplicate zone: %s is also defined at %s, and only one of the two has bind", address, listeners[address][wider].at)
					case !hasView:
						listeners[address] = append(listeners[address], listener{host, key.Place})
					}
				}
			}
		}
	}
}

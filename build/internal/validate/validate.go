// Package validate checks a Corefile by running its plugins' own set-up functions, and nothing after them.
// It takes over the standard logger meanwhile, so calls must not overlap.
package validate

import (
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/express"
)

// File returns what is wrong with a Corefile, and what could not be checked.
// Of one without errors it also says which replies express would not reuse.
func File(f *conf.File) (notes conf.Notes) {
	if len(f.Blocks) == 0 && len(f.Unseen) == 0 && !f.Source.HoldsBlocks() {
		notes.Add(conf.Place{File: f.Source.Name}, conf.Error, "there is no server block, so CoreDNS would serve nothing")
	}
	blocks, servers := newBlocks(&notes, f.Blocks...)
	for _, b := range blocks {
		b.checkNames()
		for _, directive := range dnsserver.Directives {
			b.checkDirective(directive)
		}
	}
	checkDuplicates(blocks, &notes)
	checkServers(blocks, &notes)
	for _, b := range blocks {
		b.checkStartUp()
	}
	if !notes.Failed() && !slices.ContainsFunc(f.Blocks, (*conf.Block).Partial) {
		express.Explain(servers, func(file string, line int, text string) {
			notes.Add(conf.Place{File: file, Line: line}, conf.Speed, "%s", text)
		})
	}
	return notes
}

// Refusal returns the first error that a stanza would give in a block.
func Refusal(b *conf.Block, s conf.Stanza) (cause string, refused bool) {
	var notes conf.Notes
	alone, _ := newBlocks(&notes, &conf.Block{Keys: b.Keys, Stanzas: append(b.Named("root"), s)})
	alone[0].checkDirective("root")
	notes = nil
	alone[0].checkDirective(s.Name())
	if errors := notes.Of(conf.Error); len(errors) > 0 {
		return errors[0].Text, true
	}
	return "", false
}

// block is a server block that is being checked.
type block struct {
	*conf.Block
	notes *conf.Notes
	// server has the keys that CoreDNS can take. If hasStandInKey, it has "." for the others, or for the lack of any.
	server        caddyfile.ServerBlock
	hasStandInKey bool
	addresses     []address
	// controller is that of the instance which has all the blocks.
	controller *caddy.Controller
	// incomplete holds the directives that could not be set up as they are written.
	incomplete map[string]bool
}

// newBlocks checks the keys, and puts the blocks in one instance.
func newBlocks(notes *conf.Notes, written ...*conf.Block) (blocks []*block, servers []caddyfile.ServerBlock) {
	for _, w := range written {
		b := &block{Block: w, notes: notes, incomplete: map[string]bool{}}
		b.checkKeys()
		b.server.Tokens = map[string][]caddyfile.Token{}
		for _, s := range b.Stanzas {
			b.server.Tokens[s.Name()] = append(b.server.Tokens[s.Name()], s.Tokens()...)
		}
		blocks, servers = append(blocks, b), append(servers, b.server)
	}
	controllers, _ := newInstance(servers...) // it has taken each key alone
	for i, b := range blocks {
		b.controller = controllers[i]
	}
	return blocks, servers
}

func (b *block) checkKeys() {
	for _, key := range b.Keys {
		switch addresses, err := addressesOf(key); {
		case key.Unset != "":
			b.notes.Add(key.Place, conf.Warning, "$%s is not set here, so this block's zone and port are not checked", key.Unset)
		case err != nil:
			b.notes.Add(key.Place, conf.Error, "%v", err)
		default:
			b.server.Keys, b.addresses = append(b.server.Keys, key.Text), append(b.addresses, addresses...)
		}
	}
	if b.hasStandInKey = b.Partial() || len(b.server.Keys) < len(b.Keys); b.hasStandInKey {
		b.server.Keys = append(b.server.Keys, ".")
	}
}

// checkNames finds unknown directives, and known ones that CoreDNS would take for a zone.
func (b *block) checkNames() {
	for _, s := range b.Stanzas {
		switch name := s[0]; {
		case name.Unset != "":
			b.notes.Add(name.Place, conf.Warning, "$%s is not set here, so this stanza is not checked", name.Unset)
		case !slices.Contains(dnsserver.Directives, name.Text):
			b.notes.Add(name.Place, conf.Error, "unknown directive %q; %s", name.Text, explainUnknown(s))
		}
	}
	if b.Partial() || b.Ends != nil {
		return
	}
	switch first := b.Keys[0]; {
	case first.Source.HoldsBlocks() && !strings.ContainsAny(first.Text, ".:"):
		b.notes.Add(first.Place, conf.Error, "%q is outside any server block, so CoreDNS takes it for a zone; "+
			"a .server file holds blocks such as example.org { ... }, and bare stanzas go in a .override file", first.Text)
	case first.Text == "}" || slices.Contains(dnsserver.Directives, first.Text):
		b.notes.Add(first.Place, conf.Warning, "%q is outside any server block, so CoreDNS takes it for a zone", first.Text)
	}
}

// checkDirective sets up each stanza on its own, so that one hides no other. Then it sets them
// up as CoreDNS does, all at once and among the other blocks, which finds what lies between them.
func (b *block) checkDirective(directive string) {
	// asWritten has only stand-ins in place of what is written. sound also lacks the options that failed.
	var asWritten, sound []conf.Stanza
	var previousEnd conf.Place
	notesBefore, isKnown := len(*b.notes), true
	for _, s := range b.Named(directive) {
		if s[0].Unset != "" {
			continue
		}
		if reason, found := hazard(s); found {
			b.notes.Add(s[0].Place, conf.NotChecked, "%s: %s", directive, reason)
			b.incomplete[directive] = true
			continue
		}
		if directive == "forward" && previousEnd == s[0].Place {
			b.notes.Add(s[0].Place, conf.Error, "forward: this line is imported twice in a row, so CoreDNS takes the second copy for more upstreams")
			continue
		}
		settable := b.withStandIns(s)
		asWritten, previousEnd = append(asWritten, settable), s[len(s)-1].Place
		rest, isSound := b.checkStanza(settable, s.Args().HasUnset())
		if isSound {
			sound = append(sound, rest)
		}
		if variableMatters := settable.HasUnset() || s.HasUnset() && len(rest) < len(settable); variableMatters || !isSound {
			isKnown = false
		}
	}
	if len(asWritten) == 0 {
		return
	}
	if !isKnown || (*b.notes)[notesBefore:].Failed() {
		b.incomplete[directive] = true
	} else if b.checkTogether(b.controller, asWritten) {
		return
	}
	// What could not be set up as it is written stays away from the other blocks, where it might raise a false alarm.
	if len(sound) > 1 {
		b.checkTogether(b.scratch(), sound)
	}
}

// checkTogether reports false if the set-up stopped for want of what the pod has.
func (b *block) checkTogether(c *caddy.Controller, stanzas []conf.Stanza) (finished bool) {
	together := slices.Concat(stanzas...)
	result := setUp(c, together)
	if result.err == nil || onlyInPod(result.err, together) {
		return result.err == nil
	}
	b.incomplete[together.Name()] = true
	at, cause, _ := locate(result.err.Error(), together)
	if len(stanzas) > 1 {
		// The plugin stopped in or after the last stanza that begins at or before its cursor.
		at, cause = stanzas[1][0].Place, cause+" (the first is at "+together[0].String()+")"
		for _, s := range stanzas[1:] {
			if s[0].File == result.cursor.File && s[0].Line <= result.cursor.Line {
				at = s[0].Place
			}
		}
	}
	b.notes.Add(at, conf.Error, "%s: %s", together.Name(), cause)
	return true
}

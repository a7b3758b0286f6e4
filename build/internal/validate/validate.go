// Package validate checks a Corefile by running its plugins' own set-up functions, and nothing after them.
// It takes over the standard logger meanwhile, so calls must not overlap.
package validate

import (
	"slices"
	"strings"
	"time"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/autopath"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/express"
)

// File returns what is wrong with a Corefile, and what could not be checked.
func File(f *conf.File) conf.Notes {
	var notes conf.Notes
	if len(f.Blocks) == 0 && len(f.Unseen) == 0 && !f.Source.HoldsBlocks() {
		notes.Add(conf.Place{File: f.Source.Name}, conf.Error, "there is no server block, so CoreDNS would serve nothing")
	}
	blocks := make([]*block, len(f.Blocks))
	for i, b := range f.Blocks {
		blocks[i] = newBlock(b, &notes)
	}
	whole := newInstance(blocks...)
	for _, b := range blocks {
		b.check(whole)
	}
	checkListeners(whole, &notes)
	for _, b := range blocks {
		b.checkStartUp(whole)
	}
	return notes
}

// Refusal returns the first error that a stanza would give in a block.
func Refusal(b *conf.Block, s conf.Stanza) (cause string, refused bool) {
	var notes conf.Notes
	alone := newBlock(&conf.Block{Keys: b.Keys, Stanzas: append(b.Named("root"), s)}, new(conf.Notes))
	whole := newInstance(alone)
	alone.checkDirective(whole, "root")
	alone.notes = &notes
	alone.checkDirective(whole, s.Name())
	if errors := notes.Of(conf.Error); len(errors) > 0 {
		return errors[0].Text, true
	}
	return "", false
}

// block is a server block that is being checked.
type block struct {
	*conf.Block
	notes *conf.Notes
	// keys are those that CoreDNS can take, with stand-ins for the others.
	keys []string
	// hasStandInKey is whether some key could not be taken as it is written.
	hasStandInKey bool
	// incomplete holds the directives that could not be set up as they are written.
	incomplete map[string]bool
	tokens     func() map[string][]caddyfile.Token
}

func (b *block) check(whole *instance) {
	for _, s := range b.Stanzas {
		switch name := s[0]; {
		case name.Unset != "":
			b.notes.Add(name.Place, conf.Warning, "$%s is not set here, so this stanza is not checked", name.Unset)
		case !slices.Contains(dnsserver.Directives, name.Text):
			b.notes.Add(name.Place, conf.Error, "unknown directive %q; %s", name.Text, explainUnknown(s))
		}
	}
	for _, directive := range dnsserver.Directives {
		b.checkDirective(whole, directive)
	}
}

// checkDirective sets up each stanza on its own, so that one hides no other. Then it sets them
// up as CoreDNS does, all at once and among the other blocks, which finds what lies between them.
func (b *block) checkDirective(whole *instance, directive string) {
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
		b.warnOfUnset(s)
		settable := b.withStandIns(s)
		asWritten, previousEnd = append(asWritten, settable), s[len(s)-1].Place
		rest, isSound := b.checkStanza(whole, settable, hasUnset(s.Args()))
		if isSound {
			sound = append(sound, rest)
		}
		if variableMatters := hasUnset(settable) || hasUnset(s) && len(rest) < len(settable); variableMatters || !isSound {
			isKnown = false
		}
	}
	if len(asWritten) == 0 {
		return
	}
	if !isKnown || (*b.notes)[notesBefore:].Failed() {
		b.incomplete[directive] = true
	} else if b.checkTogether(whole, asWritten) {
		return
	}
	// What could not be set up as it is written stays away from the other blocks, where it might raise a false alarm.
	if len(sound) > 1 {
		b.checkTogether(whole.scratch(b), sound)
	}
}

// checkTogether reports false if the set-up stopped for want of what the pod has.
func (b *block) checkTogether(in *instance, stanzas []conf.Stanza) (finished bool) {
	together := slices.Concat(stanzas...)
	result := in.setUp(b, together)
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

// checkStartUp finds what passes set-up in stock plugins, and fails in their start-up hooks.
func (b *block) checkStartUp(whole *instance) {
	mayHaveRecords := len(b.Named("kubernetes", "clusterrecords")) > 0 || len(b.Unseen) > 0 || b.Partial()
	for _, s := range b.Named("k8s_external") {
		if !mayHaveRecords {
			b.notes.Add(s[0].Place, conf.Error, "k8s_external: it needs clusterrecords or kubernetes in its server block")
		}
	}
	for _, s := range b.Named("autopath") {
		for _, arg := range s.Args() {
			name, isPlugin := strings.CutPrefix(arg.Text, "@")
			handler := whole.config(b).Handler(name)
			if _, givesPaths := handler.(autopath.AutoPather); isPlugin && handler != nil && !givesPaths {
				b.notes.Add(arg.Place, conf.Error, "autopath: %s has no search paths to give; write @kubernetes or a file", name)
			}
		}
	}
	for _, s := range b.Named("kubernetes") {
		if option, found := s.Last("startup_timeout"); found && len(option) > 1 {
			if d, err := time.ParseDuration(option[1].Text); err == nil && d <= 0 {
				b.notes.Add(option[0].Place, conf.Error, "kubernetes: startup_timeout must be above 0, or CoreDNS crashes as it starts")
			}
		}
	}
}

// Reuse says which replies express would not reuse, and why. It is for a Corefile without errors.
func Reuse(f *conf.File) (notes conf.Notes) {
	blocks := make([]*block, len(f.Blocks))
	for i, b := range f.Blocks {
		if b.Partial() {
			return nil // the rest of its block is in another file
		}
		blocks[i] = newBlock(b, new(conf.Notes))
	}
	express.Explain(serverBlocks(blocks), func(file string, line int, text string) {
		notes.Add(conf.Place{File: file, Line: line}, conf.Speed, "%s", text)
	})
	return notes
}

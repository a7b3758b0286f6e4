// Package validate checks a Corefile by running its plugins' own set-up functions, and nothing after them.
// It takes over the standard logger meanwhile, so calls must not overlap.
package validate

import (
	"slices"
	"time"

	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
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
	b.checkStartUp()
}

// checkDirective sets up each stanza on its own, and then all together, as CoreDNS does.
func (b *block) checkDirective(whole *instance, directive string) {
	var together conf.Stanza
	var stanzas []conf.Stanza
	for _, s := range b.Named(directive) {
		if s[0].Unset != "" {
			continue
		}
		if reason, found := hazard(s); found {
			b.notes.Add(s[0].Place, conf.NotChecked, "%s: %s", directive, reason)
			b.incomplete[directive] = true
			continue
		}
		if directive == "forward" && len(together) > 0 && together[len(together)-1].Place == s[0].Place {
			b.notes.Add(s[0].Place, conf.Error, "forward: this line is imported twice in a row, so CoreDNS takes the second copy for more upstreams")
			continue
		}
		if s, sound := b.checkStanza(whole, s); sound {
			together, stanzas = append(together, s...), append(stanzas, s)
		}
	}
	if len(stanzas) == 0 {
		return
	}
	if result := whole.setUp(b, together); result.err != nil && len(stanzas) > 1 && !onlyInPod(result.err, together) {
		// The plugin stopped in or after the last stanza that begins at or before its cursor.
		culprit := stanzas[1]
		for _, s := range stanzas[1:] {
			if s[0].File == result.cursor.File && s[0].Line <= result.cursor.Line {
				culprit = s
			}
		}
		_, cause, _ := locate(result.err.Error(), together)
		b.notes.Add(culprit[0].Place, conf.Error, "%s: %s (the first is at %s)", directive, cause, stanzas[0][0].Place)
		b.incomplete[directive] = true
	}
}

// checkStartUp finds what passes set-up in stock plugins, and fails in their start-up hooks.
func (b *block) checkStartUp() {
	mayHaveRecords := len(b.Named("kubernetes", "clusterrecords")) > 0 || len(b.Unseen) > 0 || b.Partial()
	for _, s := range b.Named("k8s_external") {
		if !mayHaveRecords {
			b.notes.Add(s[0].Place, conf.Error, "k8s_external: it needs clusterrecords or kubernetes in its server block")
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

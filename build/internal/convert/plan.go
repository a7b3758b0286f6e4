package convert

import (
	"slices"

	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/conversion"
)

// plan is what a plugin wants done with a stanza.
type plan struct {
	conversion.Plan
	stanza conf.Stanza
	// lines are the directive with its arguments, and then each option. The Plan's edits refer to them.
	lines []conf.Option
}

// planOf asks the plugins, through conversion.Convert or conversion.Revert, and reports whether the stanza concerns one.
func planOf(s conf.Stanza, ask func([][]conversion.Word) (conversion.Plan, bool)) (p plan, found bool) {
	p.stanza = s
	p.lines = append([]conf.Option{conf.Option(s[:1+len(s.Args())])}, s.Options()...)
	words := make([][]conversion.Word, len(p.lines))
	for i, line := range p.lines {
		for _, w := range line {
			words[i] = append(words[i], conversion.Word{Text: w.Text, Written: w.Raw, FromEnvironment: w.Variable})
		}
	}
	p.Plan, found = ask(words)
	return p, found
}

func (p plan) droppedWords() (words []conf.Word) {
	for _, drop := range p.Drops {
		words = append(words, p.lines[drop.Line][drop.From:drop.To]...)
	}
	return words
}

func (p plan) addedOptions() (options []string) {
	for _, addition := range p.Additions {
		options = append(options, addition.Text)
	}
	return options
}

// changesLines reports whether an option comes or goes, which may call for braces or leave them empty.
func (p plan) changesLines() bool {
	for _, drop := range p.Drops {
		if drop.From == 0 {
			return true
		}
	}
	return len(p.Additions) > 0
}

// apply carries out a plan, and reports it. The added options are left for Editor.Finish to write.
func (r *rewrite) apply(p plan) {
	directive := p.stanza[0]
	r.editor.Replace(p.Directive, directive)
	r.notes.Add(directive.Place, conf.Changed, "%s becomes %s: %s", directive.Text, p.Directive, p.Effect)

	for _, drop := range p.Drops {
		if words := p.lines[drop.Line][drop.From:drop.To]; editable(words...) {
			r.editor.Remove(words)
			r.notes.Add(words[0].Place, conf.Dropped, "%s: %s", conf.Written(words), drop.Note)
		}
	}
	for _, change := range p.Replacements {
		if words := p.lines[change.Line][change.From:change.To]; editable(words...) {
			r.editor.Replace(change.Text, words...)
			r.notes.Add(words[0].Place, conf.Changed, "%s becomes %s: %s", conf.Written(words), change.Text, change.Note)
		}
	}
	for _, addition := range p.Additions {
		r.notes.Add(directive.Place, conf.Changed, "%s is added, since %s", addition.Text, addition.Note)
	}
	for _, warning := range p.Warnings {
		r.notes.Add(p.lines[warning.Line][0].Place, conf.Warning, "%s", warning.Note)
	}
}

// whyRecordsStay returns how the two plugins would read the stanza's layout differently, or "".
func whyRecordsStay(s conf.Stanza) string {
	if option, found := s.Last("fallthrough"); found && len(option) == 1 && s.EndsOnLineOf(option) {
		return "it takes the brace after fallthrough for a zone, so nothing falls through, whereas everything would in " +
			ourRecords + "; move the brace to a line of its own, or remove fallthrough"
	}
	return ""
}

// isClusterDomain reports whether a word is the only forward zone, which no pod that serves can leave empty.
func isClusterDomain(s conf.Stanza, word conf.Word) bool {
	return s.Name() == stockRecords && slices.Contains(s.Args(), word) && !slices.ContainsFunc(s.Args(), func(other conf.Word) bool {
		return other != word && !zonesOverlap(plugin.Host(other.Text).NormalizeExact(), plugin.Zones{"arpa."})
	})
}

func (r *rewrite) warnOfUnsetZones(s conf.Stanza) {
	for _, zone := range s.Args() {
		if zone.Unset != "" {
			r.notes.Add(zone.Place, conf.Warning, "the pod must set $%s, since %s refuses an empty zone", zone.Unset, ourRecords)
		}
	}
}

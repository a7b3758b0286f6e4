package convert

import (
	"slices"

	"github.com/coredns/coredns/plugin"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/build/internal/validate"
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
	p.lines = append([]conf.Option{s[:1+len(s.Args())]}, s.Options()...)
	words := make([][]conversion.Word, len(p.lines))
	for i, line := range p.lines {
		for _, w := range line {
			words[i] = append(words[i], conversion.Word{Text: w.Text, Written: w.Raw, FromEnvironment: w.Variable})
		}
	}
	p.Plan, found = ask(words)
	return p, found
}

func (p plan) wordsOf(edit conversion.Edit) conf.Stanza { return p.lines[edit.Line][edit.From:edit.To] }

// apply carries out a plan, and reports it. It returns the options to add, which are left for Editor.Finish to write.
func (r *rewrite) apply(p plan) (options []string) {
	directive := p.stanza[0]
	r.editor.Replace(p.Directive, directive)
	r.notes.Add(directive.Place, conf.Changed, "%s becomes %s: %s", directive.Text, p.Directive, p.Effect)

	for _, edit := range p.Edits {
		switch words := p.wordsOf(edit); {
		case !words.Editable():
		case edit.Text == "":
			r.editor.Remove(words)
			r.notes.Add(words[0].Place, conf.Dropped, "%s: %s", conf.Written(words), edit.Note)
		default:
			r.editor.Replace(edit.Text, words...)
			r.notes.Add(words[0].Place, conf.Changed, "%s becomes %s: %s", conf.Written(words), edit.Text, edit.Note)
		}
	}
	for _, addition := range p.Additions {
		options = append(options, addition.Text)
		r.notes.Add(directive.Place, conf.Changed, "%s is added, since %s", addition.Text, addition.Note)
	}
	for _, warning := range p.Warnings {
		r.notes.Add(p.lines[warning.Line][0].Place, conf.Warning, "%s", warning.Note)
	}
	return options
}

// whyStays returns what stops a stanza from becoming one of ours, or "".
func (r *rewrite) whyStays(b *conf.Block, p plan) string {
	s := p.stanza
	var edited []conf.Word
	for _, edit := range p.Edits {
		edited = append(edited, p.wordsOf(edit)...)
	}
	isInside := func(w conf.Word) bool { return w.Beside(s[0]) && s[0].Line <= w.Line && w.Line <= s[len(s)-1].Line }

	switch fallThrough, rerouting := s.Last("fallthrough"), r.whyForwardStays(b, s); {
	case p.Obstacle != "":
		return p.Obstacle
	case rerouting != "":
		return rerouting
	case s.Name() == stockRecords && len(fallThrough) == 1 && s.EndsOnLineOf(fallThrough):
		return "it takes the brace after fallthrough for a zone, so nothing falls through, whereas everything would in " +
			ourRecords + "; move the brace to a line of its own, or remove fallthrough"
	case !s.Editable():
		return "it is in an imported file, which is not printed; convert that file too"
	case s[0].Variable:
		return "its name comes from the environment"
	case slices.ContainsFunc(edited, func(w conf.Word) bool { return !w.Beside(s[0]) }):
		return "an option that it imports would have to change, and other stanzas may import that too"
	case slices.ContainsFunc(b.Unseen, isInside):
		return "it imports options that are not here, and " + p.Directive + " may not take them"
	}
	return whyRefused(b, s, s.Without(edited).With(s[0], p.Directive))
}

// whyRefused asks our plugin's own set-up, so that no Corefile is turned into one that we refuse.
func whyRefused(b *conf.Block, s, converted conf.Stanza) string {
	if cause, refused := validate.Refusal(b, converted); refused {
		return "the result would be refused: " + cause
	}
	for _, w := range converted {
		if w.Unset == "" || isClusterDomain(s, w) {
			continue
		}
		// Where stock starts without the variable, the pod may not set it either.
		if _, needed := validate.Refusal(b, s.With(w, w.Text)); !needed {
			if cause, refused := validate.Refusal(b, converted.With(w, w.Text)); refused {
				return "if the pod does not set $" + w.Unset + " the result would be refused; set it as the pod does, and convert again: " + cause
			}
		}
	}
	return ""
}

// isClusterDomain reports whether a word is the only forward zone, which no pod that serves can leave empty.
func isClusterDomain(s conf.Stanza, word conf.Word) bool {
	return s.Name() == stockRecords && slices.Contains(s.Args(), word) && !slices.ContainsFunc(s.Args(), func(other conf.Word) bool {
		return other != word && !zonesOverlap(plugin.Host(other.Text).NormalizeExact(), plugin.Zones{"arpa."})
	})
}

package corefile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Word is a token of a stanza that is being rewritten.
type Word struct {
	// Text is what set-up would see. Written is what the file has, and so shows no value from the environment.
	Text, Written   string
	FromEnvironment bool
}

// Plan is what -convert or -revert is to do with one stanza.
type Plan struct {
	// Obstacle, if set, is why the other plugin cannot take over. Then -convert keeps the stanza, and -revert drops it.
	Obstacle string
	// Directive is the stanza's new name, and Effect is what the operator will notice.
	Directive, Effect string
	// DefaultTTL is the TTL of the plugin's own records, unless a ttl option sets another.
	DefaultTTL int

	Drops, Replacements, Additions, Warnings []Edit
}

// Edit concerns the words From up to To of a line. Line 0 is the directive with its arguments.
type Edit struct {
	Line, From, To int
	Text, Note     string
}

// Rewrite is a stanza, for which rules draw up a Plan.
type Rewrite struct {
	stanza [][]Word
	plan   Plan
}

// Args returns the words between the directive and the braces.
func (s *Rewrite) Args() []Word { return s.stanza[0][1:] }

// Lines returns the lines of one option, in order.
func (s *Rewrite) Lines(option string) (lines []Line) {
	for i, words := range s.stanza {
		if i > 0 && words[0].Text == option {
			lines = append(lines, Line{Name: option, Args: words[1:], rewrite: s, index: i})
		}
	}
	return lines
}

// SetEffect says what the operator will notice once the other plugin has taken over.
func (s *Rewrite) SetEffect(effect string) { s.plan.Effect = effect }

// SetDefaultTTL lets the tools compare the TTL of the plugin's records with the limits of cache.
func (s *Rewrite) SetDefaultTTL(seconds int) { s.plan.DefaultTTL = seconds }

// Refuse says why the other plugin cannot take over. The first reason counts.
func (s *Rewrite) Refuse(reason string) { s.plan.Obstacle = cmp.Or(s.plan.Obstacle, reason) }

// Add writes an option at the end of the stanza.
func (s *Rewrite) Add(option, reason string) {
	s.plan.Additions = append(s.plan.Additions, Edit{Text: option, Note: reason})
}

// Warn adds a warning about the stanza as a whole.
func (s *Rewrite) Warn(format string, args ...any) { Line{rewrite: s}.Warn(format, args...) }

// Line is one line of an option.
type Line struct {
	Name string
	Args []Word

	rewrite *Rewrite
	index   int
}

// Value returns the arguments as set-up would see them, with spaces between.
func (l Line) Value() string { return l.joinArgs(func(w Word) string { return w.Text }) }

// WrittenValue returns the arguments as the file has them, with spaces between.
func (l Line) WrittenValue() string { return l.joinArgs(func(w Word) string { return w.Written }) }

func (l Line) joinArgs(text func(Word) string) string {
	texts := make([]string, len(l.Args))
	for i, arg := range l.Args {
		texts[i] = text(arg)
	}
	return strings.Join(texts, " ")
}

// FromEnvironment reports whether the pod may see another value.
func (l Line) FromEnvironment() bool {
	return slices.ContainsFunc(l.Args, func(w Word) bool { return w.FromEnvironment })
}

// Drop removes the line.
func (l Line) Drop(reason string) { l.edit(&l.rewrite.plan.Drops, 0, 1+len(l.Args), "", reason) }

// DropArgsAfter removes all but the first few arguments.
func (l Line) DropArgsAfter(count int, reason string) {
	if len(l.Args) > count {
		l.edit(&l.rewrite.plan.Drops, 1+count, 1+len(l.Args), "", reason)
	}
}

// Rename changes the option's name, and keeps its arguments.
func (l Line) Rename(name, reason string) { l.edit(&l.rewrite.plan.Replacements, 0, 1, name, reason) }

// SetValue changes the arguments.
func (l Line) SetValue(value, reason string) {
	l.edit(&l.rewrite.plan.Replacements, 0, 1+len(l.Args), l.Name+" "+value, reason)
}

// Warn adds a warning about the line.
func (l Line) Warn(format string, args ...any) {
	l.edit(&l.rewrite.plan.Warnings, 0, 1, "", fmt.Sprintf(format, args...))
}

func (l Line) edit(list *[]Edit, from, to int, text, note string) {
	*list = append(*list, Edit{Line: l.index, From: from, To: to, Text: text, Note: note})
}

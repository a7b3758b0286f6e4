package corefile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/coredns/caddy"
)

// Convertible is the option table of a plugin that takes the place of a stock one.
// A bare Option does not compile in it: each must say what -convert and -revert do with it.
type Convertible[C any] map[string]ConvertibleOption[C]

// ConvertibleOption comes from an Option's Unchanged, DroppedByRevert or Rewritten.
type ConvertibleOption[C any] struct {
	option          Option[C]
	convert, revert Rule
}

// Rule rewrites one option. It gets all the lines of that option in a stanza.
// It also runs when there is none, so that it can make up for a default that differs from stock's.
type Rule func(s *Rewrite, lines []Line)

// Unchanged is for an option that both flags leave as it is written.
func (o Option[C]) Unchanged() ConvertibleOption[C] { return o.Rewritten(Keep, Keep) }

// DroppedByRevert is for an option that stock lacks. The text tells the operator what is lost.
func (o Option[C]) DroppedByRevert(loss string) ConvertibleOption[C] {
	return o.Rewritten(Keep, Drop(loss))
}

// Rewritten is for an option that has a rule for -convert and one for -revert.
func (o Option[C]) Rewritten(convert, revert Rule) ConvertibleOption[C] {
	return ConvertibleOption[C]{o, convert, revert}
}

// Keep is the Rule that changes nothing.
func Keep(*Rewrite, []Line) {}

// Drop returns the Rule that removes an option.
func Drop(reason string) Rule {
	return func(_ *Rewrite, lines []Line) {
		for _, line := range lines {
			line.Drop(reason)
		}
	}
}

// ParseBlock is that of Options.
func (table Convertible[C]) ParseBlock(c *caddy.Controller, config C, at Places) error {
	options := make(Options[C], len(table))
	for word, entry := range table {
		options[word] = entry.option
	}
	return options.ParseBlock(c, config, at)
}

// Counterpart says how a stanza as a whole moves between one of our plugins and a stock one.
type Counterpart struct {
	Ours, Stock string
	// Convert and Revert see to the arguments, and say what changes. They run before the options' rules.
	Convert, Revert func(*Rewrite)
}

// converters and reverters hold what each flag does, by the directive that it finds. Only init functions write them.
var converters, reverters = map[string]func(*Rewrite){}, map[string]func(*Rewrite){}

// Register makes a plugin known to -convert and -revert.
func (table Convertible[C]) Register(plugin Counterpart) {
	words := slices.Sorted(maps.Keys(table))
	converters[plugin.Stock] = func(s *Rewrite) {
		s.plan.Directive = plugin.Ours
		plugin.Convert(s)
		for _, word := range words {
			table[word].convert(s, s.Lines(word))
		}
	}
	reverters[plugin.Ours] = func(s *Rewrite) {
		s.plan.Directive = plugin.Stock
		plugin.Revert(s)
		for _, word := range words {
			table[word].revert(s, s.Lines(word))
		}
	}
}

// RegisterWithoutCounterpart has -revert drop a plugin's stanzas. The advice tells the operator what follows from that.
func RegisterWithoutCounterpart(directive, advice string) {
	reverters[directive] = func(s *Rewrite) { s.Refuse("stock CoreDNS has no such plugin; " + advice) }
}

// Convert returns how a stock stanza becomes ours, if a plugin takes its place.
// The stanza's first line is the directive with its arguments, and each further line is an option.
func Convert(stanza [][]Word) (Plan, bool) { return planWith(converters, stanza) }

// Revert returns how a stanza becomes a stock one, if it is ours.
func Revert(stanza [][]Word) (Plan, bool) { return planWith(reverters, stanza) }

func planWith(rules map[string]func(*Rewrite), stanza [][]Word) (Plan, bool) {
	rule, found := rules[stanza[0][0].Text]
	if !found {
		return Plan{}, false
	}
	s := &Rewrite{stanza: stanza}
	rule(s)
	return s.plan, true
}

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

	// Edits replace words, or with no Text drop them.
	Edits, Additions, Warnings []Edit
}

// Edit concerns the words From up to To of a line. Line 0 is the directive with its arguments.
type Edit struct {
	Line, From, To int
	Text, Note     string
}

// DropsLine reports whether a whole option goes.
func (e Edit) DropsLine() bool { return e.From == 0 && e.Text == "" }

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
func (l Line) Drop(reason string) { l.edit(&l.rewrite.plan.Edits, 0, 1+len(l.Args), "", reason) }

// DropArgsAfter removes all but the first few arguments.
func (l Line) DropArgsAfter(count int, reason string) {
	if len(l.Args) > count {
		l.edit(&l.rewrite.plan.Edits, 1+count, 1+len(l.Args), "", reason)
	}
}

// Rename changes the option's name, and keeps its arguments.
func (l Line) Rename(name, reason string) { l.edit(&l.rewrite.plan.Edits, 0, 1, name, reason) }

// SetValue changes the arguments.
func (l Line) SetValue(value, reason string) {
	l.edit(&l.rewrite.plan.Edits, 0, 1+len(l.Args), l.Name+" "+value, reason)
}

// Warn adds a warning about the line.
func (l Line) Warn(format string, args ...any) {
	l.edit(&l.rewrite.plan.Warnings, 0, 1, "", fmt.Sprintf(format, args...))
}

func (l Line) edit(list *[]Edit, from, to int, text, note string) {
	*list = append(*list, Edit{Line: l.index, From: from, To: to, Text: text, Note: note})
}

package corefile

import (
	"maps"
	"slices"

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

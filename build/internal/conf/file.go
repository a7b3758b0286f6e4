// Package conf reads a Corefile as CoreDNS does, but remembers where each word stands
// and what only a pod could fill in. So it can be reported on, and edited in place.
package conf

import (
	"slices"

	"github.com/coredns/caddy/caddyfile"
)

// File is a Corefile, with its imports followed.
type File struct {
	// Source is where it begins, and Imported holds the other sources that it imports.
	Source   *Source
	Imported []*Source
	Blocks   []*Block
	// Spare holds the snippets that nothing here imports, each as a partial block.
	Spare []*Block
	// Unseen are the imports, outside any block, of files that are not here.
	Unseen []Word
}

// Block is a server block.
type Block struct {
	Keys    []Word
	Stanzas []Stanza
	// Unseen are the imports, anywhere in the block, of files that are not here.
	Unseen []Word
	// Ends are the first key and the two braces, if the block has them.
	Ends Stanza

	// positions holds the indexes of each directive's stanzas, once Named has been called.
	positions map[string][]int
}

// Partial reports whether these are only some stanzas of a block that is written elsewhere.
func (b *Block) Partial() bool { return len(b.Keys) == 0 }

// Named returns the stanzas of the directives, in the order in which they are written.
func (b *Block) Named(directives ...string) (stanzas []Stanza) {
	if b.positions == nil {
		b.positions = map[string][]int{}
		for i, s := range b.Stanzas {
			b.positions[s.Name()] = append(b.positions[s.Name()], i)
		}
	}
	var positions []int
	for _, directive := range directives {
		positions = append(positions, b.positions[directive]...)
	}
	slices.Sort(positions)
	for _, i := range positions {
		stanzas = append(stanzas, b.Stanzas[i])
	}
	return stanzas
}

// Owns reports whether a stanza is written in the block itself, so that no other block can import it.
func (b *Block) Owns(s Stanza) bool {
	if b.Partial() {
		return !s[0].Imported()
	}
	return s[0].Beside(b.Keys[0])
}

// Stanza is a directive with its arguments and its braces, or some of those words.
type Stanza []Word

// Name returns the first word.
func (s Stanza) Name() string { return s[0].Text }

// Args returns the words between the directive and the braces.
func (s Stanza) Args() Stanza { return s[1:s.open()] }

// open returns the index of the opening brace, or the length. A brace in the directive's place opens nothing.
func (s Stanza) open() int {
	if i := slices.IndexFunc(s[1:], func(w Word) bool { return w.Text == "{" }); i >= 0 {
		return 1 + i
	}
	return len(s)
}

// close is like open, for the last closing brace.
func (s Stanza) close() int {
	for i, w := range slices.Backward(s) {
		if w.Text == "}" {
			return i
		}
	}
	return len(s)
}

// Option is a line between a stanza's braces.
type Option = Stanza

// Options returns the options with the given names, or with none given, all.
func (s Stanza) Options(names ...string) (options []Option) {
	for i, end, depth := s.open()+1, s.close(), 0; i < end; i++ {
		if len(options) == 0 || depth == 0 && !s[i].continuesLineOf(s[i-1]) {
			options = append(options, nil)
		}
		options[len(options)-1] = append(options[len(options)-1], s[i])
		depth += nesting(s[i])
	}
	return slices.DeleteFunc(options, func(o Option) bool { return len(names) > 0 && !slices.Contains(names, o.Name()) })
}

func nesting(w Word) int {
	switch w.Text {
	case "{":
		return 1
	case "}":
		return -1
	}
	return 0
}

// Last returns the last option of that name, which is the one that counts where they do not add up, or nil.
func (s Stanza) Last(name string) Option {
	if options := s.Options(name); len(options) > 0 {
		return options[len(options)-1]
	}
	return nil
}

// Value returns the first argument of the last option of that name.
func (s Stanza) Value(name string) (_ Word, found bool) {
	if option := s.Last(name); len(option) > 1 {
		return option[1], true
	}
	return Word{}, false
}

// Mentions reports whether any of the texts follows the directive. Some stock
// plugins take several options from one line, so Options may not show them all.
func (s Stanza) Mentions(texts ...string) bool {
	return slices.ContainsFunc(s[1:], func(w Word) bool { return slices.Contains(texts, w.Text) })
}

// HasVariable reports whether a word names an environment variable.
func (s Stanza) HasVariable() bool {
	return slices.ContainsFunc(s, func(w Word) bool { return w.Variable })
}

// HasUnset reports whether a word names one that has no value here.
func (s Stanza) HasUnset() bool {
	return slices.ContainsFunc(s, func(w Word) bool { return w.Unset != "" })
}

// Editable reports whether the words begin and end in one stretch of a text that is printed.
func (s Stanza) Editable() bool {
	first, last := s[0], s[len(s)-1]
	return first.Source.Printed && first.Source == last.Source && first.Beside(last)
}

// EndsOnLineOf reports whether the closing brace shares the option's line.
func (s Stanza) EndsOnLineOf(o Option) bool { return s[len(s)-1].continuesLineOf(o[len(o)-1]) }

// Without returns a copy that lacks the words.
func (s Stanza) Without(words []Word) Stanza {
	gone := map[ID]bool{}
	for _, w := range words {
		gone[w.ID()] = true
	}
	return slices.DeleteFunc(slices.Clone(s), func(w Word) bool { return gone[w.ID()] })
}

// With returns a copy in which one word has a fixed text.
func (s Stanza) With(word Word, text string) Stanza {
	s = slices.Clone(s)
	for i := range s {
		if s[i].ID() == word.ID() {
			s[i].Text, s[i].Unset = text, ""
		}
	}
	return s
}

// Tokens returns the stanza as a plugin's set-up takes it.
func (s Stanza) Tokens() []caddyfile.Token {
	tokens := make([]caddyfile.Token, len(s))
	for i, w := range s {
		tokens[i] = caddyfile.Token{File: w.File, Line: w.Line, Text: w.Text}
	}
	return tokens
}

package conf

import (
	"maps"
	"slices"
	"strings"
)

// Reader reads the Corefiles of one run. They share its limits, so that many keys cannot multiply them.
type Reader struct {
	// size and imports count what has been expanded so far.
	size, imports int
	files         map[string]*Source // by path
}

// Parse reads a Corefile, or several sources as one. Its notes are about syntax and imports; after an Error the File is nil.
func (r *Reader) Parse(sources ...*Source) (*File, Notes) {
	p := r.newParser(sources)
	for p.more() {
		p.readBlock()
	}
	for _, name := range slices.Sorted(maps.Keys(p.snippets)) {
		if p.used[name] || r.overLimit() {
			continue
		}
		// What is wrong in a snippet matters only once it is imported.
		spare := &parser{Reader: r, file: new(File), snippets: p.snippets, used: map[string]bool{}}
		spare.push(p.snippets[name], 0, 0)
		p.file.Spare = append(p.file.Spare, spare.readStanzas(new(Block)))
		if r.overLimit() {
			p.notes = append(p.notes, spare.notes.Of(Error)...)
		}
	}
	return p.finish()
}

// ParsePart is Parse for what a server block imports, which so holds only stanzas.
func (r *Reader) ParsePart(sources ...*Source) (*File, Notes) {
	p := r.newParser(sources)
	p.expanded.addLine(". {", Place{File: sources[0].Name})
	b := p.readStanzas(new(Block))
	if b.closing.Text != "" {
		p.notes.Add(b.closing.Place, Error, "this } has no opening brace, so it would close the server block that imports these stanzas")
	}
	p.expanded.addLine("}", p.previous.Place)
	p.file.Blocks = []*Block{b}
	return p.finish()
}

// parser finds the structure of a text that CoreDNS accepts. Whether it does, CoreDNS's own parser says.
type parser struct {
	*Reader
	file  *File
	notes Notes

	previous Word
	// pending has the next word last, so that an import moves no other word.
	pending  []Word
	expanded expansion

	snippets map[string][]Word
	used     map[string]bool
}

func (r *Reader) newParser(sources []*Source) *parser {
	p := &parser{Reader: r, file: &File{Source: sources[0]}, snippets: map[string][]Word{}, used: map[string]bool{}}
	for _, source := range slices.Backward(sources) {
		p.push(source.words(), 0, 0)
	}
	return p
}

// push makes words the next to be read.
func (p *parser) push(words []Word, via, depth int) {
	for _, w := range slices.Backward(words) {
		w.via, w.depth = via, depth
		p.pending = append(p.pending, w)
		p.size += len(w.Raw) + 1
	}
}

// fail ends the parsing with an error.
func (p *parser) fail(at Place, format string, args ...any) {
	p.notes.Add(at, Error, format, args...)
	p.pending = nil
}

func (p *parser) more() bool { return len(p.pending) > 0 }

func (p *parser) peek() Word { return p.pending[len(p.pending)-1] }

func (p *parser) next(text string) bool { return p.more() && p.peek().Text == text }

func (p *parser) pop() Word {
	w := p.peek()
	p.pending = p.pending[:len(p.pending)-1]
	return w
}

// take is pop for a word that is no part of an import line.
func (p *parser) take() Word {
	p.expanded.add(p.peek(), p.atLineStart())
	p.previous = p.pop()
	p.checkBraces(p.previous)
	return p.previous
}

func (p *parser) atLineStart() bool {
	return p.peek().File != p.previous.File || p.peek().Line > p.previous.lastLine
}

func (p *parser) readBlock() {
	b := &Block{Keys: p.readKeys()}
	if b.Braced = p.next("{"); b.Braced {
		p.take()
	}
	if name := Join(b.Keys); len(b.Keys) == 1 && strings.HasPrefix(name, "(") && strings.HasSuffix(name, ")") {
		p.snippets[name[1:len(name)-1]] = p.readSnippet()
		return
	}
	if p.readStanzas(b); !b.Partial() {
		p.file.Blocks = append(p.file.Blocks, b)
	} else if len(b.Stanzas) > 0 {
		p.notes.Add(b.Stanzas[0][0].Place, Warning, "this block names no zone, so CoreDNS ignores it")
	}
	if len(p.file.Blocks) > maxBlocks {
		p.fail(b.Keys[0].Place, "there are more than %d server blocks, which is the limit", maxBlocks)
	}
}

func (p *parser) readKeys() (keys []Word) {
	for mayBreak := true; p.more() && !p.next("{") && (mayBreak || !p.atLineStart()); {
		if p.next("import") && p.atLineStart() {
			p.file.Unseen = append(p.file.Unseen, p.followImport()...)
			continue
		}
		key := p.take()
		if key.Text, mayBreak = strings.CutSuffix(key.Text, ","); key.Text != "" || key.Unset != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

func (p *parser) readSnippet() (words []Word) {
	p.expanded.inSnippet = true
	defer func() { p.expanded.inSnippet = false }()
	for depth := 1; p.more(); words = append(words, p.previous) {
		if depth += nesting(p.take()); depth == 0 {
			break
		}
	}
	return words
}

func (p *parser) readStanzas(b *Block) *Block {
	for p.more() {
		switch {
		case p.next("}"):
			b.closing = p.take()
			return b
		case p.next("import"):
			b.Unseen = append(b.Unseen, p.followImport()...)
		default:
			b.Stanzas = append(b.Stanzas, p.readStanza(b))
		}
	}
	return b
}

func (p *parser) readStanza(b *Block) Stanza {
	s := Stanza{p.take()}
	for depth := 0; p.more() && (depth > 0 || p.next("{") || !p.atLineStart()); {
		if p.next("import") && p.atLineStart() {
			b.Unseen = append(b.Unseen, p.followImport()...)
			continue
		}
		s = append(s, p.take())
		depth += nesting(p.previous)
	}
	return s
}

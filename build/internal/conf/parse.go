package conf

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

// Reader reads the Corefiles of one run. They share its limits, so that many keys cannot multiply them.
type Reader struct {
	// size and imports count what has been expanded so far.
	size, imports int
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
	return p.checkSyntax("", "")
}

// ParsePart is Parse for what a server block imports, which so holds only stanzas.
func (r *Reader) ParsePart(sources ...*Source) (*File, Notes) {
	p := r.newParser(sources)
	p.file.Blocks = []*Block{p.readStanzas(new(Block))}
	if p.next("}") {
		p.fail(p.peek().Place, "this } has no opening brace, so it would close the server block that imports these stanzas")
	}
	return p.checkSyntax(". { ", "\n}")
}

// parser finds the structure of a text that CoreDNS accepts. Whether it does, CoreDNS's own parser says.
type parser struct {
	*Reader
	file     *File
	notes    Notes
	snippets map[string][]Word
	used     map[string]bool

	// pending has the next word last, so that an import moves no other word.
	pending  []Word
	previous Word
	// expanded is what has been taken, with the imports in place, and places are those of its lines. Left to follow
	// imports itself, CoreDNS's parser would not find a ConfigMap's keys, and would read any file without a limit.
	expanded               strings.Builder
	places                 []Place
	afterImport, inSnippet bool
	// glued is the first word that has a brace stuck to it.
	glued *Word
}

func (r *Reader) newParser(sources []*Source) *parser {
	p := &parser{Reader: r, file: &File{Source: sources[0]}, snippets: map[string][]Word{}, used: map[string]bool{}}
	for _, source := range slices.Backward(sources) {
		r.size += len(source.Text)
		p.push(scan(source), 0, 0)
	}
	return p
}

// push makes words the next to be read.
func (p *parser) push(words []Word, via, depth int) {
	for _, w := range slices.Backward(words) {
		w.via, w.depth = via, depth
		p.pending = append(p.pending, w)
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

func (p *parser) atLineStart() bool {
	return p.peek().File != p.previous.File || p.peek().Line > p.previous.lastLine()
}

func (p *parser) pop() Word {
	w := p.peek()
	p.pending = p.pending[:len(p.pending)-1]
	return w
}

// take is pop for a word that is no part of an import line, and so belongs to the expanded text.
func (p *parser) take() Word {
	startsLine := p.afterImport || p.atLineStart()
	w, separator := p.pop(), " "
	if startsLine {
		separator, p.places = "\n", append(p.places, w.Place)
	}
	for line := w.Line + 1; line <= w.lastLine(); line++ {
		p.places = append(p.places, Place{w.File, line})
	}
	if w.Text == "import" && !p.inSnippet {
		// This one was not followed, and CoreDNS's parser must not follow it either.
		p.expanded.WriteString(separator + "'import'")
	} else {
		p.expanded.WriteString(separator + w.Raw)
	}
	p.previous, p.afterImport = w, false
	p.checkBraces(w)
	return w
}

func (p *parser) readBlock() {
	b := new(Block)
	for mayBreak := true; p.more() && !p.next("{") && (mayBreak || !p.atLineStart()); {
		if p.next("import") && p.atLineStart() {
			p.followImport(&p.file.Unseen)
			continue
		}
		key := p.take()
		if key.Text, mayBreak = strings.CutSuffix(key.Text, ","); key.Text != "" || key.Unset != "" {
			b.Keys = append(b.Keys, key)
		}
	}
	var opening Word
	if p.next("{") {
		opening = p.take()
	}
	if name := Join(b.Keys); len(b.Keys) == 1 && strings.HasPrefix(name, "(") && strings.HasSuffix(name, ")") {
		p.snippets[name[1:len(name)-1]] = p.readSnippet()
		return
	}
	if p.readStanzas(b); p.next("}") {
		if closing := p.take(); opening.Text != "" && !b.Partial() {
			b.Ends = Stanza{b.Keys[0], opening, closing}
		}
	}
	if !b.Partial() {
		p.file.Blocks = append(p.file.Blocks, b)
	} else if len(b.Stanzas) > 0 {
		p.notes.Add(b.Stanzas[0][0].Place, Warning, "this block names no zone, so CoreDNS ignores it")
	}
	if len(p.file.Blocks) > maxBlocks {
		p.fail(b.Keys[0].Place, "there are more than %d server blocks, which is the limit", maxBlocks)
	}
}

func (p *parser) readSnippet() (words []Word) {
	p.inSnippet = true
	for depth := 1; p.more(); words = append(words, p.previous) {
		if depth += nesting(p.take()); depth == 0 {
			break
		}
	}
	p.inSnippet = false
	return words
}

// readStanzas stops before the block's closing brace.
func (p *parser) readStanzas(b *Block) *Block {
	for p.more() && !p.next("}") {
		if p.next("import") {
			p.followImport(&b.Unseen)
			continue
		}
		s := Stanza{p.take()}
		for depth := 0; p.more() && (depth > 0 || p.next("{") || !p.atLineStart()); {
			if p.next("import") && p.atLineStart() {
				p.followImport(&b.Unseen)
			} else {
				s = append(s, p.take())
				depth += nesting(p.previous)
			}
		}
		b.Stanzas = append(b.Stanzas, s)
	}
	return b
}

const gluedBrace = "the brace in %q is glued to a word, so CoreDNS does not take it for a brace; put a space or a line break between them"

// checkBraces finds a brace that lacks a space. At the end of a line an opening one is always a mistake.
// Elsewhere it may be part of a pattern, so it is an error only if the syntax turns out to be broken.
func (p *parser) checkBraces(w Word) {
	surplus := strings.Count(w.Raw, "{") - strings.Count(w.Raw, "}")
	switch {
	case surplus != 1 && surplus != -1 || len(w.Raw) == 1 || w.Raw[0] == '"':
	case surplus == 1 && strings.HasSuffix(w.Raw, "{") && (!p.more() || !p.peek().continuesLineOf(w)):
		p.notes.Add(w.Place, Error, gluedBrace, w.Raw)
	case p.glued == nil:
		p.glued = &w
	}
}

var caddyError = regexp.MustCompile(`(?s)^(?::(\d+) - )?(?:Error during parsing: )?(.*)`)

// checkSyntax has CoreDNS's parser judge the expanded text, with something around it.
func (p *parser) checkSyntax(before, after string) (*File, Notes) {
	if p.notes.Failed() {
		return nil, p.notes
	}
	_, err := caddyfile.Parse("", strings.NewReader(before+p.expanded.String()+after), nil)
	if err == nil {
		if p.glued != nil {
			p.notes.Add(p.glued.Place, Warning, gluedBrace, p.glued.Raw)
		}
		return p.file, p.notes
	}

	// The words begin on the second line.
	match := caddyError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	at := p.places[min(max(line-2, 0), len(p.places)-1)]
	if p.glued != nil {
		p.notes.Add(p.glued.Place, Error, gluedBrace, p.glued.Raw)
	}
	const most = 200 // a quote that is never closed makes one token of the rest of the file
	switch cause := match[2]; {
	case p.glued != nil && at == p.glued.Place:
	case len(cause) > most && strings.Contains(cause, "\n"):
		p.notes.Add(at, Error, "%q...; is a quote not closed?", cause[:most])
	case strings.Contains(cause, "Unexpected EOF") || strings.HasSuffix(cause, "expecting '}'"):
		p.notes.Add(at, Error, "%s; a brace or a quote on or above this line is not closed", cause)
	default:
		p.notes.Add(at, Error, "%s", cause)
	}
	return nil, p.notes
}

package conf

import (
	"io"
	"log"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

// Parse reads a Corefile. Its notes are about syntax and imports; after an Error the File is nil.
func Parse(name, text string) (*File, Notes) {
	p := newParser(name, text)
	for len(p.rest) > 0 {
		p.readBlock()
	}
	for _, name := range slices.Sorted(maps.Keys(p.snippets)) {
		if !p.used[name] {
			// What is wrong in a snippet matters only once it is imported.
			spare := &parser{file: p.file, rest: p.snippets[name], snippets: p.snippets, used: map[string]bool{}}
			p.file.Spare = append(p.file.Spare, spare.readStanzas(new(Block)))
		}
	}
	return p.finish("")
}

// ParsePart is Parse for a file that a server block imports, and which so holds only stanzas.
func ParsePart(name, text string) (*File, Notes) {
	p := newParser(name, text)
	p.file.Blocks = []*Block{p.readStanzas(new(Block))}
	return p.finish(". { ")
}

// parser finds the structure of a text that CoreDNS accepts. Whether it does, CoreDNS's own parser says.
type parser struct {
	file     *File
	previous Word
	rest     []Word
	notes    Notes

	snippets map[string][]Word
	used     map[string]bool
	imports  int
	// absent are the import lines that would stop CoreDNS's parser here, though not in the pod.
	absent [][]Word
}

func newParser(name, text string) *parser {
	return &parser{file: &File{Name: name, Text: text}, rest: scan(name, text), snippets: map[string][]Word{}, used: map[string]bool{}}
}

func (p *parser) take() Word {
	p.previous, p.rest = p.rest[0], p.rest[1:]
	return p.previous
}

func (p *parser) next(text string) bool { return len(p.rest) > 0 && p.rest[0].Text == text }

func (p *parser) atLineStart() bool {
	return p.rest[0].File != p.previous.File || p.rest[0].Line > p.previous.lastLine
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
}

func (p *parser) readKeys() (keys []Word) {
	for mayBreak := true; len(p.rest) > 0 && !p.next("{") && (mayBreak || !p.atLineStart()); {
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
	for depth := 1; len(p.rest) > 0; words = append(words, p.previous) {
		if depth += nesting(p.take()); depth == 0 {
			break
		}
	}
	return words
}

func (p *parser) readStanzas(b *Block) *Block {
	for len(p.rest) > 0 {
		switch {
		case p.next("}"):
			p.take()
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
	for depth := 0; len(p.rest) > 0 && (depth > 0 || p.next("{") || !p.atLineStart()); {
		if p.next("import") && p.atLineStart() {
			b.Unseen = append(b.Unseen, p.followImport()...)
			continue
		}
		s = append(s, p.take())
		depth += nesting(p.previous)
	}
	return s
}

var caddyError = regexp.MustCompile(`(?s)^(.*?):(\d+) - (?:Error during parsing: )?(.*)`)

// finish has CoreDNS's parser judge the text, which for a part goes between opening and a closing brace.
func (p *parser) finish(opening string) (*File, Notes) {
	if len(p.notes.Of(Error)) > 0 {
		return nil, p.notes
	}
	text := []byte(p.file.Text)
	for _, line := range p.absent {
		if line[0].File == p.file.Name {
			start, end := line[0].start, line[len(line)-1].end
			copy(text[start:], strings.Repeat(" ", end-start))
		}
	}
	if opening != "" {
		text = slices.Concat([]byte(opening), text, []byte("\n}"))
	}

	// It logs the imports that match nothing, which have their notes already.
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)
	_, err := caddyfile.Parse(p.file.Name, strings.NewReader(string(text)), nil)
	if err == nil || slices.ContainsFunc(p.absent, func(line []Word) bool { return isAbout(err, line[0].Place) }) {
		return p.file, p.notes
	}
	at, cause := Place{File: p.file.Name}, err.Error()
	if match := caddyError.FindStringSubmatch(cause); match != nil {
		at.File, cause = match[1], match[3]
		at.Line, _ = strconv.Atoi(match[2])
	}
	p.notes.Add(at, Error, "%s", explainSyntax(cause))
	return nil, p.notes
}

func explainSyntax(cause string) string {
	const most = 200 // a quote that is never closed makes one token of the rest of the file
	switch {
	case len(cause) > most && strings.Contains(cause, "\n"):
		return strconv.Quote(cause[:most]) + "...; is a quote not closed?"
	case strings.Contains(cause, "Unexpected EOF") || strings.HasSuffix(cause, "expecting '}'"):
		return cause + "; a brace or a quote on or above this line is not closed"
	}
	return cause
}

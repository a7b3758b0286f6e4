package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"regexp"
	"slices"
	"strings"
)

// Decoding takes some 40 times the size of a text, and a dump of a cluster is one List. So this file
// finds where documents and the items of Lists start, and each of those is decoded alone.

// document is a part of a file that holds one value: an object, a List, or an array of those.
type document struct {
	text   []byte
	line   int
	format format
}

type format int

const (
	inJSON format = iota
	inYAML
	inYAMLItem // a sequence of one element, which is the value
)

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

// from returns the rest of d from an offset on.
func (d document) from(offset int) document {
	return document{d.text[offset:], d.line + countLines(d.text[:offset]), d.format}
}

func (d document) to(offset int) document { return document{d.text[:offset], d.line, d.format} }

func (d document) trimLeft(cutset string) document {
	return d.from(len(d.text) - len(bytes.TrimLeft(d.text, cutset)))
}

func (d document) startsWith(prefix string) bool { return bytes.HasPrefix(d.text, []byte(prefix)) }

// split yields the parts of d. Each but the first begins with a line that starts accepts.
func (d document) split(starts func(line []byte) bool) iter.Seq[document] {
	return func(yield func(document) bool) {
		rest, length := d, 0
		for line := range bytes.Lines(d.text) {
			if length > 0 && starts(line) {
				if !yield(rest.to(length)) {
					return
				}
				rest, length = rest.from(length), 0
			}
			length += len(line)
		}
		yield(rest)
	}
}

// isMarker reports whether a line starts with the marker as a word of its own.
func isMarker(line []byte, marker string) bool {
	rest, found := bytes.CutPrefix(line, []byte(marker))
	return found && (len(rest) == 0 || rest[0] <= ' ')
}

func (d document) yamlDocuments() iter.Seq[document] {
	return d.split(func(line []byte) bool { return isMarker(line, "---") })
}

// These find the items of a List as kubectl prints it with "-o yaml", also indented or bare, and with "-o kyaml".
var (
	blockItems = regexp.MustCompile(`^(?:\n?items:|---)?(?:[ \t]*(?:#.*)?\r?\n)*( *)-\s`)
	kyamlItems = regexp.MustCompile(`\n  items: \[\{\r?\n`)
)

// cutYAMLItems returns a List with its items left out, and the items, or nil. It goes by the layout alone.
func (d document) cutYAMLItems() (list document, items iter.Seq[document]) {
	// The lines stay where they are.
	without := func(start, end int, instead string) document {
		lines := bytes.Repeat([]byte("\n"), countLines(d.text[start:end]))
		return document{slices.Concat(d.text[:start], []byte(instead), lines, d.text[end:]), d.line, inYAML}
	}
	key := max(bytes.Index(d.text, []byte("\nitems:")), 0)
	if at := blockItems.FindSubmatchIndex(d.text[key:]); at != nil {
		start, end, indent := key+at[2], key+at[2], string(d.text[key+at[2]:key+at[3]])
		isItem := func(line []byte) bool { return isMarker(line, indent+"-") }
		for line := range bytes.Lines(d.text[start:]) {
			content := bytes.TrimSpace(line)
			if len(content) > 0 && content[0] != '#' && !isItem(line) && !bytes.HasPrefix(line, []byte(indent+" ")) {
				break
			}
			end += len(line)
		}
		d.format = inYAMLItem
		return without(start, end, " []"), d.to(end).from(start).split(isItem)
	}
	at, end := kyamlItems.FindIndex(d.text), bytes.LastIndex(d.text, []byte("\n  }]"))
	if at == nil || end < at[1] {
		return d, nil
	}
	return without(at[1], end, ""), func(yield func(document) bool) {
		for item := range d.to(end).from(at[0] + 1).split(func(line []byte) bool { return isMarker(line, "  }, {") }) {
			_, fields, _ := bytes.Cut(item.text, []byte("{"))
			if !yield(document{slices.Concat([]byte("{"), fields, []byte("\n}")), item.line, inYAML}) {
				return
			}
		}
	}
}

// rawJSON is a part of the text that Unmarshal was given. A json.RawMessage would be a copy, of a whole List.
type rawJSON []byte

func (r *rawJSON) UnmarshalJSON(text []byte) error {
	*r = text
	return nil
}

const jsonSpace = " \t\r\n"

// cutJSON returns the value that d starts with, and what follows it. Unlike a Decoder, it takes no List into a buffer.
func (d document) cutJSON() (first, rest document, err error) {
	end := len(d.text)
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(d.text, new(rawJSON))); ok {
		// To Unmarshal, the first byte after a whole value is an error too.
		if end = int(syntax.Offset) - 1; !json.Valid(d.text[:end]) {
			return first, rest, d.jsonError(syntax)
		}
	}
	return d.to(end), d.from(end), nil
}

func (d document) jsonError(syntax *json.SyntaxError) error {
	if strings.HasPrefix(syntax.Error(), "unexpected end") {
		return errorAt(d.line+countLines(bytes.TrimSpace(d.text)), "%w JSON: the file ends inside a value", errSyntax)
	}
	return errorAt(d.line+countLines(d.text[:syntax.Offset-1]), "%w JSON: %v", errSyntax, syntax)
}

// jsonItems yields the elements of a valid array that is a part of d.
func (d document) jsonItems(array []byte) iter.Seq[document] {
	inside := d.from(bytes.Index(d.text, array) + 1).to(len(array) - 2)
	return func(yield func(document) bool) {
		for rest := inside.trimLeft(jsonSpace); len(rest.text) > 0; rest = rest.trimLeft(jsonSpace + ",") {
			var item document
			if item, rest, _ = rest.cutJSON(); !yield(item) {
				return
			}
		}
	}
}

package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"regexp"
	"slices"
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

// skipped takes any JSON value and keeps nothing.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

const jsonSpace = " \t\r\n"

// scanJSON returns the length of the object or array that text starts with, and the offsets between
// which its items lie, or zeros. Unlike Decode, it does not take a whole List into a buffer.
func scanJSON(text []byte) (length int, items [2]int, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	offset := func() int { return int(decoder.InputOffset()) }
	skipItems := func() {
		_, err = decoder.Token()
		for items[0] = offset(); err == nil && decoder.More(); {
			err = decoder.Decode(new(skipped))
		}
		items[1] = offset()
	}
	if text[0] == '[' {
		skipItems()
	} else {
		for _, err = decoder.Token(); err == nil && decoder.More(); {
			var key json.Token
			if key, err = decoder.Token(); err != nil {
				break
			}
			if key != "items" || !bytes.HasPrefix(bytes.TrimLeft(text[offset():], jsonSpace+":"), []byte("[")) {
				err = decoder.Decode(new(skipped))
			} else if skipItems(); err == nil {
				_, err = decoder.Token()
			}
		}
	}
	if err == nil {
		_, err = decoder.Token()
	}
	return offset(), items, err
}

// cutJSONItems is cutYAMLItems for JSON that is known to be valid.
func (d document) cutJSONItems() (list document, items iter.Seq[document]) {
	if !d.startsWith("[") && (!d.startsWith("{") || !bytes.Contains(d.text, []byte(`"items"`))) {
		return d, nil
	}
	_, at, _ := scanJSON(d.text)
	if at[0] == 0 {
		return d, nil
	}
	return document{slices.Concat(d.text[:at[0]], d.text[at[1]:]), d.line, inJSON}, func(yield func(document) bool) {
		for rest := d.to(at[1]).from(at[0]).trimLeft(jsonSpace); len(rest.text) > 0; {
			decoder := json.NewDecoder(bytes.NewReader(rest.text))
			if decoder.Decode(new(skipped)) != nil || !yield(rest.to(int(decoder.InputOffset()))) {
				return
			}
			rest = rest.from(int(decoder.InputOffset())).trimLeft(jsonSpace + ",")
		}
	}
}

// jsonError finds the line of an error. A decoder that is read by tokens does not know it, but Unmarshal does.
func (d document) jsonError(err error) error {
	text := bytes.TrimRight(d.text, jsonSpace)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file ends inside a value")
	} else if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(skipped))); ok {
		text, err = text[:max(syntax.Offset-1, 0)], syntax
	}
	return errorAt(d.line+countLines(text), "%w JSON: %v", errSyntax, err)
}

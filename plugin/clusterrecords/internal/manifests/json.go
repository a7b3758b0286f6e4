package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"strconv"
	"strings"
)

// jsonDocument is a valid JSON value, as a part of its file's text.
type jsonDocument struct {
	raw []byte
	// offset and firstLine are where raw starts in the file.
	offset, firstLine int
}

// jsonReader cuts values out of a text and counts the lines that it passes.
type jsonReader struct {
	*json.Decoder
	whole   jsonDocument
	counted int // how much of the text has been counted into line
	line    int
}

func newJSONReader(whole jsonDocument) *jsonReader {
	return &jsonReader{Decoder: json.NewDecoder(bytes.NewReader(whole.raw)), whole: whole, line: whole.firstLine}
}

func (r *jsonReader) lineAt(offset int) int {
	offset = max(offset, r.counted)
	r.line += bytes.Count(r.whole.raw[r.counted:offset], []byte("\n"))
	r.counted = offset
	return r.line
}

func (r *jsonReader) next() (jsonDocument, error) {
	var raw json.RawMessage
	if err := r.Decode(&raw); err != nil {
		return jsonDocument{}, err
	}
	start := int(r.InputOffset()) - len(raw)
	return jsonDocument{raw: r.whole.raw[start:][:len(raw)], offset: r.whole.offset + start, firstLine: r.lineAt(start)}, nil
}

func splitJSON(text []byte) ([]document, error) {
	var documents []document
	for r := newJSONReader(jsonDocument{raw: text, firstLine: 1}); ; {
		d, err := r.next()
		var syntax *json.SyntaxError
		switch {
		case errors.Is(err, io.EOF):
			return documents, nil
		case errors.As(err, &syntax):
			return nil, &lineError{r.lineAt(int(syntax.Offset) - 1), "invalid JSON: " + err.Error()}
		case err != nil:
			return nil, &lineError{r.lineAt(len(bytes.TrimRight(text, " \t\r\n"))), "invalid JSON: the file ends inside a value"}
		}
		documents = append(documents, d)
	}
}

// children yields the fields of an object by key, or the elements of an array by position.
func (d jsonDocument) children() iter.Seq2[string, jsonDocument] {
	return func(yield func(string, jsonDocument) bool) {
		r := newJSONReader(d)
		// The text is known to be valid, so an error can only mean that there are no children.
		_, _ = r.Token()
		for i := 0; r.More(); i++ {
			step := strconv.Itoa(i)
			if !d.isSequence() {
				key, _ := r.Token()
				step, _ = key.(string)
			}
			if value, err := r.next(); err != nil || !yield(step, value) {
				return
			}
		}
	}
}

func (d jsonDocument) child(step string) (jsonDocument, bool) {
	for name, value := range d.children() {
		if name == step {
			return value, true
		}
	}
	return jsonDocument{}, false
}

func (d jsonDocument) text(key string) (text string) {
	if value, found := d.child(key); !found || json.Unmarshal(value.raw, &text) != nil {
		return ""
	}
	return text
}

func (d jsonDocument) isSequence() bool { return d.raw[0] == '[' }

func (d jsonDocument) items() (items []document, isList bool) {
	list := d
	if !d.isSequence() {
		if list, isList = d.child("items"); !isList || !list.isSequence() {
			return nil, string(list.raw) == "null"
		}
	}
	for _, item := range list.children() {
		items = append(items, item)
	}
	return items, true
}

func (d jsonDocument) json() ([]byte, error) { return d.raw, nil }

func (d jsonDocument) line(field string) int {
	step, rest, _ := strings.Cut(field, ".")
	if field != "" {
		if value, found := d.child(step); found {
			return value.line(rest)
		}
	}
	return d.firstLine
}

// fieldBefore returns the innermost field that holds the byte before offset.
// The decoder's own errors give a path too, but without the positions in lists.
func (d jsonDocument) fieldBefore(offset int) string {
	for step, value := range d.children() {
		if value.offset < offset && offset <= value.offset+len(value.raw) {
			return strings.TrimSuffix(step+"."+value.fieldBefore(offset), ".")
		}
	}
	return ""
}

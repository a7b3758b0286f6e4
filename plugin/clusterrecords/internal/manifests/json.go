package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"
)

// jsonDocument is a valid JSON value, as a part of its file's text.
type jsonDocument struct {
	raw       []byte
	firstLine int
}

// jsonReader cuts values out of a text and counts the lines that it passes.
type jsonReader struct {
	*json.Decoder
	text    []byte
	counted int // how much of text has been counted into line
	line    int
}

func newJSONReader(text []byte, firstLine int) *jsonReader {
	return &jsonReader{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: firstLine}
}

func (r *jsonReader) lineAt(offset int) int {
	offset = max(offset, r.counted)
	r.line += bytes.Count(r.text[r.counted:offset], []byte("\n"))
	r.counted = offset
	return r.line
}

func (r *jsonReader) next() (jsonDocument, error) {
	var raw json.RawMessage
	if err := r.Decode(&raw); err != nil {
		return jsonDocument{}, err
	}
	end := int(r.InputOffset())
	return jsonDocument{raw: r.text[end-len(raw) : end], firstLine: r.lineAt(end - len(raw))}, nil
}

func splitJSON(text []byte) ([]document, error) {
	var documents []document
	for r := newJSONReader(text, 1); ; {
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

// field returns the value at a key of an object.
func (d jsonDocument) field(key string) (jsonDocument, bool) {
	r := newJSONReader(d.raw, d.firstLine)
	if open, _ := r.Token(); open != json.Delim('{') {
		return jsonDocument{}, false
	}
	for r.More() {
		name, _ := r.Token()
		if value, err := r.next(); err != nil || name == key {
			return value, err == nil
		}
	}
	return jsonDocument{}, false
}

func (d jsonDocument) text(key string) (text string) {
	if value, found := d.field(key); !found || json.Unmarshal(value.raw, &text) != nil {
		return ""
	}
	return text
}

func (d jsonDocument) isSequence() bool { return d.raw[0] == '[' }

func (d jsonDocument) items() (items []document, isList bool) {
	list := d
	if !d.isSequence() {
		if list, isList = d.field("items"); !isList {
			return nil, false
		}
	}
	r := newJSONReader(list.raw, list.firstLine)
	if open, _ := r.Token(); open != json.Delim('[') {
		return nil, open == nil
	}
	for r.More() {
		item, err := r.next()
		if err != nil {
			return nil, false
		}
		items = append(items, item)
	}
	return items, true
}

func (d jsonDocument) json() ([]byte, error) { return d.raw, nil }

// line borrows the YAML parser, which keeps positions. Only faults need them.
func (d jsonDocument) line(field string) int {
	var root yaml.Node
	if field == "" || yaml.Unmarshal(d.raw, &root) != nil {
		return d.firstLine
	}
	return d.firstLine - 1 + yamlDocument{root.Content[0]}.line(field)
}

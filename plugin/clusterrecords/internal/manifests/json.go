package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
)

// span is a JSON value as a part of a text, which tells the line that it stands on.
type span struct {
	raw          []byte
	offset, line int
}

// document is a value where an object or a list of objects is expected.
type document struct {
	span
	kind, apiVersion string
	// items are the elements of an array, or of an object's "items".
	items []*document
	// hasItems is also true for an empty list.
	hasItems, hasMetadata bool
}

// jsonReader has the standard decoder find where values start and end, so that a List is never held twice.
type jsonReader struct {
	*json.Decoder
	whole  span
	memory *memoryGuard
	// line is the line at the offset counted.
	counted, line int
}

func newJSONReader(whole span, memory *memoryGuard) *jsonReader {
	return &jsonReader{Decoder: json.NewDecoder(memory.reader(whole.raw)), whole: whole, memory: memory, line: whole.line}
}

// readJSON returns the values of a text, which may have several in a row.
func readJSON(text []byte, memory *memoryGuard) (documents []*document, err error) {
	text = bytes.TrimRight(text, " \t\r\n")
	r := newJSONReader(span{raw: text, line: 1}, memory)
	for int(r.InputOffset()) < len(text) {
		rest := r.rest()
		d, err := r.document(0)
		if errors.Is(err, errNoMemory) {
			return nil, err
		} else if err != nil {
			return nil, rest.syntaxError(err)
		}
		documents = append(documents, d)
	}
	return documents, nil
}

// syntaxError finds the line of an error. A decoder that is read by tokens does not know it, but Unmarshal does.
func (s span) syntaxError(err error) error {
	text := s.raw
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the file ends inside a value")
	} else if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(struct{}))); ok {
		text, err = text[:max(syntax.Offset-1, 0)], syntax
	}
	return errorAt(s.line+countLines(text), "%w JSON: %v", errSyntax, err)
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

// rest returns the text from the start of the next value.
func (r *jsonReader) rest() span {
	raw := bytes.TrimLeft(r.whole.raw[r.InputOffset():], " \t\r\n,:")
	start := len(r.whole.raw) - len(raw)
	r.line += countLines(r.whole.raw[r.counted:start])
	r.counted = start
	return span{raw, r.whole.offset + start, r.line}
}

// since cuts what rest returned down to what has been read from it.
func (r *jsonReader) since(rest span) span {
	rest.raw = r.whole.raw[rest.offset-r.whole.offset : r.InputOffset()]
	return rest
}

// skipped takes any value and keeps nothing.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

func (r *jsonReader) value() (span, error) {
	rest := r.rest()
	if err := r.Decode(new(skipped)); err != nil {
		return span{}, err
	}
	return r.since(rest), nil
}

// each calls read at every key of the next object, or position of the next array. It must read the value.
func (r *jsonReader) each(read func(step string) error) error {
	opening, err := r.Token()
	for i := 0; err == nil && r.More(); i++ {
		step := strconv.Itoa(i)
		if opening == json.Delim('{') {
			var key json.Token
			if key, err = r.Token(); err != nil {
				break
			}
			step, _ = key.(string)
		}
		err = read(step)
	}
	if err == nil {
		_, err = r.Token()
	}
	return err
}

// documentCost is about the size of a document.
const documentCost = 128

func (r *jsonReader) document(depth int) (d *document, err error) {
	if err := r.memory.spend(documentCost); err != nil {
		return nil, err
	}
	d = new(document)
	rest := r.rest()
	switch {
	case rest.startsWith("{"):
		err = r.each(func(key string) error { return r.field(d, key, depth) })
	case rest.startsWith("[") && depth < maxListDepth:
		err = r.items(d, depth)
	default:
		_, err = r.value()
	}
	if err == nil {
		d.span = r.since(rest)
	}
	return d, err
}

func (r *jsonReader) items(d *document, depth int) error {
	d.hasItems = true
	return r.each(func(string) error {
		item, err := r.document(depth + 1)
		d.items = append(d.items, item)
		return err
	})
}

// field notes what tells a document's kind. Of two equal keys, the first counts.
func (r *jsonReader) field(d *document, key string, depth int) error {
	switch next := r.rest(); {
	case key == "kind" && d.kind == "" && next.startsWith(`"`):
		return r.Decode(&d.kind)
	case key == "apiVersion" && d.apiVersion == "" && next.startsWith(`"`):
		return r.Decode(&d.apiVersion)
	case key == "items" && !d.hasItems && next.startsWith("[") && depth < maxListDepth:
		return r.items(d, depth)
	case key == "items" && next.startsWith("null"):
		d.hasItems = true
	case key == "metadata":
		d.hasMetadata = true
	}
	_, err := r.value()
	return err
}

func (s span) startsWith(prefix string) bool { return bytes.HasPrefix(s.raw, []byte(prefix)) }

func (s span) holds(offset int) bool { return s.offset <= offset && offset < s.offset+len(s.raw) }

// child returns the first field or element that matches, with its key or position.
func (s span) child(matches func(step string, value span) bool) (step string, value span, found bool) {
	r := newJSONReader(s, new(memoryGuard))
	// The text is valid, so an error only means that it has no children.
	_ = r.each(func(key string) error {
		next, err := r.value()
		if err == nil && !found && matches(key, next) {
			step, value, found = key, next, true
		}
		return err
	})
	return step, value, found
}

// lineOf returns the line of a field such as "spec.ports.0", or of the nearest part that exists.
func (s span) lineOf(field string) int {
	first, rest, _ := strings.Cut(field, ".")
	if _, value, found := s.child(func(step string, _ span) bool { return step == first }); found && field != "" {
		return value.lineOf(rest)
	}
	return s.line
}

// fieldAt returns the innermost field at an offset. The decoder's errors give a path too, but without the positions in lists.
func (s span) fieldAt(offset int) string {
	if step, value, found := s.child(func(_ string, value span) bool { return value.holds(offset) }); found {
		return strings.TrimSuffix(step+"."+value.fieldAt(offset), ".")
	}
	return ""
}

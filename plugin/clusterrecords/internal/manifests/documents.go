package manifests

import (
	"bytes"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// document is a mapping or a list in a file, which knows where its parts stand.
type document interface {
	// text returns the string at a key of a mapping, or "".
	text(key string) string
	isSequence() bool
	// items returns the elements of a list, or of a mapping's "items".
	items() (items []document, isList bool)
	// json returns the whole as JSON.
	json() ([]byte, error)
	// line returns the line of a field such as "spec.ports.0", or of the nearest part that exists.
	line(field string) int
}

// lineError is a fault at a line of the file being read. Line 0 means that none is known.
type lineError struct {
	line   int
	reason string
}

func (e *lineError) Error() string { return e.reason }

// eachDocument visits the top-level documents of a YAML or JSON file.
func eachDocument(text []byte, visit func(document) error) error {
	// Windows PowerShell redirects to UTF-16, and Notepad may add a byte order mark.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return err
	}

	// Other encodings differ from UTF-8 only outside ASCII, where nothing that DNS reads can be.
	text = bytes.ToValidUTF8(text, []byte("?"))

	// YAML can read nearly all JSON, but not several values in a row or escaped surrogate pairs.
	if start := bytes.TrimSpace(text); len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		documents, jsonErr := splitJSON(text)
		if jsonErr == nil {
			return visitAll(documents, visit)
		}
		// It may be YAML in flow style. If it is neither, JSON's complaint is the likelier help.
		if eachYAML(text, func(document) error { return nil }) != nil {
			return jsonErr
		}
	}
	return eachYAML(text, visit)
}

func visitAll(documents []document, visit func(document) error) error {
	for _, d := range documents {
		if err := visit(d); err != nil {
			return err
		}
	}
	return nil
}

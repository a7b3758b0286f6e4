package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// errNoManifest is for what else a repository holds: a chart's values, a CI pipeline, a package.json.
var errNoManifest = errors.New("the file holds no Kubernetes object")

// typeField tells a manifest with a syntax error from a file in another dialect, such as JSON with comments.
var typeField = regexp.MustCompile(`\b(kind|apiVersion)["']?\s*:`)

// maskInvalid lets Latin-1 pass, since nothing that DNS reads is outside ASCII. Unlike U+FFFD, "?" does not make the text longer.
var maskInvalid = runes.Map(func(r rune) rune {
	if r == utf8.RuneError {
		return '?'
	}
	return r
})

// read returns the top-level documents of a YAML or JSON file.
func (p *parser) read(text []byte) (documents []*document, err error) {
	// Windows PowerShell redirects to UTF-16.
	if text, _, err = transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), maskInvalid), text); err != nil {
		return nil, err
	}
	documents, err = p.readEither(text)
	switch {
	case errors.Is(err, errSyntax) && !typeField.Match(text):
		return nil, fmt.Errorf("%w; %w", err, errNoManifest)
	case err == nil && slices.ContainsFunc(documents, (*document).hasContent) && !slices.ContainsFunc(documents, (*document).isKubernetes):
		return nil, errorAt(documents[0].line, "%w", errNoManifest)
	default:
		return documents, err
	}
}

func (p *parser) readEither(text []byte) ([]*document, error) {
	// YAML can read nearly all JSON, but not several values in a row or escaped surrogate pairs.
	var jsonErr error
	if start := bytes.TrimSpace(text); len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		var documents []*document
		if documents, jsonErr = readJSON(text, p.memory); !errors.Is(jsonErr, errSyntax) {
			return documents, jsonErr
		}
	}

	converted, err := yamlToJSON(text, p.memory)
	switch {
	case err == nil:
		p.faults = converted.faults
		return readJSON(converted.json, p.memory)
	case jsonErr != nil && (errors.Is(err, errSyntax) || errors.Is(err, errNoMemory)):
		// It is not YAML in flow style either, so JSON's complaint is the likelier help.
		return nil, jsonErr
	default:
		return nil, err
	}
}

func (d *document) isArray() bool { return d.startsWith("[") }

// hasContent is false for an array that holds nothing, or only such arrays.
func (d *document) hasContent() bool {
	return !d.isArray() || slices.ContainsFunc(d.items, (*document).hasContent)
}

// isKubernetes is also true for an object that lacks its kind, and for a List that was cut short before it.
func (d *document) isKubernetes() bool {
	looksLikeOne := d.apiVersion != "" && (d.hasMetadata || d.hasItems)
	return d.kind != "" || looksLikeOne || slices.ContainsFunc(d.items, (*document).isKubernetes)
}

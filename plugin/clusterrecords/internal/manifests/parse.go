package manifests

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "sigs.k8s.io/json"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/slim"
)

// errNoManifest is for what else a repository holds: a chart's values, a CI pipeline, a package.json.
var errNoManifest = errors.New("the file holds no Kubernetes object")

// typeField tells a manifest with a syntax error from a file in another dialect, such as JSON with comments.
var typeField = regexp.MustCompile(`\b(kind|apiVersion)["']?\s*:`)

// parser reads one file.
type parser struct {
	path      string
	selectors slim.Selectors
	// unindexed is the indexCost of what has been read, in this file and others, and is not yet served.
	unindexed int
	// repeated is what aliases have repeated.
	repeated, mostRepeated float64

	entries  []entry
	warnings shortList
	// stray is the error for the first value that is no object. It counts only if isManifest, which any kind sets.
	stray      error
	isManifest bool
}

// parse returns the objects in a file's text. An error names the file and the line.
func parse(path string, text []byte, selectors slim.Selectors, unindexed int) (entries []entry, warnings []string, err error) {
	p := parser{path: path, selectors: selectors, unindexed: unindexed, mostRepeated: float64(aliasAllowance + aliasFactor*len(text))}
	at := place{path: path}
	switch err = p.file(text); {
	case errors.Is(err, errSyntax) && !typeField.Match(text):
		err = fmt.Errorf("%w; %w", err, errNoManifest)
	case err == nil && p.stray != nil && !p.isManifest:
		err = errorAt(1, "%w", errNoManifest)
	case err == nil && p.stray != nil:
		err = p.stray
	case err == nil:
		// The entries are kept for as long as the file is served, so they should have no spare capacity.
		return slices.Clone(p.entries), p.warnings.lines(path+": ", " warnings"), nil
	}
	if fault, ok := errors.AsType[*lineError](err); ok {
		at.line = fault.line
	}
	return nil, nil, fmt.Errorf("%s: %w", at, err)
}

func (p *parser) checkMemory(wanted int) error { return checkMemory(p.unindexed + wanted) }

func (p *parser) file(text []byte) (err error) {
	// A bug that one file brings out, here or in a decoder, must not stop the answers from the others.
	defer func() {
		if cause := recover(); cause != nil {
			err = errorAt(0, "the file could not be read, which is a bug: %v", cause)
		}
	}()

	// Like kubectl, this takes JSON values for as long as there are any, and the rest as YAML.
	rest, jsonErr := document{text, 1, inJSON}, error(nil)
	for next := rest.trimLeft(jsonSpace); next.startsWith("{") || next.startsWith("["); next = rest.trimLeft(jsonSpace) {
		var first, after document
		if first, after, jsonErr = next.cutJSON(); jsonErr != nil {
			break
		}
		if err := p.document(first, nil, "", 0); err != nil {
			return err
		}
		rest = after
	}
	rest.format = inYAML
	for d := range rest.yamlDocuments() {
		switch err := p.yamlDocument(d); {
		case jsonErr != nil && errors.Is(err, errSyntax):
			return jsonErr // it is not YAML in flow style either, so that is the likelier help
		case jsonErr != nil && errors.Is(err, errNoMemory):
			return fmt.Errorf("%w; if it is YAML, %w", jsonErr, err)
		case err != nil:
			return err
		}
		jsonErr = nil
	}
	return nil
}

// yamlDocument reads a List an item at a time. If the items do not stand alone, as with an alias from one to another, it reads it whole.
func (p *parser) yamlDocument(d document) error {
	list, items := d.cutYAMLItems()
	before := *p
	err := p.document(list, items, "", 0)
	if items == nil || !errors.Is(err, errSyntax) || before.checkMemory(decodingCost(d.text)) != nil {
		return err
	}
	*p = before
	return p.document(d, nil, "", 0)
}

// maxListDepth lets one list hold others, as "jq --slurp" makes of several dumps.
const maxListDepth = 2

// document reads an object or a list. items is nil unless they have been cut out of it.
// Those of a ServiceList and the like have an implied kind.
func (p *parser) document(d document, items iter.Seq[document], impliedKind string, depth int) error {
	v, err := p.convert(d)
	if err != nil {
		return err
	}
	var head struct {
		meta.TypeMeta
		Metadata *rawJSON `json:"metadata"`
		Items    rawJSON  `json:"items"`
	}
	_ = kubejson.UnmarshalCaseSensitivePreserveInts(v.text, &head) // what is no object has no kind
	kind := cmp.Or(head.Kind, impliedKind)
	p.isManifest = p.isManifest || kind != "" || head.APIVersion != "" && (head.Metadata != nil || head.Items != nil)
	if v.startsWith("[") {
		head.Items = bytes.TrimSpace(v.text)
	}
	if items == nil && bytes.HasPrefix(head.Items, []byte("[")) {
		items = v.jsonItems(head.Items)
	}

	itemKind, isList := strings.CutSuffix(kind, "List")
	switch _, ours := apiKinds[itemKind]; {
	case depth == 0 && string(v.text) == "null", isList && itemKind != "" && !ours:
		return nil
	case v.fault != nil && (kind == "" || isList || ours):
		return v.fault
	case v.startsWith("["):
		itemKind = ""
	case kind == "":
		// kubectl prints a list's kind last, so this is also how a file that was cut short looks.
		p.stray = cmp.Or(p.stray, errorAt(v.line, "this is not a Kubernetes object, or is cut short: it has no kind"))
	case !isList:
		return p.object(v.document, kind, head.APIVersion)
	case items == nil && string(head.Items) != "null":
		return errorAt(v.line, "%s has no list of items", kind)
	}

	if items == nil {
		return nil
	} else if depth >= maxListDepth {
		p.stray = cmp.Or(p.stray, errorAt(v.line, "lists are nested too deeply"))
		return nil
	}
	for item := range items {
		if item.format == inJSON && len(v.itemLines) > 0 {
			item.line, v.itemLines = v.itemLines[0], v.itemLines[1:]
		}
		if err := p.document(item, nil, itemKind, depth+1); err != nil || p.stray != nil && p.isManifest {
			return err
		}
	}
	return nil
}

// errSyntax is the first word of "invalid YAML" and "invalid JSON".
var errSyntax = errors.New("invalid")

// lineError is a fault at a line of the file being read. Line 0 means that none is known.
type lineError struct {
	line int
	error
}

func errorAt(line int, format string, args ...any) error {
	return &lineError{line, fmt.Errorf(format, args...)}
}

func (e *lineError) Error() string { return printable(e.error.Error()) }
func (e *lineError) Unwrap() error { return e.error }

type place struct {
	path string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return printable(p.path)
	}
	return fmt.Sprintf("%s:%d", printable(p.path), p.line)
}

// printable keeps a message that quotes a file to one line of the log, and cuts the middle out of a long one.
func printable(message string) string {
	const kept = 400
	if len(message) > 2*kept {
		message = strings.ToValidUTF8(message[:kept]+"..."+message[len(message)-kept:], "")
	}
	if strings.ContainsFunc(message, unicode.IsControl) {
		return strconv.Quote(message)
	}
	return message
}

// maxListed keeps a dump with the same oddity in every object from flooding the log.
const maxListed = 10

// shortList keeps the first few of many remarks, and counts them all.
type shortList struct {
	first []string
	count int
}

func (l *shortList) add(format string, args ...any) {
	if l.count++; l.count <= maxListed {
		l.first = append(l.first, printable(fmt.Sprintf(format, args...)))
	}
}

// lines ends a list that was cut with "and N more", between a prefix and a suffix.
func (l *shortList) lines(prefix, suffix string) []string {
	if l.count <= maxListed {
		return l.first
	}
	return append(l.first, fmt.Sprintf("%sand %d more%s", prefix, l.count-maxListed, suffix))
}

func logWarnings(warnings []string) {
	for _, warning := range warnings {
		log.Warning(warning)
	}
}

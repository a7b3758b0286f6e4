// Package configmap finds the Corefiles in a Kubernetes manifest, and writes them back with every other byte unchanged.
package configmap

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// manifestField is the field that all objects have, or the one with which a patch for a ConfigMap starts.
var manifestField = regexp.MustCompile(`(?m)^(?:[^#\n]*[{,])?[ \t-]*["']?apiVersion["']?[ \t]*:|^data:\s`)

// IsManifest reports whether a text holds Kubernetes objects, in YAML or JSON.
func IsManifest(text string) bool { return manifestField.MatchString(text) }

// Manifest is a file of Kubernetes objects.
type Manifest struct {
	name, text string
	configMaps []*configMap
	// keys are those of all ConfigMaps, in the order of the text.
	keys []*key
	// bySource holds them by the names of their Sources.
	bySource map[string]*key
	notes    conf.Notes
}

type configMap struct {
	namespace, name string
	line            int
	keys            map[string]*key
}

// key is an entry of a ConfigMap's data.
type key struct {
	*conf.Source
	value yaml.Node
	// start and end are the offsets in the manifest of the value's first byte, after any anchor or tag, and after its last word.
	start, end int
	// lines holds the manifest's line for each of the key's. Like end, it is set by align.
	lines []int
}

// Read finds the ConfigMaps in a manifest. After an Error the Manifest is nil.
func Read(name, text string) (*Manifest, conf.Notes) {
	m := &Manifest{name: name, text: text, bySource: map[string]*key{}}
	isJSON, asYAML := json.Valid([]byte(text)), text
	if isJSON {
		asYAML = onlyInJSON.ReplaceAllStringFunc(text, mask)
	}
	var documents []yaml.Node
	if err := yaml.Load([]byte(asYAML), &documents, yaml.WithAllDocuments()); err != nil {
		m.reportSyntax(err)
	}
	sizes, total := map[*yaml.Node]int{}, 0
	for _, document := range documents {
		if total += expandedSize(&document, sizes); total > maxExpandedSize {
			m.fail(document.Line, "with its YAML aliases in place the manifest has more than %d MiB, which is the limit", maxExpandedSize>>20)
			break
		}
		m.addObjects(document, "")
	}
	if m.notes.Failed() {
		return nil, m.notes
	}
	m.keys = slices.SortedFunc(maps.Values(m.bySource), func(a, b *key) int {
		return cmp.Or(a.value.Line-b.value.Line, a.value.Column-b.value.Column)
	})
	m.findStarts(asYAML)
	for _, k := range m.keys {
		if isJSON && k.hasStyle(yaml.DoubleQuotedStyle) {
			_ = json.NewDecoder(strings.NewReader(text[k.start:])).Decode(&k.Text) // it is valid
		}
	}
	return m, nil
}

// onlyInJSON matches what YAML may refuse or change in a JSON string, such as an emoji as two \u escapes.
// The YAML library, which alone tells positions, gets a mask of the same length, and the keys are then read as JSON.
var onlyInJSON = regexp.MustCompile(`\\u[dD][89a-fA-F][[:xdigit:]]{2}|[^\x00-\x7e]`)

func mask(text string) string {
	if text[0] == '\\' {
		return `\ufffd`
	}
	return strings.Repeat("?", len(text))
}

// maxExpandedSize leaves room for the cost of each node, so that only aliases can reach it.
const maxExpandedSize = 2 * conf.MaxSize

// expandedSize returns about how many bytes a node has with its aliases in place, or just over the limit.
func expandedSize(node *yaml.Node, anchored map[*yaml.Node]int) int {
	const tooLarge = maxExpandedSize + 1
	if node.Kind == yaml.AliasNode {
		// An anchor comes before its aliases. If its size is not known yet, it contains this one.
		if size, known := anchored[node.Alias]; known {
			return size
		}
		return tooLarge
	}
	size := 1 + len(node.Value)
	for _, child := range node.Content {
		size = min(size+expandedSize(child, anchored), tooLarge)
	}
	if node.Anchor != "" {
		anchored[node] = size
	}
	return size
}

func (m *Manifest) fail(line int, format string, args ...any) {
	m.notes.Add(conf.Place{File: m.name, Line: line}, conf.Error, format, args...)
}

func resolve(node yaml.Node) yaml.Node { return *cmp.Or(node.Alias, &node) }

// fieldsOf returns the entries of a mapping, with those that it merges. Any other node has none.
func (m *Manifest) fieldsOf(mapping yaml.Node) (fields map[string]yaml.Node) {
	if mapping.Kind != yaml.MappingNode {
		return nil
	}
	// The library's own search for repeated keys compares each with all the others.
	lines := map[string]int{}
	for entry := range slices.Chunk(mapping.Content, 2) {
		name := resolve(*entry[0])
		if first := lines[name.Value]; first != 0 && name.Value != "<<" {
			m.fail(name.Line, "the key %q is on line %d too; remove one, or put --- between two objects", name.Value, first)
			return nil
		}
		lines[name.Value] = name.Line
	}
	if err := mapping.Load(&fields, yaml.WithUniqueKeys(false)); err != nil {
		m.reportSyntax(err)
	}
	for name, value := range fields {
		fields[name] = resolve(value)
	}
	return fields
}

// addObjects takes a document, an object or a list. The items of a typed list, such as ConfigMapList, may lack a kind of their own.
func (m *Manifest) addObjects(node yaml.Node, kind string) {
	if node.Kind != yaml.MappingNode {
		for _, item := range node.Content {
			m.addObjects(resolve(*item), kind)
		}
		return
	}
	fields := m.fieldsOf(node)
	kind = cmp.Or(fields["kind"].Value, kind)
	if itemKind, isList := strings.CutSuffix(kind, "List"); isList {
		m.addObjects(fields["items"], itemKind)
	} else if mayBePatch := kind == ""; mayBePatch || kind == "ConfigMap" {
		m.addConfigMap(node.Line, fields)
	}
}

func (m *Manifest) addConfigMap(line int, fields map[string]yaml.Node) {
	metadata := m.fieldsOf(fields["metadata"])
	cm := &configMap{namespace: metadata["namespace"].Value, name: metadata["name"].Value, line: line, keys: map[string]*key{}}
	m.configMaps = append(m.configMaps, cm)

	if binary, found := m.fieldsOf(fields["binaryData"])[corefileKey]; found {
		m.fail(binary.Line, "the Corefile is in binaryData, where kubectl puts a file that is not UTF-8; save it as UTF-8, and make the ConfigMap again")
	}
	siblings := func(pattern string) []*conf.Source { return m.siblings(cm, pattern) }
	data := m.fieldsOf(fields["data"])
	for _, name := range slices.Sorted(maps.Keys(data)) {
		if value := data[name]; value.Kind == yaml.ScalarNode {
			// All the aliases of a value get one key, since that is written only once.
			id := fmt.Sprintf("%s%d.%d", keyPrefix, value.Line, value.Column)
			source := &conf.Source{Name: id, Base: name, Text: value.Value, Dir: filepath.Dir(m.name), Siblings: siblings, Printed: true}
			m.bySource[id] = cmp.Or(m.bySource[id], &key{Source: source, value: value})
			cm.keys[name] = m.bySource[id]
		} else if name == corefileKey {
			m.fail(value.Line, "the Corefile is not a string; write Corefile: | and indent its lines below that")
		}
	}
}

var (
	helmAction  = regexp.MustCompile(`\{\{-|\{\{ *(\.Values|\.Release|include |if |range )`)
	blockHeader = regexp.MustCompile(`(?m): +[|>][-+\d]*\r?$`)
	tabIndent   = regexp.MustCompile(`(?m)^ *\t`)
)

func (m *Manifest) reportSyntax(err error) {
	line, cause := 0, err.Error()
	if located, found := errors.AsType[*yaml.LoadError](err); found {
		line, cause = located.Mark.Line, located.Message
		// These two are noticed only where the text ends, so their start says more.
		if strings.Contains(located.ContextMsg, "simple key") || strings.Contains(located.ContextMsg, "quoted scalar") {
			line, cause = located.ContextMark.Line, cause+" "+located.ContextMsg
		}
	}
	m.fail(line, "the manifest is not valid YAML or JSON: %s%s", cause, m.likelyMistake(line))
}

// likelyMistake names what the library's message does not. It quotes no text, since a manifest may hold Secrets.
func (m *Manifest) likelyMistake(line int) string {
	// The library may notice a mistake one line late.
	lines := strings.SplitN(m.text, "\n", line+1)
	end := min(line, len(lines))
	near := strings.Join(lines[max(0, end-2):end], "\n")

	switch {
	case helmAction.MatchString(m.text):
		return "; this looks like a Helm template, so render it first with helm template"
	case strings.Contains(near, "```"):
		return "; remove the ``` lines, which belong to Markdown"
	case strings.Contains(near, "\u00a0"):
		return "; there is a no-break space on or above this line, as from a web page, so type its spaces again"
	case tabIndent.MatchString(near):
		return "; YAML is indented with spaces, and there is a tab here"
	case blockHeader.MatchString(m.text):
		return "; check the indentation: each line of a Corefile must be indented at least as far as its first"
	}
	return ""
}

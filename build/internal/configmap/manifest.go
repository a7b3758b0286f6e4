// Package configmap finds the Corefiles in a Kubernetes manifest, and writes them back with every other byte unchanged.
package configmap

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	// customs are those of them that are named coredns-custom.
	customs []*configMap
	// keys are those of all ConfigMaps. A key's index is part of its Source's name.
	keys    []*key
	byValue map[*yaml.Node]*key
	notes   conf.Notes
}

type configMap struct {
	namespace, name string
	line            int
	keys            map[string]*key
}

// key is an entry of a ConfigMap's data.
type key struct {
	*conf.Source
	value *yaml.Node
	// start is the offset in the manifest of the value's first byte, after any anchor or tag.
	start int
	// aligned is filled in when it is first needed.
	aligned *alignment
}

// Read finds the ConfigMaps in a manifest. After an Error the Manifest is nil.
func Read(name, text string) (*Manifest, conf.Notes) {
	m := &Manifest{name: name, text: text, byValue: map[*yaml.Node]*key{}}
	isJSON, asYAML := json.Valid([]byte(text)), text
	if isJSON {
		asYAML = onlyInJSON.ReplaceAllStringFunc(text, mask)
	}
	documents, err := load(asYAML)
	if err != nil {
		m.reportSyntax(err)
		return nil, m.notes
	}
	sizes, total := map[*yaml.Node]int{}, 0
	for _, document := range documents {
		if total += expandedSize(document, sizes); total > maxExpandedSize {
			m.fail(document.Line, "with its YAML aliases in place the manifest has more than %d MiB, which is the limit", maxExpandedSize>>20)
			return nil, m.notes
		}
		for _, root := range document.Content {
			m.addObject(root, "")
		}
	}
	if m.notes.Failed() {
		return nil, m.notes
	}
	m.findStarts(asYAML)
	for _, k := range m.keys {
		if isJSON && k.hasStyle(yaml.DoubleQuotedStyle) {
			_ = json.NewDecoder(strings.NewReader(text[k.start:])).Decode(&k.Text) // it is valid
		}
	}
	return m, m.notes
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

func load(text string) (documents []*yaml.Node, err error) {
	loader, err := yaml.NewLoader(strings.NewReader(text))
	for err == nil {
		document := new(yaml.Node)
		if err = loader.Load(document); err == nil {
			documents = append(documents, document)
		}
	}
	if errors.Is(err, io.EOF) {
		return documents, nil
	}
	return nil, err
}

func (m *Manifest) fail(line int, format string, args ...any) {
	m.notes.Add(conf.Place{File: m.name, Line: line}, conf.Error, format, args...)
}

// addObject takes an object or a list. The items of a typed list, such as ConfigMapList, may lack a kind of their own.
func (m *Manifest) addObject(object *yaml.Node, kind string) {
	if object = resolve(object); object.Kind == yaml.SequenceNode {
		for _, item := range object.Content {
			m.addObject(item, kind)
		}
		return
	}
	fields := m.fieldsOf(object)
	if own := fields["kind"]; own != nil {
		kind = own.Value
	}
	if itemKind, isList := strings.CutSuffix(kind, "List"); isList && fields["items"] != nil {
		m.addObject(fields["items"], itemKind)
	} else if isPatch := kind == "" && fields["data"] != nil; isPatch || kind == "ConfigMap" {
		m.addConfigMap(object.Line, fields)
	}
}

func (m *Manifest) addConfigMap(line int, fields map[string]*yaml.Node) {
	metadata := m.fieldsOf(fields["metadata"])
	cm := &configMap{namespace: textOf(metadata["namespace"]), name: textOf(metadata["name"]), line: line, keys: map[string]*key{}}
	m.configMaps = append(m.configMaps, cm)
	if cm.name == customName {
		m.customs = append(m.customs, cm)
	}

	if binary := m.fieldsOf(fields["binaryData"])[corefileKey]; binary != nil {
		m.fail(binary.Line, "the Corefile is in binaryData, where kubectl puts a file that is not UTF-8; save it as UTF-8, and make the ConfigMap again")
	}
	data := m.fieldsOf(fields["data"])
	for _, name := range slices.Sorted(maps.Keys(data)) {
		if value := data[name]; value.Kind == yaml.ScalarNode {
			cm.keys[name] = m.keyOf(cm, name, value)
		} else if name == corefileKey {
			m.fail(value.Line, "the Corefile is not a string; write Corefile: | and indent its lines below that")
		}
	}
}

// keyOf returns one key for all the aliases of a value, since that is written only once.
func (m *Manifest) keyOf(cm *configMap, name string, value *yaml.Node) *key {
	if k, found := m.byValue[value]; found {
		return k
	}
	k := &key{value: value, Source: &conf.Source{
		Name:     fmt.Sprint(keyPrefix, len(m.keys)),
		Base:     name,
		Text:     value.Value,
		Dir:      filepath.Dir(m.name),
		Siblings: func(pattern string) []*conf.Source { return m.siblings(cm, pattern) },
		Printed:  true,
	}}
	m.keys, m.byValue[value] = append(m.keys, k), k
	return k
}

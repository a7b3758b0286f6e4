package manifests

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

func eachYAML(text []byte, visit func(document) error) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var root yaml.Node
		switch err := decoder.Decode(&root); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return yamlError(err, 0)
		case len(root.Content) == 0 || root.Content[0].Tag == "!!null": // nothing between two separators
		default:
			if err := visit(yamlDocument{root.Content[0]}); err != nil {
				return err
			}
		}
	}
}

var yamlLine = regexp.MustCompile(`line (\d+): (.*)`)

// yamlError takes the line out of the library's message, where there is one.
func yamlError(err error, line int) error {
	reason := strings.TrimPrefix(err.Error(), "yaml: ")
	if match := yamlLine.FindStringSubmatch(reason); match != nil {
		line, _ = strconv.Atoi(match[1])
		reason = match[2]
	}
	return &lineError{line, "invalid YAML: " + reason}
}

type yamlDocument struct{ node *yaml.Node }

// child returns the value at a key or position, or nil. It sees through aliases and merge keys.
func child(node *yaml.Node, step string) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if i, err := strconv.Atoi(step); err == nil && node.Kind == yaml.SequenceNode && i < len(node.Content) {
		return node.Content[i]
	}
	if node.Kind != yaml.MappingNode {
		return nil
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == step {
			return node.Content[i+1]
		}
	}
	var fields map[string]yaml.Node
	if node.Decode(&fields) == nil {
		if merged, found := fields[step]; found {
			return &merged
		}
	}
	return nil
}

func (d yamlDocument) text(key string) (text string) {
	if node := child(d.node, key); node == nil || node.Decode(&text) != nil {
		return ""
	}
	return text
}

func (d yamlDocument) isSequence() bool { return d.node.Kind == yaml.SequenceNode }

func (d yamlDocument) items() ([]document, bool) {
	list := d.node
	if !d.isSequence() {
		list = child(list, "items")
	}
	if list == nil || list.Tag == "!!null" {
		return nil, list != nil
	}
	items := make([]document, len(list.Content))
	for i, node := range list.Content {
		items[i] = yamlDocument{node}
	}
	return items, list.Kind == yaml.SequenceNode
}

func (d yamlDocument) json() ([]byte, error) {
	var value any
	if err := d.node.Decode(&value); err != nil {
		return nil, yamlError(err, d.node.Line)
	}
	return json.Marshal(withStringKeys(value))
}

// withStringKeys converts keys that YAML read as numbers or booleans, as kubectl does.
func withStringKeys(value any) any {
	switch value := value.(type) {
	case map[any]any:
		fields := make(map[string]any, len(value))
		for key, field := range value {
			fields[fmt.Sprint(key)] = withStringKeys(field)
		}
		return fields
	case map[string]any:
		for key, field := range value {
			value[key] = withStringKeys(field)
		}
	case []any:
		for i, element := range value {
			value[i] = withStringKeys(element)
		}
	}
	return value
}

func (d yamlDocument) line(field string) int {
	node := d.node
	for step := range strings.FieldsFuncSeq(field, func(r rune) bool { return r == '.' }) {
		next := child(node, step)
		if next == nil {
			break
		}
		node = next
	}
	return node.Line
}

package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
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

// yamlError locates one of the library's errors, at line if it has no place of its own.
func yamlError(err error, line int) error {
	var fault *yaml.LoadError
	if !errors.As(err, &fault) {
		return &lineError{line, "invalid YAML: " + err.Error()}
	}
	reason := fault.Message
	if fault.ContextMsg != "" && fault.ContextMark.Line != fault.Mark.Line {
		reason += fmt.Sprintf(", %s from line %d", fault.ContextMsg, fault.ContextMark.Line)
	}
	return &lineError{cmp.Or(fault.Mark.Line, line), "invalid YAML: " + reason}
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
	return json.Marshal(asKubectlReads(value))
}

// kubectl reads YAML 1.1, in which these words are booleans. Here they are so only
// in the fields that are, since elsewhere a namespace may well be called "no".
var (
	booleanFields = []string{"ready", "serving", "terminating", "publishNotReadyAddresses", "allocateLoadBalancerNodePorts"}
	booleanWords  = map[string]bool{"yes": true, "y": true, "on": true, "no": false, "n": false, "off": false}
)

// asKubectlReads turns keys that are not strings into strings, and boolean words into booleans.
func asKubectlReads(value any) any {
	switch value := value.(type) {
	case map[any]any:
		fields := make(map[string]any, len(value))
		for key, field := range value {
			fields[fmt.Sprint(key)] = asKubectlReads(field)
		}
		return fields
	case map[string]any:
		for key, field := range value {
			word, _ := field.(string)
			if boolean, is := booleanWords[strings.ToLower(word)]; is && slices.Contains(booleanFields, key) {
				value[key] = boolean
			} else if key != "labels" && key != "annotations" && key != "selector" || !isStringKeyed(field) {
				value[key] = asKubectlReads(field)
			}
		}
	case []any:
		for i, element := range value {
			value[i] = asKubectlReads(element)
		}
	}
	return value
}

func isStringKeyed(value any) bool {
	_, is := value.(map[string]any)
	return is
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

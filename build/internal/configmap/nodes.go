package configmap

import (
	"go.yaml.in/yaml/v4"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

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

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func textOf(node *yaml.Node) string {
	if node == nil {
		return ""
	}
	return node.Value
}

// fieldsOf returns the entries of a mapping, with those that it merges. Any other node has none.
func (m *Manifest) fieldsOf(mapping *yaml.Node) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	if mapping != nil {
		m.addFields(fields, mapping)
	}
	return fields
}

func (m *Manifest) addFields(fields map[string]*yaml.Node, mapping *yaml.Node) {
	if mapping.Kind != yaml.MappingNode {
		return
	}
	var merged []*yaml.Node
	lines := map[string]int{}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		name, value := resolve(mapping.Content[i]), resolve(mapping.Content[i+1])
		switch {
		case name.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case name.ShortTag() == "!!merge":
			merged = append(merged, value)
		case lines[name.Value] != 0:
			m.fail(name.Line, "the key %q is on line %d too; remove one, or put --- between two objects", name.Value, lines[name.Value])
			return
		case fields[name.Value] == nil:
			fields[name.Value] = value
		}
		lines[name.Value] = name.Line
	}
	for _, other := range merged {
		m.addFields(fields, resolve(other))
	}
}

package configmap

import (
	"errors"
	"regexp"
	"strings"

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

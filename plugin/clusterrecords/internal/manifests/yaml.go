package manifests

import (
	"errors"
	"io"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// yamlToJSON returns the documents of a YAML text as JSON values, each value on the line where it was.
// Apimachinery's converter does not serve: it loses the lines, and needs 35 times the size of a List.
func yamlToJSON(text []byte, memory *memoryGuard) (*converter, error) {
	cuts := findCuts(text)
	c := newConverter(text, cuts, memory)
	err := c.documents()
	wrongCut := errors.Is(err, errSyntax) || err == nil && c.cutsDone < len(cuts)
	if len(cuts) == 0 || !wrongCut {
		return c, err
	}
	c = newConverter(text, nil, memory)
	if uncutErr := c.documents(); err == nil || !errors.Is(uncutErr, errNoMemory) {
		err = uncutErr
	}
	return c, err
}

func (c *converter) documents() error {
	return c.parse(withoutCuts(c.text, c.cuts), func(root *yaml.Node) error {
		defer clear(c.anchors)
		if root.Tag == "!!null" { // nothing between two separators
			return nil
		}
		c.json = append(c.json, ' ')
		return c.value(root, "")
	})
}

// cutElements writes the elements that a node with cutTag stands for.
func (c *converter) cutElements(node *yaml.Node) error {
	cuts, number := c.cuts, c.cutsDone
	if node.Value != strconv.Itoa(number) || number >= len(cuts) {
		return errorAt(node.Line, "%w YAML: the tag %s is reserved", errSyntax, cutTag)
	}
	c.cutsDone++
	c.cuts, c.linesBefore = nil, node.Line-1
	defer func() { c.cuts, c.linesBefore = cuts, 0 }()

	for i := range len(cuts[number].bounds) - 1 {
		piece := cuts[number].piece(c.text, i)
		if err := c.parse(piece, c.elements); err != nil {
			return err
		}
		c.linesBefore += countLines(piece)
	}
	return nil
}

// parse visits the root of each document.
func (c *converter) parse(text []byte, visit func(*yaml.Node) error) error {
	loader, err := yaml.NewLoader(c.memory.reader(text), yaml.WithV3Defaults(), yaml.WithPlugin(c.anchors))
	for err == nil {
		var document yaml.Node
		if err = loader.Load(&document); err == nil && len(document.Content) > 0 {
			if err := visit(document.Content[0]); err != nil {
				return err
			}
		}
	}

	fault, located := errors.AsType[*yaml.LoadError](err)
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case !located:
		return err
	case errors.Is(err, errNoMemory):
		return fault.Unwrap()
	case fault.ContextMsg != "" && fault.ContextMark.Line != fault.Mark.Line:
		return errorAt(c.linesBefore+fault.Mark.Line, "%w YAML: %s, %s from line %d",
			errSyntax, fault.Message, fault.ContextMsg, c.linesBefore+fault.ContextMark.Line)
	default:
		return errorAt(c.linesBefore+fault.Mark.Line, "%w YAML: %s", errSyntax, fault.Message)
	}
}

// anchors is a plugin of the library that lets an alias in one piece find its anchor in another.
type anchors map[string]*yaml.Node

func (a anchors) NewAliasDataContext(yaml.AliasDataServices) (yaml.AliasDataContext, error) {
	return a, nil
}

func (anchors) BeginDocument() error { return nil }
func (anchors) EndDocument() error   { return nil }

func (a anchors) DefineAnchor(name string, node *yaml.Node) error {
	a[name] = node
	return nil
}

func (a anchors) ResolveAlias(name string) (*yaml.Node, bool, error) {
	return a[name], a[name] != nil, nil
}

package manifests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// Aliases may repeat aliasAllowance bytes, and aliasFactor times the size of the file.
	aliasAllowance, aliasFactor = 4 * mebibyte, 4
	// maxDepth also ends an alias that contains itself.
	maxDepth = 1000
)

// converter writes YAML nodes as JSON. The library's own decoding sets no limit on the bytes that
// aliases repeat, and compares each key of a mapping with every other.
type converter struct {
	text    []byte
	memory  *memoryGuard
	anchors anchors

	cuts     []cut
	cutsDone int
	// linesBefore is the number of lines before the piece being written.
	linesBefore int

	json []byte
	// line is the line on which json ends.
	line int
	// faults are in order of offset.
	faults []valueFault

	depth, aliasDepth, aliasBytes int
}

// valueFault is something that JSON cannot express. It breaks the file only inside an object that is read.
type valueFault struct {
	offset int
	err    error
}

func newConverter(text []byte, cuts []cut, memory *memoryGuard) *converter {
	return &converter{text: text, cuts: cuts, memory: memory, anchors: anchors{}, line: 1}
}

func (c *converter) fault(node *yaml.Node, format string, args ...any) {
	err := errorAt(c.linesBefore+node.Line, "invalid YAML: "+format, args...)
	c.faults = append(c.faults, valueFault{len(c.json) - 1, err})
}

// visit calls do with a node, or with the one that it is an alias of, if that keeps within the limits.
func (c *converter) visit(node *yaml.Node, do func(*yaml.Node) error) error {
	c.depth++
	defer func() { c.depth-- }()
	if node.Kind == yaml.AliasNode {
		node = node.Alias
		c.aliasDepth++
		defer func() { c.aliasDepth-- }()
	}
	if c.aliasDepth > 0 {
		c.aliasBytes += 1 + len(node.Value) + len(node.Content)
	}
	if limit := aliasAllowance + aliasFactor*len(c.text); c.aliasBytes > limit {
		return errorAt(c.line, "aliases repeat more than %d MiB, the limit for a file of this size", limit/mebibyte)
	}
	if c.depth > maxDepth {
		return errorAt(c.line, "values are nested more than %d deep, or an alias contains itself", maxDepth)
	}

	// Append would copy all of json to grow it.
	cost := 128*(1+len(node.Content)) + escapeCost*len(node.Value)
	if cap(c.json)-len(c.json) < cost {
		cost += len(c.json) * 5 / 4
	}
	if err := c.memory.spend(cost); err != nil {
		return err
	}
	return do(node)
}

// value writes a node, which stands at key if its parent is a mapping.
func (c *converter) value(node *yaml.Node, key string) error {
	if line := c.linesBefore + node.Line; line > c.line && c.aliasDepth == 0 {
		c.json = append(c.json, strings.Repeat("\n", line-c.line)...)
		c.line = line
	}
	return c.visit(node, func(node *yaml.Node) (err error) {
		switch node.Kind {
		case yaml.MappingNode:
			c.json = append(c.json, '{')
			err = c.fields(node, slices.Contains(freeFormFields, key), map[string]bool{})
			c.json = append(bytes.TrimSuffix(c.json, []byte(",")), '}')
		case yaml.SequenceNode:
			c.json = append(c.json, '[')
			err = c.elements(node)
			c.json = append(bytes.TrimSuffix(c.json, []byte(",")), ']')
		default:
			c.scalar(node, key)
		}
		return err
	})
}

func (c *converter) elements(sequence *yaml.Node) error {
	for _, element := range sequence.Content {
		if element.Tag == cutTag {
			if err := c.cutElements(element); err != nil {
				return err
			}
			continue
		}
		if err := c.value(element, ""); err != nil {
			return err
		}
		c.json = append(c.json, ',')
	}
	return nil
}

// fields writes those fields of a mapping that are not written yet, and then those that it merges in with "<<".
func (c *converter) fields(mapping *yaml.Node, freeForm bool, written map[string]bool) error {
	var merged []*yaml.Node
	keys := map[string]*yaml.Node{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		name, err := c.keyName(key)
		if err != nil {
			return err
		}
		if first := keys[name]; first != nil {
			c.fault(key, "mapping key %q already defined at line %d", name, c.linesBefore+first.Line)
			continue
		}
		keys[name] = key

		switch {
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case key.Tag == "!!merge":
			merged = []*yaml.Node{value}
		case !written[name]:
			written[name] = true
			quoted, _ := json.Marshal(name) // a string cannot fail
			c.json = append(append(c.json, quoted...), ':')
			if freeForm {
				name = ""
			}
			if err := c.value(value, name); err != nil {
				return err
			}
			c.json = append(c.json, ',')
		}
	}

	for name, key := range keys {
		if list, _, indexed := strings.Cut(name, "[-"); indexed && written[list] {
			c.fault(key, "mapping key %q is neither a field nor a position in %q", name, list)
		}
	}
	return c.merge(merged, freeForm, written)
}

func (c *converter) merge(sources []*yaml.Node, freeForm bool, written map[string]bool) error {
	for _, source := range sources {
		err := c.visit(source, func(source *yaml.Node) error {
			if source.Kind != yaml.MappingNode {
				c.fault(source, "only a mapping can be merged with <<")
				return nil
			}
			return c.fields(source, freeForm, written)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keyName returns a key as a string, as kubectl reads it.
func (c *converter) keyName(key *yaml.Node) (name string, err error) {
	err = c.visit(key, func(key *yaml.Node) error {
		if key.Kind == yaml.ScalarNode {
			name = fmt.Sprint(c.decode(key))
		} else {
			c.fault(key, "a mapping or list is used as a key, as in a template that was not rendered")
		}
		return nil
	})
	return name, err
}

// kubectl reads YAML 1.1, in which these words are booleans. Here they are so only
// in the fields that are, since elsewhere a namespace may well be called "no".
var (
	booleanWords   = map[string]bool{"yes": true, "y": true, "on": true, "no": false, "n": false, "off": false}
	booleanFields  = []string{"ready", "serving", "terminating", "publishNotReadyAddresses", "allocateLoadBalancerNodePorts"}
	freeFormFields = []string{"labels", "annotations", "selector"}
)

func (c *converter) scalar(node *yaml.Node, key string) {
	value := c.decode(node)
	if slices.Contains(booleanFields, key) {
		if boolean, isWord := booleanWords[strings.ToLower(node.Value)]; isWord {
			value = boolean
		}
	}
	text, err := json.Marshal(value)
	if err != nil {
		c.fault(node, "Kubernetes has no value %s", node.Value)
		text = []byte("null")
	}
	c.json = append(c.json, text...)
}

// decode has the library read a scalar.
func (c *converter) decode(scalar *yaml.Node) (value any) {
	if scalar.Tag == "!!str" || scalar.Tag == "!!merge" {
		return scalar.Value
	}
	if scalar.Decode(&value) != nil {
		c.fault(scalar, "%q is no %s", scalar.Value, scalar.Tag)
	}
	return value
}

package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// Aliases may repeat aliasAllowance bytes, and aliasFactor times the size of the file.
const aliasAllowance, aliasFactor = 4 * mebibyte, 16

// value is a document in JSON, with what is known of the YAML that it was.
type value struct {
	document
	itemLines []int
	// fault is why the YAML is not in the JSON, but for its type. It matters only for the kinds that are read.
	fault error
}

// decoderPrefix is the start of the decoder's errors, whose lines do not count from the start of the file.
var decoderPrefix = regexp.MustCompile(`^.*JSON: (yaml: )?(unmarshal errors:\s*)?|line \d+: `)

// plainStart is the start of a document whose value is a mapping or an item that must last to the document's end.
var plainStart = regexp.MustCompile(`^((?:---)?(?:[ \t]*(?:#.*)?\r?\n)*)( *- )?\w+:\s`)

// convert has Kubernetes' decoder read a YAML document. That decoder knows no lines, sets no limit to what
// aliases repeat, and ignores what follows the first value. Where any of that matters, another parser goes first.
func (p *parser) convert(d document) (value, error) {
	if d.format == inJSON {
		return value{document: d}, nil
	}
	if err := p.checkMemory(decodingCost(d.text)); err != nil {
		return value{}, err
	}
	has := func(text string) bool { return bytes.Contains(d.text, []byte(text)) }
	start, mayHaveAlias := plainStart.FindSubmatch(d.text), has("&") && has("*")
	if start != nil && (start[2] == nil || d.format == inYAMLItem) && !mayHaveAlias && !has("\n...") && !has("items:") {
		if v := d.toJSON(d.line + countLines(start[1])); v.fault == nil {
			return v, nil
		}
	}

	root, err := outline(d)
	if root == nil {
		return value{document: document{text: []byte("null")}}, err
	}
	line, repeated := d.line+root.Line-1, repeatedByAliases(root, false, map[*yaml.Node]float64{})
	if p.repeated += repeated; p.repeated > p.mostRepeated {
		return value{}, errorAt(line, "aliases repeat more than %.0f MiB, the limit for a file of this size", p.mostRepeated/mebibyte)
	}
	var none yaml.Node
	typeOnly := meta.TypeMeta{Kind: cmp.Or(field(root, "kind"), &none).Value, APIVersion: cmp.Or(field(root, "apiVersion"), &none).Value}
	var itemLines []int
	for _, item := range cmp.Or(field(root, "items"), root).Content {
		itemLines = append(itemLines, d.line+item.Line-1)
	}
	if err := p.checkMemory(decodingCost(d.text) + byteCost*int(repeated)); err != nil {
		return value{}, err
	}

	v := d.toJSON(line)
	if v.itemLines = itemLines; v.fault != nil {
		v.text, _ = json.Marshal(typeOnly) // strings cannot fail
	}
	return v, nil
}

func (d document) toJSON(line int) value {
	unmarshal := kubeyaml.UnmarshalStrict
	if bytes.Contains(d.text, []byte("<<")) {
		unmarshal = kubeyaml.Unmarshal // the strict one takes a key that overrides a merged one for a duplicate
	}
	v := value{document: document{[]byte("null"), line, inJSON}}
	if err := unmarshal(d.text, (*json.RawMessage)(&v.text)); err != nil {
		first, _, _ := strings.Cut(decoderPrefix.ReplaceAllString(err.Error(), ""), "\n")
		v.fault = errorAt(line, "%w YAML: %s", errSyntax, first)
	} else if d.format == inYAMLItem {
		v.text = v.text[1 : len(v.text)-1]
	}
	return v
}

// outline returns the value of a YAML document as a tree, or nil if it has none.
func outline(d document) (*yaml.Node, error) {
	var tree yaml.Node
	loader, err := yaml.NewLoader(bytes.NewReader(d.text), yaml.WithV3Defaults())
	if err == nil {
		err = loader.Load(&tree)
	}
	if err == nil {
		err = loader.Load(new(yaml.Node))
	}
	switch fault, located := errors.AsType[*yaml.LoadError](err); {
	case located:
		return nil, errorAt(d.line+fault.Mark.Line-1, "%w YAML: %s", errSyntax, fault.Message)
	case !errors.Is(err, io.EOF):
		return nil, errorAt(d.line, `%w YAML: documents must be separated by a line with "---"`, errSyntax)
	case len(tree.Content) == 0:
		return nil, nil //nolint:nilnil // it has only comments
	case d.format != inYAMLItem:
		return tree.Content[0], nil
	default:
		return tree.Content[0].Content[0], nil
	}
}

// field returns the value of a key that a mapping has once, or nil.
func field(mapping *yaml.Node, key string) (found *yaml.Node) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == key {
			if found != nil {
				return nil
			}
			found = pair[1]
		}
	}
	return found
}

// repeatedByAliases returns how many bytes of text would cost as much as the aliases in a tree do.
func repeatedByAliases(node *yaml.Node, inAlias bool, known map[*yaml.Node]float64) (size float64) {
	if target := node.Alias; target != nil {
		if _, found := known[target]; !found {
			known[target] = 0 // the decoder refuses an alias that contains itself
			known[target] = repeatedByAliases(target, true, known)
		}
		return known[target]
	}
	if inAlias {
		size = float64(valueCost/byteCost + len(node.Value))
	}
	for _, child := range node.Content {
		size += repeatedByAliases(child, inAlias, known)
	}
	return size
}

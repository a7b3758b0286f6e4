package manifests

import (
	"bytes"
	"fmt"
)

// The YAML library builds a whole document as a tree, some 20 times the size of its text. So a long
// sequence, such as the items of a List, is cut out of the text and parsed a piece at a time. The cuts
// are guessed from the layout. A wrong one makes the text invalid, and then it is parsed uncut.

const (
	// pieceSize is the size past which a piece ends at the next element.
	pieceSize = 64 << 10
	// cutTag marks the element that stands for a cut. Its value is the number of the cut.
	cutTag = "!fleetdns/cut"
)

// cut is the elements of a long sequence.
type cut struct {
	// bounds are the offsets at which the pieces start, and the one at which the last ends.
	bounds []int
	// dash starts an element in block style. It is empty in flow style.
	dash string
}

// mark starts a new piece at an element, if the current one is full.
func (c *cut) mark(offset int) {
	if len(c.bounds) == 0 || offset-c.bounds[len(c.bounds)-1] > pieceSize {
		c.bounds = append(c.bounds, offset)
	}
}

// end adds the sequence to cuts if it is long, and makes c ready for the next.
func (c *cut) end(offset int, cuts []cut) []cut {
	if len(c.bounds) > 1 {
		cuts = append(cuts, cut{append(c.bounds, offset), c.dash})
	}
	*c = cut{}
	return cuts
}

// piece returns the i'th piece as a sequence of its own.
func (c *cut) piece(text []byte, i int) []byte {
	elements := text[c.bounds[i]:c.bounds[i+1]]
	if c.dash == "" {
		return fmt.Appendf(nil, "[%s]", elements)
	}
	return elements
}

func findCuts(text []byte) []cut {
	if cuts := blockCuts(text); len(cuts) > 0 {
		return cuts
	}
	return flowCuts(text)
}

// blockCuts finds long runs of lines that start with a dash at one indentation, or are indented further.
func blockCuts(text []byte) (cuts []cut) {
	var open cut
	offset, dashIndent := 0, -1
	for line := range bytes.Lines(text) {
		content := bytes.TrimSpace(line)
		indent := len(line) - len(bytes.TrimLeft(line, " "))
		switch {
		case len(content) == 0 || content[0] == '#':
		case dashIndent >= 0 && indent > dashIndent:
		case string(content) == "-" || bytes.HasPrefix(content, []byte("- ")):
			if indent != dashIndent {
				cuts, dashIndent = open.end(offset, cuts), indent
				open.dash = string(line[:indent]) + "- "
			}
			open.mark(offset)
		default:
			cuts, dashIndent = open.end(offset, cuts), -1
		}
		offset += len(line)
	}
	return open.end(offset, cuts)
}

// flowCuts finds long sequences in square brackets, as "kubectl -o kyaml" prints them.
func flowCuts(text []byte) (cuts []cut) {
	var open cut
	depth := 0 // of brackets, from the outermost square one
	for i := 0; i < len(text); i++ {
		startsWord := i == 0 || bytes.IndexByte([]byte(" \t\n[{,:"), text[i-1]) >= 0
		switch c := text[i]; {
		case startsWord && (c == '"' || c == '\''):
			i = skipTo(text, i, c)
		case startsWord && c == '#':
			i = skipTo(text, i, '\n')
		case c == '[' && depth == 0, c == ',' && depth == 1:
			depth = 1
			open.mark(i + 1)
		case depth == 0:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			if depth--; depth == 0 {
				cuts = open.end(i, cuts)
			}
		}
	}
	return cuts
}

// skipTo returns the offset of the byte that ends the string or comment at start.
func skipTo(text []byte, start int, end byte) int {
	for i := start + 1; i < len(text); i++ {
		switch {
		case end == '"' && text[i] == '\\', end == '\'' && bytes.HasPrefix(text[i:], []byte("''")):
			i++
		case text[i] == end:
			return i
		}
	}
	return len(text)
}

// withoutCuts returns the text with one tagged element for each cut, and all else on the line where it was.
func withoutCuts(text []byte, cuts []cut) []byte {
	if len(cuts) == 0 {
		return text
	}
	var rest []byte
	from := 0
	for i, c := range cuts {
		start, end := c.bounds[0], c.bounds[len(c.bounds)-1]
		rest = fmt.Appendf(append(rest, text[from:start]...), "%s%s %d", c.dash, cutTag, i)
		rest = append(rest, bytes.Repeat([]byte("\n"), countLines(text[start:end]))...)
		from = end
	}
	return append(rest, text[from:]...)
}

package conf

import (
	"cmp"
	"slices"
	"strings"
)

// buffer is the text of one Source with the changes to it. Offsets are always those of the original.
type buffer struct {
	text, newline string
	cut           []bool           // by offset
	put           map[int][]string // what goes before the byte at an offset
}

func newBuffer(text string) *buffer {
	b := &buffer{text: text, newline: "\n", cut: make([]bool, len(text)), put: map[int][]string{}}
	if strings.Contains(text, "\r\n") {
		b.newline = "\r\n"
	}
	return b
}

func (b *buffer) render(start, end int) string {
	var out strings.Builder
	for i := start; i <= end; i++ {
		for _, text := range b.put[i] {
			out.WriteString(text)
		}
		if i < end && !b.cut[i] {
			out.WriteByte(b.text[i])
		}
	}
	return out.String()
}

func (b *buffer) splice(start, end int, text string) {
	for i := start; i < end; i++ {
		b.cut[i] = true
	}
	if text != "" && !slices.Contains(b.put[start], text) {
		b.put[start] = append(b.put[start], text)
	}
}

// remove cuts a stretch, and its line too if nothing else is on that.
func (b *buffer) remove(start, end int) {
	lineStart, lineEnd := b.lineStart(start), b.lineEnd(end)
	switch {
	case !blank(b.text[lineStart:start]):
		start = b.skipBack(start)
	case blank(b.text[end:lineEnd]):
		_, nextLine, _ := strings.Cut(b.text[lineEnd:], "\n")
		start, end = lineStart, len(b.text)-len(nextLine)
	default:
		end = len(b.text) - len(strings.TrimLeft(b.text[end:], " \t"))
	}
	b.splice(start, end, "")
}

func (b *buffer) lineStart(at int) int { return strings.LastIndexByte(b.text[:at], '\n') + 1 }

// lineEnd returns the offset of the line break.
func (b *buffer) lineEnd(at int) int {
	rest, _, _ := strings.Cut(b.text[at:], "\n")
	return at + len(strings.TrimRight(rest, "\r"))
}

func (b *buffer) skipBack(at int) int { return len(strings.TrimRight(b.text[:at], " \t")) }

func (b *buffer) indent(w Word) string {
	line := b.text[b.lineStart(w.start):w.start]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// innerIndent returns that of a stanza's options.
func (b *buffer) innerIndent(s Stanza) string {
	if present := s.Options(); len(present) > 0 && present[0][0].Beside(s[0]) && present[0][0].Line > s[0].Line {
		return b.indent(present[0][0])
	}
	return b.indent(s[0]) + cmp.Or(b.indent(s[0]), "    ")
}

// format returns a stanza without the indent of its first line.
func (b *buffer) format(indent, inner, head string, options []string) string {
	if len(options) == 0 {
		return head
	}
	return strings.Join(slices.Concat([]string{head + " {"}, options), b.newline+inner) + b.newline + indent + "}"
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

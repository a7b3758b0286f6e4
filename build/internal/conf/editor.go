package conf

import (
	"cmp"
	"slices"
	"strings"
)

// Editor changes words in their sources, and keeps every other byte. The zero value is ready for use.
// To make a change twice, as happens in a snippet that is imported twice, is to make it once.
type Editor struct {
	buffers map[*Source]*buffer
}

// Text returns a source's text with the changes.
func (e *Editor) Text(source *Source) string {
	if b, changed := e.buffers[source]; changed {
		return b.render(0, len(b.text))
	}
	return source.Text
}

func (e *Editor) bufferOf(w Word) *buffer {
	if e.buffers == nil {
		e.buffers = map[*Source]*buffer{}
	}
	if e.buffers[w.Source] == nil {
		e.buffers[w.Source] = &buffer{text: w.Source.Text, newline: "\n", cut: make([]bool, len(w.Source.Text)), put: map[int][]string{}}
		if strings.Contains(w.Source.Text, "\r\n") {
			e.buffers[w.Source].newline = "\r\n"
		}
	}
	return e.buffers[w.Source]
}

// Replace writes a text in place of words that follow each other.
func (e *Editor) Replace(text string, words ...Word) {
	e.bufferOf(words[0]).splice(words[0].start, words[len(words)-1].end, text)
}

// Remove takes out all from the first word to the last, and their line too if no comment or other word is on it.
func (e *Editor) Remove(words []Word) {
	e.bufferOf(words[0]).remove(words[0].start, words[len(words)-1].end)
}

// Finish ends the changes to a stanza. It adds options at the end, gives the closing brace a line
// of its own, without which stock plugins take it for an argument, and takes out braces that were emptied.
func (e *Editor) Finish(s Stanza, options ...string) {
	b := e.bufferOf(s[0])
	indent, inner := b.indent(s[0]), b.innerIndent(s)
	added := strings.Join(slices.Concat([]string{""}, options), b.newline+inner)

	if s.open() == len(s) {
		if end := s[len(s)-1].end; added != "" {
			b.splice(end, end, " {")
			b.splice(b.lineEnd(end), b.lineEnd(end), added+b.newline+indent+"}")
		}
		return
	}
	if s.close() == len(s) || !s[s.open()].Beside(s[0]) || !s[s.close()].Beside(s[0]) {
		return // an import brings one of the braces
	}
	open, closing := s[s.open()], s[s.close()]
	between := b.render(open.end, closing.start)
	emptied := added == "" && slices.Contains(b.cut[open.end:closing.start], true) && len(scan(&Source{Text: between})) == 0
	switch lineStart := b.lineStart(closing.start); {
	case emptied && blank(between):
		b.splice(b.skipBack(open.start), closing.end, "")
	case emptied:
		// The comments between the braces stay.
		b.remove(open.start, open.end)
		b.remove(closing.start, closing.end)
	case !blank(b.text[lineStart:closing.start]):
		if first := s[s.open()+1]; first.continuesLineOf(open) && first != closing && !b.cut[open.end] {
			b.splice(open.end, first.start, b.newline+inner)
		}
		b.splice(b.skipBack(closing.start), closing.start, added+b.newline+indent)
	case added != "":
		b.splice(lineStart, lineStart, strings.TrimPrefix(added, b.newline)+b.newline)
	}
}

// Take removes a stanza, with the comment after it, and returns its text as changed so far.
func (e *Editor) Take(s Stanza) string {
	b := e.bufferOf(s[0])
	start, end := s[0].start, b.lineEnd(s[len(s)-1].end)
	text := b.render(start, end)
	for i := start; i <= end; i++ {
		delete(b.put, i)
	}
	b.remove(start, end)
	return strings.TrimRight(text, "\r\n")
}

// PutAfter writes a text that Take returned on the lines after a stanza, or in its place if that was taken.
func (e *Editor) PutAfter(s Stanza, text string) {
	b := e.bufferOf(s[0])
	end := b.lineEnd(s[len(s)-1].end)
	if text = b.indent(s[0]) + text; end < len(b.text) && b.cut[end] {
		b.put[end] = append(b.put[end], text+b.newline)
	} else {
		b.put[end] = append(b.put[end], b.newline+text)
	}
}

// Format returns a new stanza for PutAfter, indented like its neighbour.
func (e *Editor) Format(neighbour Stanza, head string, options ...string) string {
	b := e.bufferOf(neighbour[0])
	return b.format(b.indent(neighbour[0]), b.innerIndent(neighbour), head, options)
}

// AddStanza writes a stanza after a neighbour, or if that is imported at the end of the block.
// It comes after the Finish of the neighbour, and reports false if the block is not in a text that is printed.
func (e *Editor) AddStanza(block *Block, neighbour Stanza, head string, options ...string) bool {
	switch end := neighbour[len(neighbour)-1]; {
	case block.Partial() || !block.Keys[0].Source.Printed:
		return false
	case block.Owns(neighbour) && neighbour.Editable() && (block.Ends == nil || block.Ends[2].Line > end.lastLine()):
		e.PutAfter(neighbour, e.Format(neighbour, head, options...))
	case block.Ends != nil && block.Ends.Editable():
		b := e.bufferOf(block.Ends[0])
		e.Finish(block.Ends, b.format(b.innerIndent(block.Ends), b.innerIndent(block.Ends)+"    ", head, options))
	default:
		return false
	}
	return true
}

// buffer is the text of one Source with the changes to it. Offsets are always those of the original.
type buffer struct {
	text, newline string
	cut           []bool           // by offset
	put           map[int][]string // what goes before the byte at an offset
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

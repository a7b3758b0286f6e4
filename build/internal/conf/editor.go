package conf

import (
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
		e.buffers[w.Source] = newBuffer(w.Source.Text)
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

	if s.open() < 0 {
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
	if block.Partial() || !block.Keys[0].Source.Printed {
		return false
	}
	end := neighbour[len(neighbour)-1]
	switch {
	case block.Owns(neighbour) && end.Beside(neighbour[0]) && (!block.Braced || block.closing.Line > end.lastLine):
		e.PutAfter(neighbour, e.Format(neighbour, head, options...))
	case block.closing.Source == block.Keys[0].Source && block.closing.Beside(block.Keys[0]):
		b := e.bufferOf(block.closing)
		outer := b.indent(block.Keys[0])
		text := "    " + b.format(outer+"    ", outer+"        ", head, options) + b.newline + outer
		if !blank(b.text[b.lineStart(block.closing.start):block.closing.start]) {
			text = b.newline + outer + text
		}
		b.splice(block.closing.start, block.closing.start, text)
	default:
		return false
	}
	return true
}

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
	indent := b.indent(s[0])
	inner := indent + cmp.Or(indent, "    ")
	if present := s.Options(); len(present) > 0 && present[0][0].Beside(s[0]) && present[0][0].Line > s[0].Line {
		inner = b.indent(present[0][0])
	}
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

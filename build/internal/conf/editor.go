package conf

import (
	"cmp"
	"slices"
	"strings"
)

// Editor changes words of a File's own text, and keeps every other byte.
// To make a change twice, as happens in a snippet that is imported twice, is to make it once.
type Editor struct {
	text, newline string
	cut           []bool           // by offset
	put           map[int][]string // what goes before the byte at an offset
}

// Edit returns an Editor of the file. Words of imported files must not be given to it.
func (f *File) Edit() *Editor {
	e := &Editor{text: f.Text, newline: "\n", cut: make([]bool, len(f.Text)), put: map[int][]string{}}
	if strings.Contains(f.Text, "\r\n") {
		e.newline = "\r\n"
	}
	return e
}

func (e *Editor) String() string { return e.render(0, len(e.text)) }

func (e *Editor) render(start, end int) string {
	var out strings.Builder
	for i := start; i <= end; i++ {
		for _, text := range e.put[i] {
			out.WriteString(text)
		}
		if i < end && !e.cut[i] {
			out.WriteByte(e.text[i])
		}
	}
	return out.String()
}

func (e *Editor) splice(start, end int, text string) {
	for i := start; i < end; i++ {
		e.cut[i] = true
	}
	if text != "" && !slices.Contains(e.put[start], text) {
		e.put[start] = append(e.put[start], text)
	}
}

// Replace writes a text in place of words that follow each other.
func (e *Editor) Replace(text string, words ...Word) {
	e.splice(words[0].start, words[len(words)-1].end, text)
}

// Remove takes out words that follow each other, and their line too if no comment or other word is on it.
func (e *Editor) Remove(words []Word) { e.remove(words[0].start, words[len(words)-1].end) }

func (e *Editor) remove(start, end int) {
	lineStart, lineEnd := e.lineStart(start), e.lineEnd(end)
	switch {
	case !blank(e.text[lineStart:start]):
		start = e.skipBack(start)
	case blank(e.text[end:lineEnd]):
		_, nextLine, _ := strings.Cut(e.text[lineEnd:], "\n")
		start, end = lineStart, len(e.text)-len(nextLine)
	default:
		end = len(e.text) - len(strings.TrimLeft(e.text[end:], " \t"))
	}
	e.splice(start, end, "")
}

// Finish ends the changes to a stanza. It adds options at the end, gives the closing brace a line
// of its own, without which stock plugins take it for an argument, and takes out braces that were emptied.
func (e *Editor) Finish(s Stanza, options ...string) {
	indent := e.indent(s[0])
	inner := indent + cmp.Or(indent, "    ")
	if present := s.Options(); len(present) > 0 && present[0][0].Beside(s[0]) && present[0][0].Line > s[0].Line {
		inner = e.indent(present[0][0])
	}
	added := strings.Join(slices.Concat([]string{""}, options), e.newline+inner)

	if s.open() < 0 {
		if end := s[len(s)-1].end; added != "" {
			e.splice(end, end, " {")
			e.splice(e.lineEnd(end), e.lineEnd(end), added+e.newline+indent+"}")
		}
		return
	}
	open, closing := s[s.open()], s[s.close()]
	switch lineStart := e.lineStart(closing.start); {
	case added == "" && slices.Contains(e.cut[open.end:closing.start], true) && blank(e.render(open.end, closing.start)):
		e.splice(e.skipBack(open.start), closing.end, "")
	case !blank(e.text[lineStart:closing.start]):
		if first := s[s.open()+1]; first.continuesLineOf(open) && first != closing && !e.cut[open.end] {
			e.splice(open.end, first.start, e.newline+inner)
		}
		e.splice(e.skipBack(closing.start), closing.start, added+e.newline+indent)
	case added != "":
		e.splice(lineStart, lineStart, strings.TrimPrefix(added, e.newline)+e.newline)
	}
}

// Take removes a stanza, with the comment after it, and returns its text as changed so far.
func (e *Editor) Take(s Stanza) string {
	start, end := s[0].start, e.lineEnd(s[len(s)-1].end)
	text := e.render(start, end)
	for i := start; i <= end; i++ {
		delete(e.put, i)
	}
	e.remove(start, end)
	return text
}

// PutAfter writes a text that Take returned on the lines after a stanza, or in its place if that was taken.
func (e *Editor) PutAfter(s Stanza, text string) {
	end := e.lineEnd(s[len(s)-1].end)
	if text = e.indent(s[0]) + text; end < len(e.text) && e.cut[end] {
		e.put[end] = append(e.put[end], text+e.newline)
	} else {
		e.put[end] = append(e.put[end], e.newline+text)
	}
}

func (e *Editor) lineStart(at int) int { return strings.LastIndexByte(e.text[:at], '\n') + 1 }

// lineEnd returns the offset of the line break.
func (e *Editor) lineEnd(at int) int {
	rest, _, _ := strings.Cut(e.text[at:], "\n")
	return at + len(strings.TrimRight(rest, "\r"))
}

func (e *Editor) skipBack(at int) int { return len(strings.TrimRight(e.text[:at], " \t")) }

func (e *Editor) indent(w Word) string {
	line := e.text[e.lineStart(w.start):w.start]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

package configmap

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// This file finds where a key's text stands in the manifest, to report its lines and to replace it.

// keyPrefix and a position make the name of a key's Source, until Locate replaces it.
const keyPrefix = "configmap-key#"

var (
	// lineBreak is what the YAML library counts as one.
	lineBreak     = regexp.MustCompile(`\r\n|[\r\n\x{85}\x{2028}\x{2029}]`)
	anchorsOrTags = regexp.MustCompile(`^(?:[&!]\S*\s+)*`)
	quotedScalar  = regexp.MustCompile(`(?s)^(?:"(?:\\.|[^"\\])*"|'(?:''|[^'])*')`)
	// verbatim matches text that no style of YAML or JSON escapes or folds.
	verbatim = regexp.MustCompile(`[^\x00-\x20\x7f-\x{10ffff}"'\\/<>&]+`)
	keyPlace = regexp.MustCompile(keyPrefix + `\d+\.\d+(?::\d+)?`)
)

// findStarts turns the library's lines and columns into offsets, in one pass over the manifest.
func (m *Manifest) findStarts(text string) {
	lineStarts := []int{0}
	for _, span := range lineBreak.FindAllStringIndex(text, -1) {
		lineStarts = append(lineStarts, span[1])
	}
	var line, column, offset int
	for _, k := range m.keys {
		if k.value.Line != line {
			line, column = k.value.Line, 1
			offset = lineStarts[min(line, len(lineStarts))-1]
		}
		for ; column < k.value.Column; column++ {
			_, size := utf8.DecodeRuneInString(text[offset:])
			offset += size
		}
		k.start = offset + len(anchorsOrTags.FindString(text[offset:]))
	}
}

func (k *key) hasStyle(styles yaml.Style) bool { return k.value.Style&styles != 0 }

// align finds the key's words in the manifest, one after the other, since the library tells only where a value starts.
// That works alike for all of YAML's styles.
func (m *Manifest) align(k *key) {
	if k.lines != nil {
		return
	}
	if k.end = k.start; k.hasStyle(yaml.LiteralStyle | yaml.FoldedStyle) {
		k.end = m.lineEnd(k.start)
	}
	line := k.value.Line
	for text := range strings.Lines(k.Text) {
		k.lines = append(k.lines, line)
		for i, word := range verbatim.FindAllString(text, -1) {
			skipped, _, found := strings.Cut(m.text[k.end:], word)
			if !found {
				return
			}
			k.end += len(skipped) + len(word)
			if line += len(lineBreak.FindAllStringIndex(skipped, -1)); i == 0 {
				k.lines[len(k.lines)-1] = line
			}
		}
	}
}

// lineEnd returns the offset of the next line break, or of the end.
func (m *Manifest) lineEnd(offset int) int {
	if span := lineBreak.FindStringIndex(m.text[offset:]); span != nil {
		return offset + span[0]
	}
	return len(m.text)
}

// Locate gives notes the lines of the manifest in place of lines of its keys.
func (m *Manifest) Locate(notes conf.Notes) conf.Notes {
	for i := range notes {
		note := &notes[i]
		note.Text = keyPlace.ReplaceAllStringFunc(note.Text, func(text string) string {
			source, number, _ := strings.Cut(text, ":")
			line, _ := strconv.Atoi(number)
			at, inKey := m.locate(conf.Place{File: source, Line: line}, ", line %d of %s")
			return at.String() + inKey
		})
		at, inKey := m.locate(note.Place, " (line %d of %s)")
		note.Place, note.Text = at, note.Text+inKey
	}
	return notes
}

// locate also names the key's own line, where one line of the manifest may hold many of them.
func (m *Manifest) locate(at conf.Place, format string) (_ conf.Place, inKey string) {
	k := m.bySource[at.File]
	if k == nil {
		return at, ""
	}
	if at.Line > 0 && !k.hasStyle(yaml.LiteralStyle) {
		inKey = fmt.Sprintf(format, at.Line, k.Base)
	}
	if m.align(k); 0 < at.Line && at.Line <= len(k.lines) {
		return conf.Place{File: m.name, Line: k.lines[at.Line-1]}, inKey
	}
	return conf.Place{File: m.name, Line: k.value.Line}, inKey
}

var errUnusual = errors.New("the changes cannot be written back in this manifest's style; write the Corefile as a block, after Corefile: |")

// Rewritten returns the manifest with the changes to its keys.
func (m *Manifest) Rewritten(changes *conf.Editor) (string, error) {
	var out strings.Builder
	copied := 0
	for _, k := range m.keys {
		if text := changes.Text(k.Source); text != k.Text && copied <= k.start {
			scalar, end := m.encode(k, text)
			out.WriteString(m.text[copied:k.start] + scalar)
			copied = end
		}
	}
	out.WriteString(m.text[copied:])

	// The result is read back, so that a slip here never reaches a cluster.
	again, _ := Read(m.name, out.String())
	if again == nil || !slices.EqualFunc(m.keys, again.keys, func(before, after *key) bool {
		return before.Base == after.Base && strings.TrimSpace(changes.Text(before.Source)) == strings.TrimSpace(after.Text)
	}) {
		return "", errUnusual
	}
	return out.String(), nil
}

// encode returns a scalar for a key's new text, and the offset at which the old scalar ends.
// The two styles that can hold any Corefile stay, and each of the others becomes the nearer of those.
func (m *Manifest) encode(k *key, text string) (scalar string, end int) {
	switch m.align(k); {
	case k.hasStyle(yaml.LiteralStyle | yaml.FoldedStyle):
		return m.encodeBlock(k, text)
	case k.hasStyle(yaml.DoubleQuotedStyle | yaml.SingleQuotedStyle):
		return quote(text), k.start + len(quotedScalar.FindString(m.text[k.start:]))
	}
	return quote(text), k.end
}

// quote returns a JSON string, which is a YAML scalar too.
func quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.ReplaceAll(strings.TrimSpace(quoted.String()), "\ufeff", `\ufeff`)
}

func (m *Manifest) encodeBlock(k *key, text string) (scalar string, end int) {
	headerEnd := m.lineEnd(k.start)
	newline := lineBreak.FindString(m.text[headerEnd:])
	old := strings.TrimRight(k.Text, "\n")
	if k.hasStyle(yaml.FoldedStyle) {
		end = m.lineEnd(k.end)
	} else {
		end = headerEnd
		for range strings.Count(old, "\n") + 1 {
			end = m.lineEnd(end + len(lineBreak.FindString(m.text[end:])))
		}
	}

	oldLines := lineBreak.Split(m.text[headerEnd:end], -1)[1:]
	indent := strings.Repeat(" ", max(0, firstIndent(oldLines)-firstIndent(strings.Split(old, "\n"))))
	// Some editors indent empty lines and some do not, so each keeps the spaces that it had.
	emptyLines := slices.DeleteFunc(oldLines, func(line string) bool { return !strings.HasPrefix(indent, line) })

	if !strings.HasPrefix(old, " ") && !strings.HasPrefix(old, "\n") {
		// YAML would take spaces before the first word for the block's own indentation.
		text = strings.TrimLeft(text, " \n")
	}
	var out strings.Builder
	out.WriteString("|" + m.text[k.start+1:headerEnd])
	for line := range strings.Lines(strings.TrimRight(text, "\n")) {
		out.WriteString(newline)
		if line != "\n" {
			out.WriteString(indent + strings.TrimSuffix(line, "\n"))
		} else if len(emptyLines) > 0 {
			out.WriteString(emptyLines[0])
			emptyLines = emptyLines[1:]
		}
	}
	return out.String(), end
}

// firstIndent counts the spaces before the first word.
func firstIndent(lines []string) int {
	for _, line := range lines {
		if words := strings.TrimLeft(line, " "); words != "" {
			return len(line) - len(words)
		}
	}
	return 0
}

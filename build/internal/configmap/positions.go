package configmap

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// keyPrefix and an index make the name under which the tools know a key, until Locate replaces it.
const keyPrefix = "configmap-key#"

var (
	// lineBreak is what the YAML library counts as one.
	lineBreak     = regexp.MustCompile(`\r\n|[\r\n\x{85}\x{2028}\x{2029}]`)
	anchorsOrTags = regexp.MustCompile(`^(?:[&!]\S*\s+)*`)
	// verbatim matches text that no style of YAML or JSON escapes or folds.
	verbatim = regexp.MustCompile(`[^\x00-\x20\x7f-\x{10ffff}"'\\/<>&]+`)
	keyPlace = regexp.MustCompile(keyPrefix + `(\d+)(?::(\d+))?`)
)

// findStarts turns the library's lines and columns into offsets, in one pass over the manifest.
func (m *Manifest) findStarts(text string) {
	lineStarts := []int{0}
	for _, span := range lineBreak.FindAllStringIndex(text, -1) {
		lineStarts = append(lineStarts, span[1])
	}
	inOrder := slices.SortedFunc(slices.Values(m.keys), func(a, b *key) int {
		return cmp.Or(cmp.Compare(a.value.Line, b.value.Line), cmp.Compare(a.value.Column, b.value.Column))
	})
	var line, column, offset int
	for _, k := range inOrder {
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

// alignment is where a key's text stands in the manifest. The library tells only where it starts.
type alignment struct {
	// lines holds the manifest's line for each of the key's.
	lines []int
	// end is the offset after the key's last word.
	end int
}

// align finds the key's words in the manifest, one after the other. That works alike for all of YAML's styles.
func (m *Manifest) align(k *key) *alignment {
	if k.aligned != nil {
		return k.aligned
	}
	a, line := &alignment{end: k.start}, k.value.Line
	if k.hasStyle(yaml.LiteralStyle | yaml.FoldedStyle) {
		a.end = m.lineEnd(k.start)
	}
	lost := false
	for text := range strings.Lines(k.Text) {
		first := line
		for i, word := range verbatim.FindAllString(text, -1) {
			if lost {
				break
			}
			skipped, _, found := strings.Cut(m.text[a.end:], word)
			if lost = !found; found {
				line += len(lineBreak.FindAllStringIndex(skipped, -1))
				a.end += len(skipped) + len(word)
			}
			if i == 0 {
				first = line
			}
		}
		a.lines = append(a.lines, first)
	}
	k.aligned = a
	return a
}

// lineEnd returns the offset of the next line break, or of the end.
func (m *Manifest) lineEnd(offset int) int {
	if span := lineBreak.FindStringIndex(m.text[offset:]); span != nil {
		return offset + span[0]
	}
	return len(m.text)
}

// Locate returns the notes with lines of the manifest in place of lines of its keys.
func (m *Manifest) Locate(notes conf.Notes) conf.Notes {
	located := make(conf.Notes, len(notes))
	for i, note := range notes {
		note.Text = keyPlace.ReplaceAllStringFunc(note.Text, func(place string) string {
			if k, line := m.parsePlace(place); k != nil {
				return m.outerPlace(k, line).String() + k.innerPlace(", line %d of %s", line)
			}
			return place
		})
		if k, line := m.parsePlace(note.Place.String()); k != nil {
			note.Place = m.outerPlace(k, line)
			note.Text += k.innerPlace(" (line %d of %s)", line)
		}
		located[i] = note
	}
	return located
}

func (m *Manifest) parsePlace(place string) (k *key, line int) {
	match := keyPlace.FindStringSubmatch(place)
	if match == nil {
		return nil, 0
	}
	index, err := strconv.Atoi(match[1])
	if err != nil || index >= len(m.keys) {
		return nil, 0
	}
	line, _ = strconv.Atoi(match[2])
	return m.keys[index], line
}

func (m *Manifest) outerPlace(k *key, line int) conf.Place {
	if lines := m.align(k).lines; 0 < line && line <= len(lines) {
		return conf.Place{File: m.name, Line: lines[line-1]}
	}
	return conf.Place{File: m.name, Line: k.value.Line}
}

// innerPlace names the key's own line, where one line of the manifest may hold many of them.
func (k *key) innerPlace(format string, line int) string {
	if k.hasStyle(yaml.LiteralStyle) || line == 0 {
		return ""
	}
	return fmt.Sprintf(format, line, k.Base)
}

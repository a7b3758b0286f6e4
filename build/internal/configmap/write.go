package configmap

import (
	"cmp"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

var (
	doubleQuoted = regexp.MustCompile(`(?s)^"(?:\\.|[^"\\])*"`)
	singleQuoted = regexp.MustCompile(`^'(?:''|[^'])*'`)
)

// Rewritten returns the manifest with the changes to its keys.
func (m *Manifest) Rewritten(changes *conf.Editor) (string, error) {
	var out strings.Builder
	copied := 0
	for _, k := range slices.SortedFunc(slices.Values(m.keys), func(a, b *key) int { return cmp.Compare(a.start, b.start) }) {
		text := changes.Text(k.Source)
		if text == k.Text {
			continue
		}
		if k.start < copied {
			return "", errUnusual
		}
		scalar, end := m.encode(k, text)
		out.WriteString(m.text[copied:k.start] + scalar)
		copied = end
	}
	out.WriteString(m.text[copied:])

	if !m.readsBack(out.String(), changes) {
		return "", errUnusual
	}
	return out.String(), nil
}

var errUnusual = errors.New("the changes cannot be written back in this manifest's style; write the Corefile as a block, after Corefile: |")

// readsBack reports whether each key of the output has the text that it should, so that a slip here never reaches a cluster.
func (m *Manifest) readsBack(output string, changes *conf.Editor) bool {
	again, _ := Read(m.name, output)
	return again != nil && slices.EqualFunc(m.keys, again.keys, func(before, after *key) bool {
		return before.Base == after.Base && strings.TrimSpace(changes.Text(before.Source)) == strings.TrimSpace(after.Text)
	})
}

// encode returns a scalar for a key's new text, and the offset at which the old scalar ends.
// The two styles that can hold any Corefile stay, and each of the others becomes the nearer of those.
func (m *Manifest) encode(k *key, text string) (scalar string, end int) {
	switch rest := m.text[k.start:]; {
	case k.hasStyle(yaml.LiteralStyle | yaml.FoldedStyle):
		return m.encodeBlock(k, text)
	case k.hasStyle(yaml.DoubleQuotedStyle):
		return quote(text), k.start + len(doubleQuoted.FindString(rest))
	case k.hasStyle(yaml.SingleQuotedStyle):
		return quote(text), k.start + len(singleQuoted.FindString(rest))
	default:
		return quote(text), m.align(k).end
	}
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
		end = m.lineEnd(m.align(k).end)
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

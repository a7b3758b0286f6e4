package conf

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

// Source is a text that words come from: a file, or a key of a ConfigMap.
type Source struct {
	// Name is the File of its words' places. Base is its name in the pod, without the folder.
	Name, Base string
	Text       string
	// Dir is where its relative imports start on this machine.
	Dir string
	// Siblings, if set, returns the keys that an import names. They come before the files on this machine.
	Siblings func(pattern string) []*Source
	// Printed is whether -convert and -revert print the text, and so may change it.
	Printed bool
}

// NewSource returns the Source of a file that is named on the command line.
func NewSource(path, text string) *Source {
	return &Source{Name: path, Base: filepath.Base(path), Dir: filepath.Dir(path), Text: text, Printed: true}
}

// HoldsBlocks reports whether the name is one that AKS and k3s import outside any server block.
func (s *Source) HoldsBlocks() bool { return strings.HasSuffix(s.Base, ".server") }

// HoldsStanzas reports whether the name is one that AKS and k3s import inside their main server block.
func (s *Source) HoldsStanzas() bool { return strings.HasSuffix(s.Base, ".override") }

// Word is a token of a Corefile.
type Word struct {
	Place
	Source *Source
	// Text is what a plugin sees: without quotes, and with the values of environment variables.
	Text string
	// Raw is the word as it is written.
	Raw string
	// Variable is whether the word names an environment variable, and Unset is the first that has no value here.
	Variable bool
	Unset    string

	start, end int // offsets in the file
	via        int // which import brought the word; 0 for none
	depth      int // how many imports deep that was
}

// ID is equal for the copies of a word that several imports of one snippet or file give.
type ID struct {
	file  string
	start int
}

// ID returns where the word is written.
func (w Word) ID() ID { return ID{w.File, w.start} }

// Imported reports whether the word came from a snippet or from another file.
func (w Word) Imported() bool { return w.via != 0 }

// Beside reports whether two words are in one stretch of text, with no import leading from one to the other.
func (w Word) Beside(other Word) bool { return w.via == other.via }

// lastLine is later than Line if there is a line break between the quotes.
func (w Word) lastLine() int { return w.Line + strings.Count(w.Raw, "\n") }

func (w Word) continuesLineOf(previous Word) bool {
	return w.File == previous.File && w.Line == previous.lastLine()
}

// Written returns words that follow each other as their source has them, and so shows no value from the environment.
func Written(words []Word) string {
	return words[0].Source.Text[words[0].start:words[len(words)-1].end]
}

// Join returns the words as they would be written on one line.
func Join(words []Word) string { return strings.Join(Texts(words), " ") }

// Texts returns what a plugin sees of each word.
func Texts(words []Word) []string {
	texts := make([]string, len(words))
	for i, w := range words {
		texts[i] = w.Text
	}
	return texts
}

// space is what unicode.IsSpace takes. CoreDNS skips a carriage return, even inside a word.
const space = `\s\v\x{85}\p{Z}`

var (
	// span matches a byte order mark, a comment, a word in quotes, or a bare one. A # that touches a word hides only the rest of that word.
	span = regexp.MustCompile(`(?s)^\x{feff}|#[^\n]*` +
		`|("(?:\\.|[^"\\])*["\\]?)` +
		`|([^#` + space + `](?:\r*[^#` + space + `])*)(?:\r*#(?:\r|[^` + space + `])*)?`)
	placeholder = regexp.MustCompile(`\{\$([^}]+)\}|\{%(.+?)%\}`)
)

// scan takes the words from CoreDNS's lexer, and finds their offsets, which that does not tell.
func scan(source *Source) (words []Word) {
	lexer := caddyfile.NewDispenser("", strings.NewReader(source.Text))
	for _, match := range span.FindAllStringSubmatchIndex(source.Text, -1) {
		start, end := max(match[2], match[4]), max(match[3], match[5])
		if start < 0 || !lexer.Next() {
			continue
		}
		w := Word{Place: Place{source.Name, lexer.Line()}, Source: source, Text: lexer.Val(), Raw: source.Text[start:end], start: start, end: end}
		w.fillPlaceholders()
		words = append(words, w)
	}
	return words
}

func (w *Word) fillPlaceholders() {
	w.Text = placeholder.ReplaceAllStringFunc(w.Text, func(reference string) string {
		name := strings.Join(placeholder.FindStringSubmatch(reference)[1:], "")
		value, set := os.LookupEnv(name)
		if w.Variable = true; !set && w.Unset == "" {
			w.Unset = name
		}
		return value
	})
}

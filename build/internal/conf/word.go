package conf

import (
	"os"
	"regexp"
	"strings"
)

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
	lastLine   int // later than Line, if there is a line break between the quotes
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

func (w Word) continuesLineOf(previous Word) bool {
	return w.File == previous.File && w.Line == previous.lastLine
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

const byteOrderMark = "\ufeff"

// space is what unicode.IsSpace takes. CoreDNS skips a carriage return, even inside a word.
const space = `\s\v\x{85}\p{Z}`

var (
	// A # that touches a word hides only the rest of that word.
	token = regexp.MustCompile(`(?s)#[^\n]*` +
		`|"((?:\\.|[^"\\])*)["\\]?` +
		`|([^#` + space + `](?:\r*[^#` + space + `])*)(?:\r*#(?:\r|[^` + space + `])*)?`)
	escape      = regexp.MustCompile(`(?s)\\.`)
	placeholder = regexp.MustCompile(`\{\$([^}]+)\}|\{%(.+?)%\}`)
)

// scan splits a text as CoreDNS does, whose lexer does not say where in a line a token is.
func scan(source *Source) []Word {
	text := source.Text
	if rest, marked := strings.CutPrefix(text, byteOrderMark); marked {
		// Spaces keep the offsets as they are.
		text = strings.Repeat(" ", len(byteOrderMark)) + rest
	}
	words := []Word{}
	line, counted := 1, 0
	for _, match := range token.FindAllStringSubmatchIndex(text, -1) {
		w := Word{Source: source, start: match[0], end: match[1]}
		switch {
		case match[2] >= 0:
			w.Text = escape.ReplaceAllStringFunc(text[match[2]:match[3]], func(pair string) string {
				return strings.Replace(pair, `\"`, `"`, 1)
			})
		case match[4] >= 0:
			w.Text, w.end = strings.ReplaceAll(text[match[4]:match[5]], "\r", ""), match[5]
		default:
			continue
		}
		line, counted = line+strings.Count(text[counted:w.start], "\n"), w.start
		w.Place, w.lastLine = Place{source.Name, line}, line+strings.Count(w.Text, "\n")
		w.Raw = text[w.start:w.end]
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

package conf

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

// expansion is a Corefile with its imports in place, for CoreDNS's parser to judge. Left to follow
// them itself, that parser would not find a ConfigMap's keys, and would read any file without a limit.
type expansion struct {
	text   strings.Builder
	places []Place // of each line

	afterImport, inSnippet bool
	// glued is the first word that has a brace stuck to it.
	glued *Word
}

func (e *expansion) add(w Word, startsLine bool) {
	raw := w.Raw
	if w.Text == "import" && !e.inSnippet {
		// This one was not followed, and CoreDNS's parser must not follow it either.
		raw = "'import'"
	}
	if startsLine || e.afterImport || len(e.places) == 0 {
		e.addLine(raw, w.Place)
	} else {
		e.text.WriteString(" " + raw)
	}
	for i := range strings.Count(raw, "\n") {
		e.places = append(e.places, Place{w.File, w.Line + 1 + i})
	}
	e.afterImport = false
}

func (e *expansion) addLine(text string, at Place) {
	if len(e.places) > 0 {
		e.text.WriteByte('\n')
	}
	e.text.WriteString(text)
	e.places = append(e.places, at)
}

// checkBraces finds a brace that lacks a space. At the end of a line an opening one is always a mistake.
// Elsewhere it may be part of a pattern, so it is an error only if the syntax turns out to be broken.
func (p *parser) checkBraces(w Word) {
	surplus := strings.Count(w.Raw, "{") - strings.Count(w.Raw, "}")
	if surplus != 1 && surplus != -1 || len(w.Raw) == 1 || w.Raw[0] == '"' {
		return
	}
	endsLine := !p.more() || !p.peek().continuesLineOf(w)
	if surplus == 1 && endsLine && strings.HasSuffix(w.Raw, "{") {
		p.reportGlued(w, Error)
	} else if p.expanded.glued == nil {
		p.expanded.glued = &w
	}
}

func (p *parser) reportGlued(w Word, kind Kind) {
	p.notes.Add(w.Place, kind, "the brace in %q is glued to a word, so CoreDNS does not take it for a brace; put a space or a line break between them", w.Raw)
}

var caddyError = regexp.MustCompile(`(?s)^:(\d+) - (?:Error during parsing: )?(.*)`)

// finish has CoreDNS's parser judge the text.
func (p *parser) finish() (*File, Notes) {
	if p.notes.Failed() {
		return nil, p.notes
	}
	_, err := caddyfile.Parse("", strings.NewReader(p.expanded.text.String()), nil)
	glued := p.expanded.glued
	if err == nil {
		if glued != nil {
			p.reportGlued(*glued, Warning)
		}
		return p.file, p.notes
	}
	if glued != nil {
		p.reportGlued(*glued, Error)
	}
	at, cause := Place{File: p.file.Source.Name}, err.Error()
	if match := caddyError.FindStringSubmatch(cause); match != nil {
		cause = match[2]
		if line, _ := strconv.Atoi(match[1]); 0 < line && line <= len(p.expanded.places) {
			at = p.expanded.places[line-1]
		}
	}
	if glued == nil || at != glued.Place {
		p.notes.Add(at, Error, "%s", explainSyntax(cause))
	}
	return nil, p.notes
}

func explainSyntax(cause string) string {
	const most = 200 // a quote that is never closed makes one token of the rest of the file
	switch {
	case len(cause) > most && strings.Contains(cause, "\n"):
		return strconv.Quote(cause[:most]) + "...; is a quote not closed?"
	case strings.Contains(cause, "Unexpected EOF") || strings.HasSuffix(cause, "expecting '}'"):
		return cause + "; a brace or a quote on or above this line is not closed"
	}
	return cause
}

package configmap

import (
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

var (
	helmAction  = regexp.MustCompile(`\{\{-|\{\{ *(\.Values|\.Release|include |if |range )`)
	blockHeader = regexp.MustCompile(`(?m): +[|>][-+\d]*\r?$`)
	tabIndent   = regexp.MustCompile(`(?m)^ *\t`)
)

func (m *Manifest) reportSyntax(err error) {
	line, cause := 0, err.Error()
	if located, found := errors.AsType[*yaml.LoadError](err); found {
		line, cause = located.Mark.Line, located.Message
		// These two are noticed only where the text ends, so their start says more.
		if strings.Contains(located.ContextMsg, "simple key") || strings.Contains(located.ContextMsg, "quoted scalar") {
			line, cause = located.ContextMark.Line, cause+" "+located.ContextMsg
		}
	}
	m.fail(line, "the manifest is not valid YAML or JSON: %s%s", cause, m.likelyMistake(line))
}

// likelyMistake names what the library's message does not. It quotes no text, since a manifest may hold Secrets.
func (m *Manifest) likelyMistake(line int) string {
	// The library may notice a mistake one line late.
	lines := strings.SplitN(m.text, "\n", line+1)
	end := min(line, len(lines))
	near := strings.Join(lines[max(0, end-2):end], "\n")

	switch {
	case helmAction.MatchString(m.text):
		return "; this looks like a Helm template, so render it first with helm template"
	case strings.Contains(near, "```"):
		return "; remove the ``` lines, which belong to Markdown"
	case strings.Contains(near, "\u00a0"):
		return "; there is a no-break space on or above this line, as from a web page, so type its spaces again"
	case tabIndent.MatchString(near):
		return "; YAML is indented with spaces, and there is a tab here"
	case blockHeader.MatchString(m.text):
		return "; check the indentation: each line of a Corefile must be indented at least as far as its first"
	}
	return ""
}

package manifests

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// errSyntax is the first word of "invalid YAML" and "invalid JSON".
var errSyntax = errors.New("invalid")

// lineError is a fault at a line of the file being read. Line 0 means that none is known.
type lineError struct {
	line int
	error
}

func errorAt(line int, format string, args ...any) error {
	return &lineError{line, fmt.Errorf(format, args...)}
}

func (e *lineError) Error() string { return printable(e.error.Error()) }
func (e *lineError) Unwrap() error { return e.error }

type place struct {
	path string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return printable(p.path)
	}
	return fmt.Sprintf("%s:%d", printable(p.path), p.line)
}

// printable keeps a message that quotes a file to one line of the log, and cuts the middle out of a long one.
func printable(message string) string {
	const kept = 400
	if len(message) > 2*kept {
		message = strings.ToValidUTF8(message[:kept]+"..."+message[len(message)-kept:], "")
	}
	if strings.ContainsFunc(message, unicode.IsControl) {
		return strconv.Quote(message)
	}
	return message
}

// maxListed keeps a dump with the same oddity in every object from flooding the log.
const maxListed = 10

// shortList keeps the first few of many remarks, and counts them all.
type shortList struct {
	first []string
	count int
}

// add calls remark only if the result is kept, since finding a line takes time.
func (l *shortList) add(remark func() string) {
	if l.count++; l.count <= maxListed {
		l.first = append(l.first, printable(remark()))
	}
}

// lines ends a list that was cut with "and N more", between a prefix and a suffix.
func (l *shortList) lines(prefix, suffix string) []string {
	if l.count <= maxListed {
		return l.first
	}
	return append(l.first, fmt.Sprintf("%sand %d more%s", prefix, l.count-maxListed, suffix))
}

func logWarnings(warnings []string) {
	for _, warning := range warnings {
		log.Warning(warning)
	}
}

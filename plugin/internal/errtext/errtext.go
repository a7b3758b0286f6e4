// Package errtext shortens other programs' error messages to what stays the same from one attempt
// to the next, so that a lasting failure rewrites no condition and repeats no log line.
package errtext

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
)

const maxLength = 400

var (
	// Entra ID and ARM end their messages with these.
	trailer = regexp.MustCompile(`(?is)([\r\n]|\b(trace|correlation|request|tracking) ?id\b|\btimestamp:).*`)
	// A socket's own port, a URL's query, a queued operation's id, and the time in a certificate error.
	varying = regexp.MustCompile(`\S+:\d+->|\?[^\s"]+|Operation group .*|current time \S+ `)
)

// Stable returns one line of bounded length.
func Stable(message string) string {
	message = varying.ReplaceAllString(trailer.ReplaceAllString(message, ""), "")
	if len(message) > maxLength {
		message = message[:maxLength] + "..."
	}
	return strings.TrimSpace(strings.ToValidUTF8(message, ""))
}

// StableError returns an error whose text is the same for each attempt that fails for the same cause.
// That is err itself, or its cause, unless the text has to change.
func StableError(err error) error {
	if transport, ok := errors.AsType[*url.Error](err); ok {
		err = transport.Err
	}
	if err == nil || Stable(err.Error()) == err.Error() {
		return err
	}
	return errors.New(Stable(err.Error()))
}

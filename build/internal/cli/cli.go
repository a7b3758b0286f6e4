// Package cli is the flags -validate, -convert and -revert, which work on a Corefile without serving it.
package cli

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/build/internal/convert"
	"github.com/fleetdns/fleetdns/build/internal/validate"
)

// command writes its result to out, and returns its report.
type command func(name, text string, out io.Writer) conf.Notes

// Run parses the command line. If that has one of the three flags, it does the work and returns the exit status.
func Run() (status int, ran bool) {
	commands := map[*bool]command{
		flag.Bool("validate", false, "Check the Corefile, without listening or contacting anything, and exit"):  check,
		flag.Bool("convert", false, "Print the Corefile with clusterrecords and seqforward in place, and exit"): rewriteWith(convert.ToOurs),
		flag.Bool("revert", false, "Print the Corefile for stock CoreDNS, and exit"):                            rewriteWith(convert.ToStock),
	}
	flag.Parse()
	var chosen []command
	for given, command := range commands {
		if *given {
			chosen = append(chosen, command)
		}
	}

	switch {
	case len(chosen) == 0:
		return 0, false
	case len(chosen) > 1:
		fmt.Fprintln(os.Stderr, "give only one of -validate, -convert and -revert")
	case flag.NArg() > 0:
		fmt.Fprintf(os.Stderr, "unexpected %q; name the Corefile with -conf FILE, or -conf stdin\n", flag.Arg(0))
	default:
		name := cmp.Or(flag.Lookup("conf").Value.String(), caddy.DefaultConfigFile)
		return run(chosen[0], name, os.Stdin, os.Stdout, os.Stderr), true
	}
	return 1, true
}

func run(do command, name string, stdin io.Reader, stdout, stderr io.Writer) (status int) {
	text, notes := read(name, stdin)
	if len(notes.Of(conf.Error)) == 0 {
		notes = append(notes, do(name, text, stdout)...)
	}
	for _, note := range notes.Sorted() {
		fmt.Fprintln(stderr, note)
	}
	fmt.Fprintf(stderr, "%s: %s\n", name, summary(notes))
	if len(notes.Of(conf.Error)) > 0 {
		return 1
	}
	return 0
}

func summary(notes conf.Notes) string {
	text := "ok"
	if len(notes.Of(conf.Error)) > 0 {
		text = "failed"
	}
	for _, kind := range []conf.Kind{conf.Error, conf.Changed, conf.Dropped, conf.Kept, conf.Warning, conf.NotChecked} {
		count := len(notes.Of(kind))
		if count > 0 {
			text += fmt.Sprintf(", %d %s", count, kind)
		}
		if count > 1 && (kind == conf.Error || kind == conf.Warning) {
			text += "s"
		}
	}
	return text
}

func check(name, text string, _ io.Writer) conf.Notes {
	f, notes := conf.Parse(name, text)
	if f == nil {
		return notes
	}
	return append(notes, validate.File(f)...)
}

// rewriteWith prints a Corefile even when it fails, unchanged if need be.
// Behind a pipe to kubectl, no output would be an empty Corefile, and an outage.
func rewriteWith(rewrite func(*conf.File) (string, conf.Notes)) command {
	return func(name, text string, out io.Writer) conf.Notes {
		f, notes := parseWholeOrPart(name, text)
		if f != nil {
			var changes conf.Notes
			text, changes = rewrite(f)
			notes = slices.Concat(notes, changes, errorsInOutput(name, text))
		}
		if _, err := io.WriteString(out, text); err != nil {
			notes.Add(conf.Place{File: name}, conf.Error, "%v", err)
		}
		return notes
	}
}

func errorsInOutput(name, text string) conf.Notes {
	f, notes := parseWholeOrPart(name, text)
	if f != nil {
		notes = validate.File(f)
	}
	notes = notes.Of(conf.Error)
	for i := range notes {
		if notes[i].File == name {
			notes[i].File += " (output)"
		}
	}
	return notes
}

// parseWholeOrPart also takes a file that a server block imports. Such a file
// starts with a directive, but so does a Corefile for a zone such as "local".
func parseWholeOrPart(name, text string) (*conf.File, conf.Notes) {
	whole, notes := conf.Parse(name, text)
	part, partNotes := conf.ParsePart(name, text)
	if part == nil || len(part.Blocks[0].Stanzas) == 0 || !isDirective(part.Blocks[0].Stanzas[0]) {
		return whole, notes
	}
	if whole != nil && len(whole.Blocks) > 0 && whole.Blocks[0].Braced && slices.ContainsFunc(whole.Blocks[0].Stanzas, isOnlyDirective) {
		return whole, notes
	}
	return part, partNotes
}

func isDirective(s conf.Stanza) bool { return slices.Contains(dnsserver.Directives, s.Name()) }

// isOnlyDirective leaves out the word that is an option of our plugins too.
func isOnlyDirective(s conf.Stanza) bool { return isDirective(s) && s.Name() != "tls" }

// Package cli is the flags -validate, -convert, -revert and -plan, which work on a Corefile without serving it.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/build/internal/convert"
	"github.com/fleetdns/fleetdns/build/internal/validate"
	"github.com/fleetdns/fleetdns/plugin/azuresync"
)

// command writes its result to out, and returns its report.
type command func(name, text string, out io.Writer) conf.Notes

// Run parses the command line. If that has one of the four flags, it does the work and returns the exit status.
func Run() (status int, ran bool) {
	var converting convert.Options
	flag.Func("snapshot", "With -convert, have clusterrecords keep its snapshot in this `file`", func(file string) error {
		if converting.Snapshot = file; file == "" || strings.ContainsAny(file, "\"{}\\\r\n") {
			return errors.New("it must be a path without quotes, braces, backslashes or line breaks")
		}
		return nil
	})
	commands := map[*bool]command{
		flag.Bool("validate", false, "Check the Corefile, or a ConfigMap that holds it, without listening or contacting anything, and exit"): check,
		flag.Bool("convert", false, "Print the Corefile with clusterrecords, seqforward and express in place, and exit"):                     rewriteWith(converting.ToOurs),
		flag.Bool("revert", false, "Print the Corefile for stock CoreDNS, and exit"):                                                         rewriteWith(convert.ToStock),
	}
	plan := flag.Bool("plan", false, "Print what azuresync would change now, and exit with 0 for nothing, 2 for changes and 1 for an error")
	asJSON := flag.Bool("json", false, "With -plan, print JSON")
	if slices.Contains(os.Args, "-plan") || slices.Contains(os.Args, "--plan") {
		// A mistyped flag would otherwise exit with 2, which stands for changes.
		flag.CommandLine.Init(os.Args[0], flag.ContinueOnError)
	}
	if flag.CommandLine.Parse(os.Args[1:]) != nil {
		return 1, true
	}
	var chosen []command
	for given, command := range commands {
		if *given {
			chosen = append(chosen, command)
		}
	}

	switch name := cmp.Or(flag.Lookup("conf").Value.String(), caddy.DefaultConfigFile); {
	case converting.Snapshot != "" && flag.Lookup("convert").Value.String() != "true":
		fmt.Fprintln(os.Stderr, "-snapshot goes with -convert; to serve with a snapshot, give clusterrecords that option")
	case *asJSON && !*plan:
		fmt.Fprintln(os.Stderr, "-json goes with -plan")
	case len(chosen) == 0 && !*plan:
		return 0, false
	case len(chosen) > 1 || len(chosen) > 0 && *plan:
		fmt.Fprintln(os.Stderr, "give only one of -validate, -convert and -revert, or -plan")
	case flag.NArg() > 0:
		fmt.Fprintf(os.Stderr, "unexpected %q; name the Corefile with -conf FILE, or -conf stdin\n", flag.Arg(0))
	case *plan:
		return printPlan(name, *asJSON, os.Stdin, os.Stdout, os.Stderr), true
	default:
		return run(chosen[0], name, os.Stdin, os.Stdout, os.Stderr), true
	}
	return 1, true
}

func run(do command, name string, stdin io.Reader, stdout, stderr io.Writer) (status int) {
	text, notes := read(name, stdin)
	if !notes.Failed() {
		notes = append(notes, do(name, text, stdout)...)
	}
	notes = notes.Sorted()
	for _, note := range notes {
		fmt.Fprintln(stderr, note)
	}
	fmt.Fprintf(stderr, "%s: %s\n", name, summary(notes))
	if notes.Failed() {
		return 1
	}
	return 0
}

func summary(notes conf.Notes) string {
	text := "ok"
	if notes.Failed() {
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
	doc, files, notes := parse(name, text)
	for _, f := range files {
		notes = append(notes, doc.Locate(validate.File(f))...)
	}
	return notes
}

// direction is ToOurs or convert.ToStock.
type direction func(...*conf.File) (*conf.Editor, conf.Notes)

// rewriteWith prints the input unchanged if anything fails. Behind a pipe to kubectl,
// a broken result would be an outage, and so would no output, which is an empty Corefile.
func rewriteWith(change direction) command {
	return func(name, text string, out io.Writer) conf.Notes {
		text, notes := rewrite(change, name, text)
		if _, err := io.WriteString(out, text); err != nil {
			notes.Add(conf.Place{File: name}, conf.Error, "%v", err)
		}
		return notes
	}
}

func rewrite(change direction, name, text string) (string, conf.Notes) {
	doc, files, notes := parse(name, text)
	if notes.Failed() {
		return text, notes
	}
	changes, decisions := change(files...)
	output, err := doc.Rewritten(changes)
	if err != nil {
		notes.Add(conf.Place{File: name}, conf.Error, "%v", err)
		return text, notes
	}
	notes = append(notes, doc.Locate(decisions)...)
	for _, note := range check(name, output, nil).Of(conf.Error) {
		if note.File == name {
			note.File += " (output)"
		}
		notes = append(notes, note)
	}
	if notes.Failed() {
		notes = notes.Of(conf.Error)
		notes.Add(conf.Place{File: name}, conf.Kept, "the input is printed unchanged, since the result would have errors")
		return text, notes
	}
	return output, notes
}

// printPlan is -plan. It returns the exit status.
func printPlan(name string, asJSON bool, stdin io.Reader, stdout, stderr io.Writer) (status int) {
	var files []*conf.File
	text, notes := read(name, stdin)
	if !notes.Failed() {
		_, files, notes = parse(name, text)
	}
	if notes.Failed() {
		for _, note := range notes.Of(conf.Error).Sorted() {
			fmt.Fprintln(stderr, note)
		}
		return 1
	}
	var stanzas [][]caddyfile.Token
	for _, f := range files {
		for _, block := range f.Blocks {
			for _, stanza := range block.Named("azuresync") {
				stanzas = append(stanzas, stanza.Tokens())
			}
		}
	}
	// The plan says all that the log would.
	log.SetOutput(io.Discard)
	plan, err := azuresync.MakePlan(context.Background(), stanzas)
	if err == nil && asJSON {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(plan)
	} else if err == nil {
		_, err = fmt.Fprint(stdout, plan)
	}
	if err != nil {
		fmt.Fprintln(stderr, err)
		return 1
	}
	return plan.ExitStatus()
}

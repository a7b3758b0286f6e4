package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"

	"github.com/coredns/caddy/caddyfile"

	"github.com/fleetdns/fleetdns/build/internal/conf"
	"github.com/fleetdns/fleetdns/plugin/azuresync"
)

// printPlan is -plan. It returns the exit status.
func printPlan(name string, asJSON bool, stdin io.Reader, stdout, stderr io.Writer) (status int) {
	stanzas, notes := azuresyncStanzas(name, stdin)
	if notes.Failed() {
		for _, note := range notes.Of(conf.Error).Sorted() {
			fmt.Fprintln(stderr, note)
		}
		return 1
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

func azuresyncStanzas(name string, stdin io.Reader) (stanzas [][]caddyfile.Token, notes conf.Notes) {
	text, notes := read(name, stdin)
	if notes.Failed() {
		return nil, notes
	}
	doc, notes := open(name, text)
	if doc == nil {
		return nil, notes
	}
	files, notes := doc.Parse()
	for _, f := range files {
		for _, block := range f.Blocks {
			for _, stanza := range block.Named("azuresync") {
				stanzas = append(stanzas, stanza.Tokens())
			}
		}
	}
	return stanzas, doc.Locate(notes)
}

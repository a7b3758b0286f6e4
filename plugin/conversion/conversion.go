// Package conversion gives the flags -convert and -revert the rules that each plugin states beside its options.
// It is not a plugin. It exists because the main package cannot import plugin/internal.
package conversion

import "github.com/fleetdns/fleetdns/plugin/internal/corefile"

type (
	// Word is a token of a stanza.
	Word = corefile.Word
	// Plan is what is to be done with a stanza.
	Plan = corefile.Plan
	// Edit is one step of a Plan.
	Edit = corefile.Edit
)

// Convert returns how a stock stanza becomes ours, if a plugin in this binary takes its place.
// The stanza's first line is the directive with its arguments, and each further line is an option.
func Convert(stanza [][]Word) (Plan, bool) { return corefile.Convert(stanza) }

// Revert returns how a stanza becomes a stock one, if it is ours.
func Revert(stanza [][]Word) (Plan, bool) { return corefile.Revert(stanza) }

package conf

import (
	"cmp"
	"fmt"
	"slices"
)

// Place is a line of a file. Line 0 is the file as a whole.
type Place struct {
	File string
	Line int
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Kind says what a Note is.
type Kind string

// Only an Error makes a command fail.
const (
	Error      Kind = "error"
	Warning    Kind = "warning"
	NotChecked Kind = "not checked"
	Changed    Kind = "changed"
	Kept       Kind = "kept"
	Dropped    Kind = "dropped"
	Speed      Kind = "speed"
)

// Note is one line of a report.
type Note struct {
	Place
	Kind Kind
	Text string
}

func (n Note) String() string { return fmt.Sprintf("%s: %s: %s", n.Place, n.Kind, n.Text) }

// Notes is a report.
type Notes []Note

// Add adds a note.
func (notes *Notes) Add(at Place, kind Kind, format string, args ...any) {
	*notes = append(*notes, Note{at, kind, fmt.Sprintf(format, args...)})
}

// Failed reports whether there is an Error.
func (notes Notes) Failed() bool {
	return slices.ContainsFunc(notes, func(n Note) bool { return n.Kind == Error })
}

// Of returns the notes of one kind.
func (notes Notes) Of(kind Kind) Notes {
	return slices.DeleteFunc(slices.Clone(notes), func(n Note) bool { return n.Kind != kind })
}

// Sorted returns the notes by file and line. It leaves out the repeats that come from a snippet in several blocks.
func (notes Notes) Sorted() Notes {
	var distinct Notes
	seen := map[Note]bool{}
	for _, note := range notes {
		if !seen[note] {
			seen[note] = true
			distinct = append(distinct, note)
		}
	}
	slices.SortStableFunc(distinct, func(a, b Note) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return distinct
}

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
)

// plain escapes, in JSON's way, all that a terminal might obey. Every output goes through it,
// since names are the text of clients, and any pod can have a DNS pod's labels.
func plain(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// say prints one line of a report.
func say(format string, args ...any) { fmt.Println(plain(fmt.Sprintf(format, args...))) }

// note prints one line that is no part of a report.
func note(format string, args ...any) { fmt.Fprintln(os.Stderr, plain(fmt.Sprintf(format, args...))) }

// table prints the rows and then an empty line, or nothing if there is no row. Tabs divide the heading.
func table(heading string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, heading)
	for _, cells := range rows {
		for i, cell := range cells {
			cells[i] = plain(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	fmt.Fprintln(w)
	w.Flush()
}

func printJSON(r report) error {
	text, err := json.MarshalIndent(r, "", "  ")
	for line := range strings.SplitSeq(string(text), "\n") {
		say("%s", line)
	}
	return err
}

// The widths of a list in a table, and of one that has its line to itself.
const column, paragraph = 70, 400

// abridge joins as many items as fit in a width, and counts the rest.
func abridge(items []string, width int) string {
	for i := 1; i < len(items); i++ {
		if len(strings.Join(items[:i+1], ", ")) > width {
			return fmt.Sprintf("%s and %d more", strings.Join(items[:i], ", "), len(items)-i)
		}
	}
	return strings.Join(items, ", ")
}

func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}

func percent(part, whole int) string { return fmt.Sprintf("%d%%", 100*part/max(whole, 1)) }

func perSecond(count int, seconds float64) string {
	return fmt.Sprintf("%.1f", float64(count)/max(seconds, 1))
}

func millis(ms float64) string {
	if ms == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f ms", ms)
}

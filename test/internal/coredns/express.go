package coredns

import (
	"strings"
)

// AwaitExpress waits for the sockets of an express that the rig has added, which open in the background after the start.
func (p *Process) AwaitExpress() {
	p.t.Helper()
	if p.addsExpress {
		p.AwaitMetric(func(float64) bool { return true }, "coredns_express_isolated_sources")
	}
}

// withExpress adds express to each server block for plain DNS that lacks it. It goes last, so that the block's lines keep their numbers.
func withExpress(corefile string) string {
	var edited strings.Builder
	depth, wanted := 0, false
	for line := range strings.Lines(corefile) {
		words := strings.Fields(line)
		switch {
		case len(words) == 0:
		case words[len(words)-1] == "{":
			if depth++; depth == 1 {
				isSnippet := strings.HasPrefix(words[0], "(")
				wanted = !isSnippet && !strings.Contains(words[0], "://")
			}
		case words[0] == "express":
			wanted = false
		case words[0] == "}":
			if depth--; depth == 0 && wanted {
				edited.WriteString("express\n")
			}
		}
		edited.WriteString(line)
	}
	return edited.String()
}

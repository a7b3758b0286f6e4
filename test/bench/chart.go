package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// Sizes are in pixels.
const (
	chartColumns = 2
	margin       = 20
	panelWidth   = 480
	labelWidth   = 170
	longestBar   = 220
	lineHeight   = 20
	barHeight    = 12
)

// chartStyle gives the chart a background of its own, so it can be read where the page and the system disagree on the theme.
const chartStyle = `<style>
text { font: 12px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 13px; font-weight: 600 }
.note { font-size: 11px; fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 }
.ours { fill: #2f81f7 } .kin { fill: #96c0fb } .other { fill: #9ea7b1 }
.spread { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 } .card { fill: #0d1117; stroke: #3d444d }
  .kin { fill: #1f4b8f } .other { fill: #656c76 } .spread { stroke: #e6edf3 }
}
</style>
`

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes, html.EscapeString(text))
}

// drawChart gives each result a panel of bars, with a scale of its own.
func drawChart(results []result, setting []string) string {
	var c canvas
	top := float64(margin)
	for panels := range slices.Chunk(results, chartColumns) {
		lines := 0
		for column, r := range panels {
			c.panel(float64(margin+column*panelWidth), top, r)
			lines = max(lines, len(r.series))
		}
		top += float64((lines + 2) * lineHeight)
	}
	legend := "Shorter is better. Bars are medians, and lines span the rounds. Each panel has its own scale.\n" + strings.Join(setting, "\n")
	for line := range strings.SplitSeq(legend, "\n") {
		c.text(margin, top+barHeight, `class="note"`, line)
		top += 15
	}
	width, height := 2*margin+chartColumns*panelWidth, int(top)+margin
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>fleetdns beside its peers</title>
%s<rect class="card" x="0.5" y="0.5" width="%d" height="%d" rx="6"/>
%s</svg>
`, width, height, chartStyle, width-1, height-1, c.String())
}

func (c *canvas) panel(left, top float64, r result) {
	c.text(left, top+barHeight, `class="title"`, r.title)
	most := math.SmallestNonzeroFloat64
	for _, s := range r.series {
		most = max(most, slices.Max(s.values))
	}
	origin := left + labelWidth
	x := func(value float64) float64 { return origin + value/most*longestBar }
	for i, series := range r.series {
		s, middle := summarize(series.values), top+float64((i+1)*lineHeight)+lineHeight/2
		c.text(origin-8, middle+4, `text-anchor="end"`, series.name)
		fmt.Fprintf(c, "<rect class=%q x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%d\" rx=\"2\"/>\n",
			barClass(series.name), origin, middle-barHeight/2, max(1, x(s.median)-origin), barHeight)
		fmt.Fprintf(c, "<path class=\"spread\" d=\"M%.1f %.1fH%.1f\"/>\n", x(s.low), middle, x(s.high))
		c.text(x(s.high)+6, middle+4, `class="value"`, number(s.median)+" "+r.unit)
	}
}

func barClass(name string) string {
	switch {
	case name == oursName:
		return "ours"
	case strings.HasPrefix(name, oursName) || strings.HasPrefix(name, beforeName):
		return "kin"
	}
	return "other"
}

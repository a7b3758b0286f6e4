package clusterrecords

import (
	"regexp"
	"strings"
	"time"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
)

// This file has the rules for -convert and -revert that the option table names.

func init() {
	options.Register(corefile.Counterpart{Ours: pluginName, Stock: stockName, Convert: describeSwitch, Revert: describeSwitch})
}

func describeSwitch(s *corefile.Rewrite) {
	s.SetEffect("the records stay the same, but for the differences that the README of " + pluginName + " lists")
	s.SetDefaultTTL(defaultTTL)
}

func dropSurplusArgs(_ *corefile.Rewrite, lines []corefile.Line) {
	for _, line := range lines {
		line.DropArgsAfter(1, stockName+" ignores what follows the value, and "+pluginName+" refuses it")
	}
}

func warnOfLimit(_ *corefile.Rewrite, lines []corefile.Line) {
	for _, line := range lines {
		line.Warn("%s has no effect in %s, but does limit %s", line.Name, stockName, pluginName)
	}
}

func warnOfNoLimit(_ *corefile.Rewrite, lines []corefile.Line) {
	for _, line := range lines {
		line.Warn("%s has no effect in %s", line.Name, stockName)
	}
}

func revertManifests(s *corefile.Rewrite, lines []corefile.Line) {
	if len(lines) > 0 {
		s.Refuse("stock CoreDNS cannot serve manifests, so its names are gone")
	}
}

func revertStartupTimeout(_ *corefile.Rewrite, lines []corefile.Line) {
	for _, line := range lines {
		if d, err := time.ParseDuration(line.Value()); err == nil && d == 0 {
			line.SetValue("1ms", stockName+" crashes on 0")
		}
	}
}

var notEqual = regexp.MustCompile(`\s*!=\s*([^\s,]*)`)

func revertSelector(_ *corefile.Rewrite, lines []corefile.Line) {
	for _, line := range lines {
		switch {
		case strings.ContainsAny(line.Value(), "<>"):
			line.Drop(stockName + " cannot compare labels by size, so what this hid is now served")
		case notEqual.MatchString(line.Value()):
			unquoted := strings.ReplaceAll(line.WrittenValue(), `"`, "")
			line.SetValue(notEqual.ReplaceAllString(unquoted, " notin ($1)"), stockName+" knows only this spelling")
		}
	}
}

package validate

import (
	"regexp"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/parse"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// This file names the causes of the mistakes that are most common in real Corefiles.

// absentPlugins are those that old Corefiles and guides still name.
var absentPlugins = map[string]string{
	"proxy":      "CoreDNS has removed this plugin; use forward, which takes the same zone and upstreams",
	"federation": "CoreDNS has removed this plugin; delete the stanza",
	"reverse":    "CoreDNS has removed this plugin; use template",
	"startup":    "CoreDNS has removed this plugin; use on startup",
	"shutdown":   "CoreDNS has removed this plugin; use on shutdown",
	"alternate":  "it is an external plugin that this binary lacks; the next and failover options of forward do much the same",
}

// explainUnknown says what is wrong with a stanza whose directive this binary lacks.
func explainUnknown(s conf.Stanza) string {
	name := s.Name()
	switch {
	case absentPlugins[name] != "":
		return absentPlugins[name]
	case templateSyntax.MatchString(name) || capitals.MatchString(name):
		return "it looks like a placeholder that was not filled in"
	case strings.ContainsAny(name, ".:") && s.Mentions("{"):
		return "it looks like a server block, which can stand neither inside another nor in a .override file; is a } missing above it?"
	}
	return "coredns -plugins lists those of this binary"
}

// explainOption returns what to add to a plugin's own error for an option.
func explainOption(s conf.Stanza, option conf.Option) string {
	if s.Name() == "kubernetes" && option != nil && (option.Name() == "upstream" || option.Name() == "resyncperiod") {
		return "; CoreDNS has removed this option, so delete the line, as -convert does"
	}
	return ""
}

var (
	// templateSyntax matches <IP>, $IP, ${IP}, {{ .IP }} and %IP%.
	templateSyntax = regexp.MustCompile(`[<>$]|\{\{|^%.+%$`)
	// capitals matches UPSTREAMNAMESERVER and __PILLAR__CLUSTER__DNS__.
	capitals = regexp.MustCompile(`^_*[A-Z][A-Z0-9_]{2,}(:\d+)?$`)
	// maskedAddress matches 192.168.xxx.xxx, and real addresses too.
	maskedAddress = regexp.MustCompile(`(?i)^[\dx]+(\.[\dx]+){3}(:\d+)?$`)
)

func isPlaceholder(upstream conf.Word) bool {
	_, host := parse.Transport(upstream.Text)
	isMasked := maskedAddress.MatchString(host) && strings.ContainsAny(host, "xX")
	return (isMasked || capitals.MatchString(host) || templateSyntax.MatchString(host)) && isMissing(host)
}

// reportPlaceholder only warns of one that could be a host name. NodeLocal DNSCache, for one, fills in its own as it starts.
func (b *block) reportPlaceholder(s conf.Stanza, upstream conf.Word) {
	kind, advice := conf.Warning, "unless something fills it in first, CoreDNS takes it for a host name and does not start"
	if !hostUpstream.MatchString(upstream.Text) {
		kind, advice = conf.Error, "write an address, or {$NAME} for an environment variable"
	}
	b.notes.Add(upstream.Place, kind, "%s: %s looks like a placeholder for an upstream; %s", s.Name(), upstream.Raw, advice)
}

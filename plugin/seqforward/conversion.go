package seqforward

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	coreparse "github.com/coredns/coredns/plugin/pkg/parse"
	coretransport "github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/corefile"
	"github.com/fleetdns/fleetdns/plugin/seqforward/internal/targets"
)

// This file has the rules for -convert and -revert that the option table names.
// Which stanza of a server block takes a name is for the tools to keep, since only they see the whole block.

const stockName = "forward"

func init() {
	options.Register(corefile.Counterpart{Ours: pluginName, Stock: stockName, Convert: convertUpstreams, Revert: revertUpstreams})
}

func convertUpstreams(s *corefile.Rewrite) {
	if len(s.Args()) < 2 {
		s.Refuse("it lacks a zone or an upstream")
		return
	}
	warnOfCertificateNames(s)

	defaults := newConfig()
	effect := fmt.Sprintf("a silent upstream is passed over after %s, and a slow one keeps a question for its patience", defaults.health.Silence)
	switch policy, found := lastWithValue(s.Lines("policy")); {
	case hasOneAddress(s):
		effect = "a question that gets no answer is soon sent again, and identical ones share an exchange"
	case !found:
		s.Add("policy random", "that is what "+stockName+" does by default")
	case policy.Value() == string(sequential):
		effect += fmt.Sprintf("; answers of any but the first get a TTL of at most %d s (fallback_ttl)", defaults.fallbackTTL)
	}
	s.SetEffect(effect + "; names that were used before survive an outage (serve_stale); zone transfers and messages signed with TSIG are not forwarded")
}

func revertUpstreams(s *corefile.Rewrite) {
	s.SetEffect("a question waits for read_timeout, 2s by default, whether an upstream is silent or slow, and no name survives an outage")
	if policies := s.Lines("policy"); len(policies) == 0 && !hasOneAddress(s) {
		s.Add("policy sequential", "that is what "+pluginName+" does by default")
	} else if len(policies) == 1 && policies[0].WrittenValue() == string(random) {
		policies[0].Drop("nothing is lost, since that is what " + stockName + " does by default")
	}
	if len(s.Args()) > 0 {
		warnOfCertificateNames(s)
		warnOfHostNames(s)
	}
}

// warnOfHostNames says what stock does not do for an upstream that is given by name.
func warnOfHostNames(s *corefile.Rewrite) {
	for _, to := range s.Args()[1:] {
		name := dns.CanonicalName(formOf(to).hostname)
		looksLikeClusterName := strings.Contains(name, ".svc.") || strings.Contains(name, ".pod.")
		switch {
		case name == ".":
		case looksLikeClusterName && len(s.Lines("resolver")) == 0:
			s.Warn("%s cannot look up %s in this server, and does not start unless the pod's own resolver knows it; write the Service's cluster IP in its place", stockName, to.Written)
		default:
			s.Warn("%s looks up %s only at a start or reload, and does not start if that fails", stockName, to.Written)
		}
	}
}

// convertReadTimeout drops a timeout that was made short for the sake of a quick failover.
func convertReadTimeout(_ *corefile.Rewrite, lines []corefile.Line) {
	last, found := lastWithValue(lines)
	if !found {
		return
	}
	patience := newConfig().policy.Patience
	timeout, err := time.ParseDuration(last.Value())
	isShort := err == nil && timeout < patience && !last.FromEnvironment()
	// Stock takes further options from the same line, which must not go with it.
	sharesLine := slices.ContainsFunc(lines, func(line corefile.Line) bool { return len(line.Args) != 1 })
	if !isShort || sharesLine {
		last.Warn("read_timeout now means patience, the time that a living upstream has a question to itself; below %s it is better left out", patience)
		return
	}
	for _, line := range lines {
		line.Drop("failover no longer waits for it, and it would only take slow questions from a living upstream; the default patience is " + patience.String())
	}
}

func revertPatience(_ *corefile.Rewrite, lines []corefile.Line) {
	for _, line := range lines {
		line.Rename("read_timeout", "a silent upstream now costs that long too")
	}
}

func revertFailover(_ *corefile.Rewrite, lines []corefile.Line) {
	for i, line := range slices.Backward(lines) {
		if strings.EqualFold(line.Value(), "none") {
			for _, cancelled := range lines[:i] {
				cancelled.Drop("a later failover none cancels it")
			}
			line.Drop("nothing is lost, since that is what " + stockName + " does by default")
			return
		}
	}
}

func convertMaxConcurrent(s *corefile.Rewrite, lines []corefile.Line) {
	if len(lines) == 0 {
		s.Warn("%s refuses questions beyond %d in flight, or fewer under a memory limit, where %s has no limit; max_concurrent 0 lifts that",
			pluginName, defaultMaxConcurrent, stockName)
	}
}

// warnOfCertificateNames covers the upstreams whose certificates the two plugins check for different names.
func warnOfCertificateNames(s *corefile.Rewrite) {
	if len(s.Lines("tls_servername")) > 0 {
		return
	}
	for _, to := range s.Args()[1:] {
		form := formOf(to)
		namedByHost := form.scheme != coretransport.DNS && !form.isAddress && !form.hasServerName
		stockIgnoresName := form.scheme == coretransport.HTTPS && form.hasServerName
		if namedByHost || stockIgnoresName {
			s.Warn("%s checks the certificate of %s for its name, and %s for its address; tls_servername sets the name for both", pluginName, to.Written, stockName)
		}
	}
}

// hasOneAddress reports whether there is only one order, whatever the policy. A file or a name may give several.
func hasOneAddress(s *corefile.Rewrite) bool {
	args := s.Args()
	return len(args) == 2 && !args[1].FromEnvironment && formOf(args[1]).isAddress
}

// upstreamForm is what can be told of an upstream without opening a file or looking up a name.
type upstreamForm struct {
	scheme string
	// hostname is empty for an address or a path.
	hostname                 string
	isAddress, hasServerName bool
}

func formOf(to corefile.Word) upstreamForm {
	scheme, host := coreparse.Transport(to.Text)
	host, _, hasServerName := strings.Cut(host, "%")
	_, errWithPort := netip.ParseAddrPort(host)
	_, errAlone := netip.ParseAddr(strings.Trim(host, "[]"))
	form := upstreamForm{scheme: scheme, isAddress: errWithPort == nil || errAlone == nil, hasServerName: hasServerName}
	if name, _, _ := strings.Cut(host, ":"); !form.isAddress && targets.IsHostname(name) {
		form.hostname = name
	}
	return form
}

// lastWithValue returns the line that counts, if that has an argument.
func lastWithValue(lines []corefile.Line) (corefile.Line, bool) {
	if len(lines) == 0 {
		return corefile.Line{}, false
	}
	last := lines[len(lines)-1]
	return last, len(last.Args) > 0
}

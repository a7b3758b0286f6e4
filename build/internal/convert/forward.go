package convert

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/parse"
	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/fleetdns/fleetdns/build/internal/conf"
)

// The defaults of seqforward.
const (
	defaultPatience      = 3500 * time.Millisecond
	defaultFailover      = "SERVFAIL REFUSED NOTIMP"
	defaultMaxConcurrent = 4096
)

func (r *rewrite) whyForwardStays(b *conf.Block, s conf.Stanza) string {
	if len(s.Args()) < 2 {
		return "it lacks a zone or an upstream"
	}
	const spreads = "; " + ourForward + " would send every question to the first that is up"
	switch policy, found := value(s, "policy"); {
	case policy.Variable:
		return "its policy comes from the environment" + spreads
	case found && policy.Text != "sequential":
		return "policy " + policy.Text + " spreads questions over the upstreams" + spreads
	case !found && !hasOneAddress(s):
		return "it picks an upstream at random" + spreads + ". To switch, add policy sequential and convert again"
	}

	if from := fromZones(s); len(from) > 1 {
		return fmt.Sprintf("it takes only %s of %s, and %s would take all %d zones", from[0], s[1].Text, ourForward, len(from))
	}
	switch {
	case handsOver(s):
		return "it hands questions to the next forward, which " + ourForward + " cannot do"
	case b.Partial():
		return "the rest of its server block is not here, and any other forward in it would be asked before " + ourForward
	case len(b.Unseen) > 0:
		return fmt.Sprintf("a forward in %s (imported at %s) would be asked before %s; if the pod has none there, you can switch by hand",
			b.Unseen[0].Text, b.Unseen[0].Place, ourForward)
	case s[0].Imported() && r.editable(s[0]) && len(r.file.Unseen) > 0:
		return fmt.Sprintf("a block in %s may import this snippet too, and a forward there would be asked before %s", r.file.Unseen[0].Text, ourForward)
	}
	var surplus []conf.Word
	for _, option := range shortTimeouts(s) {
		surplus = append(surplus, option...)
	}
	return r.whyNot(b, s, ourForward, surplus)
}

// hasOneAddress reports whether there is only one order, whatever the policy. A file or a name may give several.
func hasOneAddress(s conf.Stanza) bool {
	args := s.Args()
	return len(args) == 2 && !args[1].Variable && upstreamOf(args[1]).isAddress
}

func handsOver(s conf.Stanza) bool {
	return slices.ContainsFunc(s.Options(), func(o conf.Option) bool {
		return slices.ContainsFunc(o, func(w conf.Word) bool { return w.Text == "next" || w.Text == "next_on_nodata" })
	})
}

// shortTimeouts returns the read_timeout options, if the one that counts is below the default patience.
func shortTimeouts(s conf.Stanza) []conf.Option {
	timeout, _ := value(s, "read_timeout")
	options := s.Options("read_timeout")
	if d, err := time.ParseDuration(timeout.Text); err != nil || d >= defaultPatience || timeout.Variable ||
		slices.ContainsFunc(options, func(o conf.Option) bool { return len(o) != 2 }) {
		return nil
	}
	return options
}

func (r *rewrite) convertForward(s conf.Stanza) {
	effect := "a silent upstream is passed over after 0.25 s, and a slow one keeps a question for its patience; answers of any but the first get a TTL of at most 5 s (fallback_ttl)"
	if hasOneAddress(s) {
		effect = "a question that gets no answer is sent again after 50 ms, and identical ones share an exchange"
	}
	r.rename(s, ourForward, effect+"; zone transfers and messages signed with TSIG are not forwarded")

	for _, option := range shortTimeouts(s) {
		r.drop(option, fmt.Sprintf("failover no longer waits for it, and it would only take slow questions from a living upstream; the default patience is %s", defaultPatience))
	}
	if timeout, found := value(s, "read_timeout"); found && len(shortTimeouts(s)) == 0 {
		r.notes.Add(timeout.Place, conf.Warning, "read_timeout now means patience, the time that a living upstream has a question to itself; below %s it is better left out", defaultPatience)
	}
	if _, found := s.Last("failover"); !found {
		r.editor.Finish(s, "failover none")
		r.notes.Add(s[0].Place, conf.Changed, "failover none is added, since forward passes every rcode on to the client; without it, %s would lead to the next upstream", defaultFailover)
	}
	if _, found := s.Last("max_concurrent"); !found {
		r.notes.Add(s[0].Place, conf.Warning, "%s refuses questions beyond %d in flight, where forward has no limit; max_concurrent 0 lifts that", ourForward, defaultMaxConcurrent)
	}
	r.warnOfCertificateNames(s)
}

// warnOfCertificateNames covers the upstreams whose certificates the two plugins check for different names.
func (r *rewrite) warnOfCertificateNames(s conf.Stanza) {
	if _, named := s.Last("tls_servername"); named {
		return
	}
	for _, to := range s.Args()[1:] {
		u := upstreamOf(to)
		if u.scheme != transport.DNS && !u.isAddress && !u.named || u.scheme == transport.HTTPS && u.named {
			r.notes.Add(to.Place, conf.Warning, "%s checks the certificate of %s for its name, and forward for its address; tls_servername sets the name for both", ourForward, r.file.Written([]conf.Word{to}))
		}
	}
}

type upstream struct {
	scheme           string
	isAddress, named bool
}

func upstreamOf(to conf.Word) (u upstream) {
	var host string
	u.scheme, host = parse.Transport(to.Text)
	host, _, u.named = strings.Cut(host, "%")
	_, withPort := netip.ParseAddrPort(host)
	_, alone := netip.ParseAddr(strings.Trim(host, "[]"))
	u.isAddress = withPort == nil || alone == nil
	return u
}

// keepRouting adds the stanzas whose conversion would send a name elsewhere. Wherever they are
// written, a block's forward stanzas are all asked before its seqforward stanzas.
func keepRouting(b *conf.Block, stays reasons) {
	stanzas := b.Named(stockForward, ourForward)
	for i, earlier := range stanzas {
		for _, later := range stanzas[i+1:] {
			switch {
			case later.Name() != stockForward:
			case earlier.Name() == ourForward:
				if overlap(earlier, later) {
					stays.add(later, fmt.Sprintf("it is asked before the %s at %s, and after a switch that would take its names", ourForward, earlier[0].Place))
				}
			case handsOver(earlier):
				stays.add(later, fmt.Sprintf("the forward at %s hands questions on only while a forward follows it", earlier[0].Place))
			case stays.has(later) && overlap(earlier, later):
				stays.add(earlier, fmt.Sprintf("the forward at %s stays, and after a switch it would be asked first and take this one's names", later[0].Place))
			}
		}
	}
}

// fromZones returns nothing if the zone is not known.
func fromZones(s conf.Stanza) plugin.Zones {
	if args := s.Args(); len(args) > 0 && args[0].Unset == "" {
		return plugin.Host(args[0].Text).NormalizeExact()
	}
	return nil
}

// overlap reports whether there may be a name that both stanzas take.
func overlap(a, b conf.Stanza) bool {
	if len(fromZones(a)) == 0 || len(fromZones(b)) == 0 || a[1].Variable || b[1].Variable {
		return true
	}
	return slices.ContainsFunc(fromZones(a), takenBy(b)) || slices.ContainsFunc(fromZones(b), takenBy(a))
}

func takenBy(s conf.Stanza) func(name string) bool {
	from := fromZones(s)
	var except plugin.Zones
	for _, option := range s.Options("except") {
		if !variable(option) {
			except = append(except, plugin.OriginsFromArgsOrServerBlock(conf.Texts(option[1:]), nil)...)
		}
	}
	// In both plugins, except never covers the zone's own name.
	return func(name string) bool {
		return from.Contains(name) && (!except.Contains(name) || slices.Contains(from, name))
	}
}

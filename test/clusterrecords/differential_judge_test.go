package clusterrecords

import (
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
)

// What a question can come out as.
const (
	sameRecords      = "same records"
	sameDenial       = "same denial"
	byTypeOrCase     = "existence does not depend on type or case"
	emptyNonTerminal = "a name with records below it exists"
	externalName     = "an ExternalName gives its CNAME for every type, and its target's SOA"
	failedTarget     = "an ExternalName whose target fails gives SERVFAIL"
	hiddenPointer    = "no PTR to what is hidden or has no Service"
	fqdnSlice        = "an FQDN slice gives nothing"
	truncation       = "truncated differently"
)

// expectation is what holds for a name whatever is asked of it.
type expectation struct {
	exists bool
	// kind is the listed difference that applies to the name.
	kind string
	// targets are those of its CNAME or PTR records.
	targets []string
	// targetFails is set for an ExternalName that leads to a name for which the upstream gives SERVFAIL.
	targetFails bool
}

func (c *comparison) expectationFor(name string, exists, hasRecordsBelow bool) expectation {
	if strings.Contains(name, fqdnService+".") && strings.HasSuffix(name, ".cluster.local.") {
		// Zonal names exist for any headless Service that the labels let through.
		return expectation{exists: exists && strings.Count(name, "._zone.") == 1 && dns.CountLabel(name) > 7, kind: fqdnSlice}
	}
	if strings.HasSuffix(name, ".arpa.") {
		pointers := c.stockTargets(name, dns.TypePTR)
		if visible := slices.DeleteFunc(slices.Clone(pointers), c.isHidden); len(visible) < len(pointers) {
			return expectation{exists: len(visible) > 0, kind: hiddenPointer, targets: visible}
		}
		exists = exists || len(pointers) > 0
	} else if exists {
		if alias := c.stockTargets(name, dns.TypeCNAME); len(alias) > 0 {
			return expectation{exists: true, kind: externalName, targets: alias, targetFails: c.leadsToFailure(name)}
		}
	}
	if hasRecordsBelow && !exists {
		return expectation{exists: true, kind: emptyNonTerminal}
	}
	return expectation{exists: exists, kind: byTypeOrCase}
}

// leadsToFailure follows the CNAMEs from a name, and reports whether the upstream fails the last.
func (c *comparison) leadsToFailure(name string) bool {
	for range 10 {
		alias := c.stockTargets(name, dns.TypeCNAME)
		if len(alias) == 0 {
			return c.askStock(name, dns.TypeA).Rcode == dns.RcodeServerFailure
		}
		name = alias[0]
	}
	return false
}

func (c *comparison) stockTargets(name string, qtype uint16) []string {
	if reply := c.askStock(name, qtype); reply.Authoritative && len(reply.Answer) > 0 {
		return coredns.Short(reply)
	}
	return nil
}

// isHidden reports whether a PTR target is below a Service that does not exist or that a selector hides.
func (c *comparison) isHidden(target string) bool {
	labels := dns.SplitDomainName(target)
	service, ns := labels[len(labels)-5], labels[len(labels)-4]
	isChosen, exists := c.world.services[service+"."+ns]
	return !exists || !isChosen && strings.Contains(c.options, "; labels") ||
		!c.world.chosenNamespaces[ns] && strings.Contains(c.options, "namespace_labels")
}

// judge returns what a question came out as, and whether our reply is right for that.
func (c *comparison) judge(want expectation, query, ours, stock *dns.Msg) (kind string, ok bool) {
	if qtype := query.Question[0].Qtype; want.targetFails && qtype != dns.TypeCNAME && qtype != dns.TypeANY {
		return failedTarget, ours.Rcode == dns.RcodeServerFailure && len(ours.Answer) == 0
	}
	same := summary(ours) == summary(stock)
	if exists := ours.Authoritative && ours.Rcode == dns.RcodeSuccess; exists != want.exists {
		return want.kind, false
	}
	switch {
	case want.kind == externalName && len(stock.Answer) == 0:
		return externalName, len(ours.Answer) > 0 && coredns.Short(&dns.Msg{Answer: ours.Answer[:1]})[0] == want.targets[0] && (len(ours.Ns) == 0 || endsInDenial(ours))
	case want.kind == externalName && endsInDenial(ours):
		bare := ours.Copy()
		bare.Ns = nil
		return externalName, summary(bare) == summary(stock)
	case want.kind == hiddenPointer && want.exists && query.Question[0].Qtype == dns.TypePTR:
		return hiddenPointer, slices.Equal(coredns.Short(ours), want.targets)
	case stock.Truncated:
		whole := sortedTexts(exchange(c.stock, query, true).Answer)
		invented := slices.ContainsFunc(sortedTexts(ours.Answer), func(record string) bool { return !slices.Contains(whole, record) })
		return truncation, !invented && len(ours.Answer) > 0 && ours.Truncated == (len(ours.Answer) < len(whole))
	case same && len(ours.Answer) > 0:
		return sameRecords, true
	case same:
		return sameDenial, true
	}
	// What is left may only be a denial of the other sort, or of something that stock should not give.
	explained := ours.Rcode != stock.Rcode
	if len(stock.Answer) > 0 {
		explained = want.kind == hiddenPointer || want.kind == fqdnSlice
	}
	return want.kind, explained && len(ours.Answer) == 0 && len(ours.Ns) == 1 && ours.Ns[0].Header().Rrtype == dns.TypeSOA
}

// endsInDenial reports whether a reply is CNAMEs, and the SOA with which their target was denied.
func endsInDenial(m *dns.Msg) bool {
	onlyAliases := !slices.ContainsFunc(m.Answer, func(rr dns.RR) bool { return rr.Header().Rrtype != dns.TypeCNAME })
	return onlyAliases && len(m.Ns) == 1 && m.Ns[0].Header().Rrtype == dns.TypeSOA
}

// summary is a reply's rcode, flags, records and TTLs. Order and serials differ between any two servers.
func summary(m *dns.Msg) string {
	return fmt.Sprint(m.MsgHdr, m.Question, sortedTexts(m.Answer), sortedTexts(m.Ns), sortedTexts(m.Extra))
}

func sortedTexts(records []dns.RR) (texts []string) {
	for _, rr := range records {
		if soa, ok := rr.(*dns.SOA); ok {
			soa.Serial = 0
		}
		texts = append(texts, rr.String())
	}
	slices.Sort(texts)
	return texts
}

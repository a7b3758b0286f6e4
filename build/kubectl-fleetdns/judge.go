package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const noerror, nxdomain, servfail = "NOERROR", "NXDOMAIN", "SERVFAIL"

// answer is what a client takes from a reply.
type answer struct {
	Rcode string `json:"rcode"`
	// Records are sorted, and have only the type and the data.
	Records   []string `json:"records"`
	Truncated bool     `json:"truncated,omitempty"`

	rrs []dns.RR
}

func newAnswer(reply *dns.Msg) answer {
	a := answer{cmp.Or(dns.RcodeToString[reply.Rcode], fmt.Sprint("RCODE", reply.Rcode)), []string{}, reply.Truncated, reply.Answer}
	for _, rr := range reply.Answer {
		if soa, ok := rr.(*dns.SOA); ok {
			soa.Serial, soa.Minttl = 0, 0 // each replica has its own serial, and the other is a TTL
		}
		a.Records = append(a.Records, dns.Type(rr.Header().Rrtype).String()+" "+rdata(rr))
	}
	slices.Sort(a.Records)
	a.Records = slices.Compact(a.Records)
	return a
}

func rdata(rr dns.RR) string {
	data := strings.TrimPrefix(rr.String(), rr.Header().String())
	if rr.Header().Rrtype == dns.TypeTXT {
		return data
	}
	return strings.ToLower(data)
}

func (a answer) failed() bool { return a.Rcode != noerror && a.Rcode != nxdomain }

func (a answer) hasAlias() bool { return len(a.rrs) > 0 && a.rrs[0].Header().Rrtype == dns.TypeCNAME }

func (a answer) isBareAlias() bool {
	return a.hasAlias() && a.rrs[len(a.rrs)-1].Header().Rrtype == dns.TypeCNAME
}

// without returns the records that the other answer lacks.
func (a answer) without(other answer) []string {
	return slices.DeleteFunc(slices.Clone(a.Records), func(record string) bool {
		_, shared := slices.BinarySearch(other.Records, record)
		return shared
	})
}

// beside describes an answer by what sets it apart from another.
func (a answer) beside(other answer) string {
	own := a.without(other)
	switch shared := len(a.Records) - len(own); {
	case a.Rcode != noerror:
		return a.Rcode
	case len(a.Records) == 0:
		return "NODATA"
	case len(own) == 0:
		return fmt.Sprintf("only the %d in common", shared)
	case shared > 0:
		return fmt.Sprintf("%s, and %d in common", abridge(own, column), shared)
	}
	return abridge(own, column)
}

// outcome is how two answers relate. The documented ones are in docs/cluster-records.md.
type outcome string

const (
	differs      outcome = ""
	same         outcome = "equal"
	byOrder      outcome = "only the order differs"
	byTTL        outcome = "only the TTL differs"
	bothFail     outcome = "both sides fail"
	rotates      outcome = "an outside name's addresses keep changing"
	byTruncation outcome = "documented: a large reply is cut differently"
	byExistence  outcome = "documented: NXDOMAIN or NODATA"
	byAlias      outcome = "documented: an ExternalName's other types, or its failing target"
	byPointer    outcome = "documented: a PTR to a name that neither side has"
	byFQDNSlice  outcome = "documented: an EndpointSlice of the type FQDN"
)

// judge takes the sides in either order, so that the way back can be compared too.
func (r *comparison) judge(q question, a, b answer) outcome {
	switch {
	case a.failed() && b.failed():
		return bothFail
	case a.Rcode != b.Rcode || !slices.Equal(a.Records, b.Records):
		return cmp.Or(r.excuse(q, a, b), r.excuse(q, b, a))
	case !slices.EqualFunc(a.rrs, b.rrs, dns.IsDuplicate):
		return byOrder
	case !slices.EqualFunc(a.rrs, b.rrs, func(a, b dns.RR) bool { return a.Header().Ttl == b.Header().Ttl }):
		return byTTL
	}
	return same
}

// excuse returns why it is no fault that a has what b lacks, or else differs.
func (r *comparison) excuse(q question, a, b answer) outcome {
	inCluster := dns.IsSubDomain(r.Domain, q.name)
	_, parent, _ := strings.Cut(q.name, "._")
	_, service, _ := strings.Cut(parent, ".")
	switch {
	case a.Truncated && len(a.Records) > 0 && (b.Truncated && len(b.Records) > 0 || len(a.without(b)) == 0):
		// Each endpoint is also asked for by its own name.
		return byTruncation
	case a.Rcode == noerror && len(a.Records) == 0 && b.Rcode == nxdomain:
		// For a host's address the two differ in earnest: NODATA ends musl's search.
		if inCluster && (!q.isForAddress() || q.name[0] == '_') || dns.IsSubDomain("arpa.", q.name) {
			return byExistence
		}
	case inCluster && a.isBareAlias() && q.isForAddress() && b.Rcode == servfail,
		inCluster && a.hasAlias() && !b.hasAlias() && !q.isForAddress() && q.qtype != dns.TypeCNAME && b.Rcode == noerror:
		return byAlias
	case (r.aliased[q.name] || r.aliased[service]) && !b.failed() && !a.failed():
		return byFQDNSlice
	case q.qtype == dns.TypePTR && r.onlyDangle(a.without(b)) && (len(b.without(a)) == 0 || r.onlyDangle(a.Records)):
		return byPointer
	case r.rotates(q, a, b):
		return rotates
	}
	return differs
}

// onlyDangle reports whether there are records, and each is a PTR to a name that is hidden or has no Service.
func (r *comparison) onlyDangle(records []string) bool {
	return len(records) > 0 && !slices.ContainsFunc(records, func(record string) bool { return !r.denied[strings.TrimPrefix(record, "PTR ")] })
}

// rotates reports whether both answers end in outside addresses, and one side has given others before, as a CDN does.
// Addresses that differ steadily are a real difference: the sides may have different upstreams.
func (r *comparison) rotates(q question, a, b answer) bool {
	last, again := r.open[q]
	for _, each := range []answer{a, b, last.Old, last.New} {
		if !again || !q.isForAddress() || len(each.rrs) == 0 || each.isBareAlias() || dns.IsSubDomain(r.Domain, each.rrs[len(each.rrs)-1].Header().Name) {
			return false
		}
	}
	sameAlias := !dns.IsSubDomain(r.Domain, q.name) || dns.IsDuplicate(a.rrs[0], b.rrs[0])
	return sameAlias && !slices.Equal(a.Records, last.Old.Records) && !slices.Equal(a.Records, last.New.Records)
}

package clusterrecords

import (
	"regexp"
	"strings"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/coredns"
	"github.com/fleetdns/fleetdns/test/internal/e2e"
)

// neverImported matches the names of most Services that have no import. Those left show that they have none.
var neverImported = regexp.MustCompile(`\bs[4-9]\.`)

// allNames returns the names to ask, in lower case, each with whether a specification defines it.
func (w *world) allNames() map[string]bool {
	names := map[string]bool{}
	for _, zone := range []string{"cluster.local.", "clusterset.local."} {
		for name, defined := range w.names {
			if zone == "cluster.local." || !neverImported.MatchString(name) {
				names[name+".svc."+zone] = defined
			}
		}
	}
	for _, name := range w.podNames {
		names[name+".pod.cluster.local."] = false
	}
	for _, zone := range []string{"cluster.local.", "clusterset.local.", "in-addr.arpa.", "ip6.arpa."} {
		for _, prefix := range []string{"", "svc.", "pod.", "dns-version.", "ns.dns.", "dns.", "absent.", "absent.svc.", "s0.absent.svc.", "10.", "50.10."} {
			names[prefix+zone] = false
		}
	}
	for _, addr := range append(w.addrs, e2e.OutsideAddr, "10.53.0.1") {
		names[coredns.Query(addr).Question[0].Name] = false
	}
	return names
}

var otherTypes = []uint16{dns.TypeTXT, dns.TypeCNAME, dns.TypePTR, dns.TypeMX, dns.TypeSOA, dns.TypeNS, dns.TypeHTTPS, dns.TypeANY}

// eachQuestion asks some types of a name, now and then in mixed case, with EDNS or over TCP.
// Most names do not exist, and get one question.
func (w *world) eachQuestion(name string, exists bool, visit func(query *dns.Msg, tcp bool)) {
	types := []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeSRV, oneOf(w, otherTypes...)}
	switch {
	case strings.HasSuffix(name, ".arpa.") || dns.CountLabel(name) <= 4:
		types = append(types[:3], otherTypes...)
	case !exists:
		types = []uint16{oneOf(w, types...)}
	}
	for _, qtype := range types {
		query := new(dns.Msg).SetQuestion(oneOf(w, name, name, name, strings.ToUpper(name), strings.ToUpper(name[:3])+name[3:]), qtype)
		query.RecursionDesired, query.CheckingDisabled = oneOf(w, true, true, false), oneOf(w, false, false, true)
		if oneOf(w, true, false) {
			query.SetEdns0(1232, oneOf(w, true, false))
		}
		visit(query, w.random.IntN(40) == 0)
	}
}

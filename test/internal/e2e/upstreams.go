package e2e

import (
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/test/internal/upstream"
)

// OutsideAddr is the address of example.org and of the names below it.
const OutsideAddr = "192.0.2.1"

// StartUpstream starts a resolver for the world outside the cluster, and returns its address.
func StartUpstream(t *testing.T) string {
	t.Helper()
	return upstream.Start(t, answerFromOutside).Addr
}

func answerFromOutside(r *dns.Msg) *dns.Msg {
	m := new(dns.Msg).SetReply(r)
	m.RecursionAvailable = true
	switch q := r.Question[0]; {
	case strings.EqualFold(q.Name, "servfail.test."):
		m.Rcode = dns.RcodeServerFailure
	case q.Name == "1.2.0.192.in-addr.arpa." && q.Qtype == dns.TypePTR:
		m.Answer = []dns.RR{test.PTR(q.Name + " 300 IN PTR example.org.")}
	case !dns.IsSubDomain("example.org.", q.Name):
		m.Rcode = dns.RcodeNameError
	case q.Qtype == dns.TypeA:
		m.Answer = []dns.RR{test.A(q.Name + " 300 IN A " + OutsideAddr)}
	}
	if len(m.Answer) == 0 && m.Rcode != dns.RcodeServerFailure {
		m.Ns = []dns.RR{test.SOA(". 300 IN SOA ns.test. admin.test. 1 1 1 1 300")}
	}
	return m
}

// The addresses by which two upstreams' answers are told apart.
const (
	FirstSays  = "192.0.2.11"
	SecondSays = "192.0.2.22"
)

// StartPair starts two upstreams, which answer FirstSays and SecondSays.
func StartPair(t testing.TB) (first, second *upstream.Server) {
	return upstream.Start(t, upstream.Answering(FirstSays)), upstream.Start(t, upstream.Answering(SecondSays))
}

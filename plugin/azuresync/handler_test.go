package azuresync

import (
	"net/netip"
	"testing"

	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/internal/cname"
)

func TestAnswers(t *testing.T) {
	const passedOn = dns.RcodeNotZone
	h := &handler{server: &server{cfg: mustParse(t, "serve only|ttl 60", nil)}, block: cname.Block{Next: test.NextHandler(passedOn, nil)}}
	addrs := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8::1")}
	h.served.Store(&servedNames{"api.a.k8s.example.com.": {Addrs: addrs}, "api.b.k8s.example.com.": {Alias: "lb.example.net"}})
	alias := []dns.RR{test.CNAME("api.b.k8s.example.com. 60 IN CNAME lb.example.net.")}

	for _, c := range []test.Case{
		{Qname: "API.a.k8s.example.com.", Qtype: dns.TypeA, Answer: []dns.RR{
			test.A("API.a.k8s.example.com. 60 IN A 192.0.2.1"), test.A("API.a.k8s.example.com. 60 IN A 192.0.2.2"),
		}},
		{Qname: "api.a.k8s.example.com.", Qtype: dns.TypeAAAA, Answer: []dns.RR{test.AAAA("api.a.k8s.example.com. 60 IN AAAA 2001:db8::1")}},
		{Qname: "api.a.k8s.example.com.", Qtype: dns.TypeCNAME, Ns: []dns.RR{
			test.SOA("a.k8s.example.com. 60 IN SOA a.k8s.example.com. hostmaster.k8s.example.com. 1 3600 300 2419200 60"),
		}},
		{Qname: "api.b.k8s.example.com.", Qtype: dns.TypeCNAME, Answer: alias},
		{Qname: "api.a.k8s.example.com.", Qtype: dns.TypeTXT, Rcode: passedOn},
		{Qname: "api.c.k8s.example.com.", Qtype: dns.TypeA, Rcode: passedOn},
	} {
		recorder := dnstest.NewRecorder(&test.ResponseWriter{})
		rcode, err := h.ServeDNS(t.Context(), recorder, c.Msg())
		if err == nil && rcode == dns.RcodeSuccess {
			err = test.SortAndCheck(recorder.Msg, c)
		}
		if err != nil || rcode != c.Rcode {
			t.Errorf("%s %s: rcode %d, %v", c.Qname, dns.Type(c.Qtype), rcode, err)
		}
	}

	// There is no server here to look the target up.
	recorder := dnstest.NewRecorder(&test.ResponseWriter{})
	_, _ = h.ServeDNS(t.Context(), recorder, new(dns.Msg).SetQuestion("api.b.k8s.example.com.", dns.TypeA))
	if err := test.SortAndCheck(recorder.Msg, test.Case{Rcode: dns.RcodeServerFailure}); err != nil {
		t.Errorf("an alias whose target fails: %v", err)
	}
}

package cname

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/test"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"
)

// upstreamOf answers as the first label of the name says.
func upstreamOf(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	name := r.Question[0].Name
	m := new(dns.Msg).SetReply(r)
	switch label, _, _ := strings.Cut(name, "."); label {
	case "address":
		m.Answer, m.Ns = []dns.RR{test.A(name + " A 192.0.2.1")}, []dns.RR{test.NS("test. NS ns.test.")}
	case "silent":
		return dns.RcodeSuccess, nil
	default:
		m.Rcode, m.Ns = dns.StringToRcode[strings.ToUpper(label)], []dns.RR{test.SOA("test. SOA ns.test. admin.test. 1 1 1 1 300")}
	}
	return dns.RcodeSuccess, w.WriteMsg(m)
}

func TestFollow(t *testing.T) {
	next := test.HandlerFunc(upstreamOf)
	for _, c := range []struct {
		block        Block
		target, want string
	}{
		{Block{".", next}, "address.test.", "NOERROR CNAME A"},
		{Block{".", next}, "noerror.test.", "NOERROR CNAME SOA"},
		{Block{".", next}, "nxdomain.test.", "NOERROR CNAME SOA"},
		{Block{".", next}, "servfail.test.", "SERVFAIL"},
		{Block{".", next}, "refused.test.", "SERVFAIL"},
		{Block{".", next}, "silent.test.", "SERVFAIL"},
		{Block{".", next}, "alias.local.", "NOERROR CNAME"},

		// No server block has the target's zone, or no plugin follows.
		{Block{"local.", nil}, "address.example.", "NOERROR CNAME"},
		{Block{"local.", nil}, "servfail.test.", "SERVFAIL"},
		{Block{".", nil}, "servfail.test.", "NOERROR CNAME"},
	} {
		config := &dnsserver.Config{Zone: "test."}
		config.AddPlugin(func(plugin.Handler) plugin.Handler { return next })
		server, err := dnsserver.NewServer("dns://:53", []*dnsserver.Config{config})
		if err != nil {
			t.Fatal(err)
		}
		query := new(dns.Msg).SetQuestion("alias.local.", dns.TypeA)
		m := new(dns.Msg).SetReply(query)
		m.Answer = []dns.RR{test.CNAME("alias.local. CNAME " + c.target)}

		ctx := context.WithValue(t.Context(), dnsserver.Key{}, server)
		c.block.Follow(ctx, request.Request{W: &test.ResponseWriter{}, Req: query}, m, "alias.local.", c.target)
		got := dns.RcodeToString[m.Rcode]
		for _, rr := range append(m.Answer, m.Ns...) {
			got += fmt.Sprint(" ", dns.Type(rr.Header().Rrtype))
		}
		if got != c.want {
			t.Errorf("%s, from the block %s: got %s, want %s", c.target, c.block.Zone, got, c.want)
		}
	}
}

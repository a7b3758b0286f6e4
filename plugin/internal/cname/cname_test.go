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
		{Block{Next: next}, "address.test.", "NOERROR CNAME A"},
		{Block{Next: next}, "noerror.test.", "NOERROR CNAME SOA"},
		{Block{Next: next}, "nxdomain.test.", "NOERROR CNAME SOA"},
		{Block{Next: next}, "servfail.test.", "SERVFAIL"},
		{Block{Next: next}, "refused.test.", "SERVFAIL"},
		{Block{Next: next}, "silent.test.", "SERVFAIL"},
		{Block{Next: next}, "alias.local.", "NOERROR CNAME"},

		// Another server block has the target.
		{Block{zones: zoneOwners{"local.": {0}, "test.": {1}}}, "servfail.test.", "SERVFAIL"},
		{Block{zones: zoneOwners{"local.": {0}, ".": {1}}}, "refused.test.", "SERVFAIL"},
		{Block{zones: zoneOwners{".": {0}, "test.": {1}}}, "servfail.test.", "SERVFAIL"},

		// No server block has the target's zone, or no plugin follows.
		{Block{zones: zoneOwners{"local.": {0}, "test.": {1}}}, "address.example.", "NOERROR CNAME"},
		{Block{zones: zoneOwners{".": {0}}}, "servfail.test.", "NOERROR CNAME"},
		{Block{zones: zoneOwners{".": {0, 1}}}, "servfail.test.", "NOERROR CNAME"},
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
			t.Errorf("%s, among %v: got %s, want %s", c.target, c.block.zones, got, c.want)
		}
	}
}

package azuresync

import (
	"context"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// handler is a stanza's place in one plugin chain.
type handler struct {
	*stanza
	block cname.Block
}

// Name implements plugin.Handler.
func (*handler) Name() string { return pluginName }

// ServeDNS implements plugin.Handler.
func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	target, found := h.find(r)
	if !found {
		return plugin.NextOrFailure(pluginName, h.block.Next, ctx, w, r)
	}
	q := r.Question[0]
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: uint32(h.cfg.TTL)}
	m := new(dns.Msg).SetReply(r)
	m.Authoritative = true

	for _, addr := range target.Addrs {
		switch {
		case q.Qtype == dns.TypeA && addr.Is4():
			m.Answer = append(m.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		case q.Qtype == dns.TypeAAAA && addr.Is6():
			m.Answer = append(m.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	if target.Alias != "" {
		header.Rrtype = dns.TypeCNAME
		m.Answer = []dns.RR{&dns.CNAME{Hdr: header, Target: target.Alias + "."}}
	}
	switch {
	case len(m.Answer) == 0:
		m.Ns = []dns.RR{h.soa(q.Name)}
	case target.Alias != "" && q.Qtype != dns.TypeCNAME:
		h.block.Follow(ctx, request.Request{W: w, Req: r}, m, zones.Lower(q.Name), target.Alias+".")
	}
	_ = w.WriteMsg(m) // the client is gone, and nothing more can be sent
	return dns.RcodeSuccess, nil
}

// find leaves other types to Azure, where someone else may have put a TXT record at the same name.
func (h *handler) find(r *dns.Msg) (plan.Target, bool) {
	names := h.served.Load()
	if names == nil || len(r.Question) == 0 {
		return plan.Target{}, false
	}
	q := r.Question[0]
	if q.Qclass != dns.ClassINET || q.Qtype != dns.TypeA && q.Qtype != dns.TypeAAAA && q.Qtype != dns.TypeCNAME {
		return plan.Target{}, false
	}
	target, found := (*names)[zones.Lower(q.Name)]
	return target, found
}

// soa lets a client cache the lack of a type (RFC 2308, section 3).
func (h *handler) soa(name string) dns.RR {
	_, zone, _ := strings.Cut(zones.Lower(name), ".")
	ttl := uint32(h.cfg.TTL)
	return &dns.SOA{
		Hdr: dns.RR_Header{Name: zone, Rrtype: dns.TypeSOA, Class: dns.ClassINET, Ttl: ttl},
		Ns:  zone, Mbox: "hostmaster." + h.cfg.Base + ".", Serial: 1, Refresh: 3600, Retry: 300, Expire: 2419200, Minttl: ttl,
	}
}

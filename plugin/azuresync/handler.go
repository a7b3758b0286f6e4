package azuresync

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/internal/cname"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// handler is a stanza's place in one plugin chain.
type handler struct {
	*server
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

// servers are those that are running.
var servers lifecycle.Registry[struct{}, *server]

// server is a stanza that answers.
type server struct {
	cfg    *config
	fleet  *capi.Fleet
	served atomic.Pointer[servedNames]
}

func (s *server) start() (stop func()) {
	var releaseFleet func() bool
	s.fleet, releaseFleet = fleets.Share(s.cfg.fleetKey(), s.fleet, (*capi.Fleet).Run)
	s.served.Store(s.namesIn(s.fleet.Snapshot()))
	stopFollowing, remove := lifecycle.Go(s.followNames), servers.Add(s)
	return func() {
		remove()
		stopFollowing()
		releaseFleet()
	}
}

// servedNames holds where each name that is answered leads, by its fully qualified form in lower case.
type servedNames map[string]plan.Target

// followNames keeps the table current, so that a query costs one look-up and takes no lock.
func (s *server) followNames(ctx context.Context) {
	for {
		fleet := s.fleet.Snapshot()
		s.served.Store(s.namesIn(fleet))
		select {
		case <-ctx.Done():
			return
		case <-fleet.Outdated:
		}
	}
}

func (s *server) namesIn(fleet *capi.Snapshot) *servedNames {
	namesakes := map[string][]*capi.Cluster{}
	for _, c := range fleet.Clusters {
		if !c.IsNameTaken(s.cfg.Base) {
			namesakes[c.Name] = append(namesakes[c.Name], c)
		}
	}
	names := servedNames{}
	for name, clusters := range namesakes {
		holder := s.holderAmong(clusters)
		if holder == nil || !s.cfg.Selector.Matches(holder.Labels) {
			continue
		}
		if target := s.cfg.Served(holder); target.Known() {
			zone := "." + name + "." + s.cfg.Base + "."
			names[plan.API+zone], names[plan.APIServer+zone] = target, target
		}
	}
	return &names
}

// holderAmong returns the one of several Clusters that has their common name, or nil while only Azure knows.
// The writer tells the others that the name is taken, but never one that is paused, not selected or not yet provisioned.
func (s *server) holderAmong(clusters []*capi.Cluster) *capi.Cluster {
	hasNoRecords := func(c *capi.Cluster) bool {
		return !c.EitherHas(capi.Finalizer) && !c.EitherHas(capi.OperatorFinalizer)
	}
	isLeftAlone := func(c *capi.Cluster) bool { return c.IsPaused() || !s.cfg.Selector.Matches(c.Labels) }

	for _, givesWay := range []func(*capi.Cluster) bool{hasNoRecords, isLeftAlone} {
		if rest := slices.DeleteFunc(slices.Clone(clusters), givesWay); len(rest) > 0 {
			clusters = rest
		}
	}
	if len(clusters) > 1 {
		return nil
	}
	return clusters[0]
}

package clusterrecords

import (
	"context"
	"net/netip"
	"slices"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/nonwriter"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/internal/fair"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// handler is a stanza's place in one plugin chain.
type handler struct {
	*stanza
	next plugin.Handler
}

// Name returns the stock plugin's name, which is how k8s_external and "autopath @kubernetes" find it.
func (*handler) Name() string { return stockName }

// ServeDNS implements plugin.Handler.
func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	var name answer.Name
	if len(r.Question) == 0 || !h.cfg.answers.Parse(r.Question[0].Name, &name) {
		return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
	}
	qtype := r.Question[0].Qtype
	if qtype == dns.TypeAXFR || qtype == dns.TypeIXFR {
		return dns.RcodeRefused, nil // the transfer plugin has not taken it
	}

	view, synced := h.viewFor(&name)
	if !synced {
		h.stateBasis(ctx, &r.Question[0], view, &name, nil)
		h.explain(ctx, r, view, &name, nil)
		return h.serveUnsynced(ctx, w, r, &name)
	}
	node := view.Find(&name)
	asked := h.stateBasis(ctx, &r.Question[0], view, &name, &node)
	h.explain(ctx, r, view, &name, &node)
	if !node.Exists() {
		if m := h.shortcut(ctx, w, r, view, &name, asked); m != nil {
			return write(w, markIfStale(m, r, view))
		}
		if h.fallsThrough(&name) {
			asked.PassOn()
			return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
		}
	}

	size := replySize(w, r) - staleMarkLen(r, view)
	if mustQueue(ctx, w, r, &node, size) {
		if asked != nil && asked.OnLarge != nil {
			asked.OnLarge()
		}
		defer largeReplies.Enter()()
	}
	m := view.Reply(r, &name, &node, size)
	if target := node.Alias(); target != "" && qtype != dns.TypeCNAME && qtype != dns.TypeANY {
		block := h.block
		block.Next = h.next
		block.Follow(ctx, request.Request{W: w, Req: r}, m, name.Lower(), target)
		h.dropOwnSignatures(m)
	}
	return write(w, markIfStale(m, r, view))
}

// dropOwnSignatures is for a reply with records from a lookup. If the dnssec plugin
// signed a cluster name on that way out, it will again on this one.
func (h *handler) dropOwnSignatures(m *dns.Msg) {
	m.Answer = slices.DeleteFunc(m.Answer, func(rr dns.RR) bool {
		return rr.Header().Rrtype == dns.TypeRRSIG && h.forwardZones().Contains(zones.Lower(rr.Header().Name))
	})
}

// CacheBypassZones implements cache.ZoneBypasser. Stock cache stands in front of this plugin, and can be bypassed
// only by whole zones. So it sees no name of ours, not even one that falls through, and can never hide a change.
func (h *handler) CacheBypassZones() (bypass []string) {
	for _, zone := range h.cfg.answers.Zones {
		bypass = append(bypass, zone.Name)
	}
	return bypass
}

func (s *stanza) fallsThrough(name *answer.Name) bool {
	return s.cfg.fallthroughs.Contains(name.Lower())
}

// A reply is large if the client offers more than largeSize bytes, and the name has the endpoints to fill them.
const largeSize, largeEndpoints = 4096, 256

// largeReplies bounds those that are being built. One of 64 KiB takes ten times that in memory, and milliseconds
// of CPU. Built all at once, a crowd's would fill the memory and hold up every other answer.
var largeReplies = make(fair.Gate, 2)

// mustQueue leaves out UDP without express, where nothing bounds the questions that wait.
func mustQueue(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, node *answer.Node, size int) bool {
	state := request.Request{W: w, Req: r}
	return size > largeSize && node.Endpoints() > largeEndpoints && (inquiry.From(ctx) != nil || state.Proto() == "tcp")
}

// markIfStale tells an EDNS client that a reply comes from a snapshot file.
func markIfStale(m, r *dns.Msg, view answer.View) *dns.Msg {
	if view.Restored() {
		addExtendedError(m, r, dns.ExtendedErrorCodeStaleAnswer, "")
	}
	return m
}

// staleMarkLen returns the bytes that markIfStale adds to a reply.
func staleMarkLen(r *dns.Msg, view answer.View) int {
	const optionHeader, infoCode = 4, 2
	if view.Restored() && r.IsEdns0() != nil {
		return optionHeader + infoCode
	}
	return 0
}

// viewFor is view, where only what one name needs has to be complete.
func (s *stanza) viewFor(name *answer.Name) (answer.View, bool) {
	view, _ := s.view()
	return view, view.Synced(view.NeedsFor(name))
}

func replySize(w dns.ResponseWriter, r *dns.Msg) int {
	// A client may offer 65535 bytes, which is more than a datagram carries.
	const maxDatagram = 65507
	state := request.Request{W: w, Req: r}
	size := state.Size()
	if size > maxDatagram && state.Proto() == "udp" {
		return maxDatagram
	}
	return size
}

// write drops the error, like the stock plugins: the client is gone, and nothing more can be sent.
func write(w dns.ResponseWriter, m *dns.Msg) (int, error) {
	_ = w.WriteMsg(m)
	return dns.RcodeSuccess, nil
}

// clusterRanges are the ranges that clusters take addresses from, besides the private ones.
var clusterRanges = []netip.Prefix{
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("198.18.0.0/15"),
	netip.MustParsePrefix("240.0.0.0/4"),
}

func likelyInCluster(addr netip.Addr) bool {
	return addr.IsPrivate() || slices.ContainsFunc(clusterRanges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// serveUnsynced answers before the first sync, when no name of the cluster may be denied.
func (h *handler) serveUnsynced(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, name *answer.Name) (int, error) {
	switch {
	case !h.fallsThrough(name):
	case name.Shape == answer.ShapeInvalid: // no data could make it ours
		return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
	case name.Prefix.IsValid() && !likelyInCluster(name.Prefix.Addr()):
		// Pods can have public addresses too, so only a positive answer is passed on.
		held := nonwriter.New(w)
		if _, err := plugin.NextOrFailure(pluginName, h.next, ctx, held, r); err == nil && held.Msg != nil && len(held.Msg.Answer) > 0 {
			return write(w, held.Msg)
		}
	}

	m := new(dns.Msg).SetRcode(r, dns.RcodeServerFailure)
	addExtendedError(m, r, dns.ExtendedErrorCodeNotReady, "cluster data not synced yet")
	return write(w, m)
}

// addExtendedError does nothing for a client without EDNS (RFC 8914).
func addExtendedError(m, r *dns.Msg, code uint16, text string) {
	if opt := r.IsEdns0(); opt != nil {
		m.SetEdns0(opt.UDPSize(), opt.Do())
		m.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: code, ExtraText: text}}
	}
}

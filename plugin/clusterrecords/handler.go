package clusterrecords

import (
	"context"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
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
		return h.serveUnsynced(ctx, w, r, &name)
	}
	node := view.Find(&name)
	if !node.Exists() {
		if m := h.shortcut(ctx, w, r, view, &name); m != nil {
			return write(w, markIfStale(m, r, view))
		}
		if h.fallsThrough(&name) {
			return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
		}
	}

	h.stateBasis(ctx, &r.Question[0], view, &name, &node)
	size := replySize(w, r) - staleMarkLen(r, view)
	if mustQueue(ctx, w, r, &node, size) {
		largeReplies <- struct{}{}
		defer func() { <-largeReplies }()
	}
	m := view.Reply(r, &name, &node, size)
	if target := node.Alias(); target != "" && qtype != dns.TypeCNAME && qtype != dns.TypeANY {
		h.follow(ctx, request.Request{W: w, Req: r}, m, name.Lower(), target)
	}
	return write(w, markIfStale(m, r, view))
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

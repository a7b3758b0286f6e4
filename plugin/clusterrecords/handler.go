package clusterrecords

import (
	"context"
	"slices"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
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
		return h.serveUnsynced(ctx, w, r, &name)
	}
	node := view.Find(&name)
	if !node.Exists() {
		if m := h.shortcut(ctx, w, r, view, &name); m != nil {
			return write(w, m)
		}
		if h.fallsThrough(&name) {
			return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
		}
	}

	h.stateBasis(ctx, &r.Question[0], view, &name, &node)
	m := view.Reply(r, &name, &node, replySize(w, r))
	if target := node.Alias(); target != "" && qtype != dns.TypeCNAME && qtype != dns.TypeANY {
		h.follow(ctx, request.Request{W: w, Req: r}, m, name.Lower(), target)
	}
	return write(w, m)
}

// viewFor is view, where only what one name needs has to be complete.
func (s *stanza) viewFor(name *answer.Name) (answer.View, bool) {
	view, _ := s.view()
	return view, view.Synced(view.NeedsFor(name))
}

func (s *stanza) fallsThrough(name *answer.Name) bool {
	return s.cfg.fallthroughs.Contains(name.Lower())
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

// CacheBypassZones implements cache.ZoneBypasser. It leaves out the reverse zones
// whose misses fall through, since those go on to an upstream.
func (h *handler) CacheBypassZones() (bypass []string) {
	fallthroughs := h.cfg.fallthroughs
	for _, zone := range h.cfg.answers.Zones {
		fallsThrough := fallthroughs.Contains(zone.Name) ||
			slices.ContainsFunc(fallthroughs, func(part string) bool { return zones.Contains(zone.Name, part) })
		switch {
		case fallsThrough && zone.IsReverse():
		case fallsThrough && zone.Name == ".":
			// To bypass the root would switch the cache off.
			bypass = append(bypass, "svc.", "pod.")
		default:
			bypass = append(bypass, zone.Name)
		}
	}
	return bypass
}

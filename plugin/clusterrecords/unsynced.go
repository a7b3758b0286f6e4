package clusterrecords

import (
	"context"
	"net/netip"
	"slices"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/nonwriter"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
)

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

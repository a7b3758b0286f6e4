package clusterrecords

import (
	"context"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

// stateBasis tells express what the reply was built from, if express is there and wants to reuse it.
func (s *stanza) stateBasis(ctx context.Context, q *dns.Question, view answer.View, name *answer.Name, node *answer.Node) {
	asked := inquiry.From(ctx)
	// A stand-in is replaced with no change to its index, so nothing would tell express.
	// A reply from a snapshot file must also lose its extended error when the sync comes.
	isOwnIndex := view.Options == s.own.options
	if !asked.WantsBasis(*q) || !isOwnIndex || view.Restored() {
		return
	}
	stamps, known := view.Reads(name, node, q)
	if !known {
		return
	}
	zone := name.Zone
	serial := func() uint32 {
		now, _ := s.view()
		return now.SerialOf(zone)
	}
	asked.State(inquiry.Basis{Generation: view.Generation, Stamps: stamps, Serial: serial})
}

// DescribeSource names the pod or the Service behind an address for express's log, or returns "".
func (h *handler) DescribeSource(addr netip.Addr) string {
	view, _ := h.view()
	if pod := view.PodAt(addr); pod != nil {
		return "pod " + pod.String()
	}
	if service, found := view.ServiceSelecting(addr); found {
		return "an endpoint of the Service " + service.String()
	}
	return ""
}

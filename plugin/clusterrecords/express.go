package clusterrecords

import (
	"context"
	"net/netip"

	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/internal/inquiry"
)

// stateBasis tells express what the plugin has read for a question, if express is there and wants to reuse the reply.
// It returns the Inquiry to which it has done so, or nil. node is nil while the data is not complete.
func (s *stanza) stateBasis(ctx context.Context, q *dns.Question, view answer.View, name *answer.Name, node *answer.Node) *inquiry.Inquiry {
	asked := inquiry.From(ctx)
	if !asked.WantsBasis(*q) {
		return nil
	}
	// A stand-in is replaced with no change to its index, so nothing would tell express.
	// A reply from a snapshot file must also lose its extended error when the sync comes.
	known := node != nil && view.Options == s.own.options && !view.Restored()
	basis := inquiry.Basis{Generation: view.Generation}
	if known {
		basis.Stamps, known = view.Reads(name, node)
	}
	if !known {
		asked.Withdraw()
		return nil
	}

	basis.Serial = s.serials[name.Zone]
	if !node.Exists() {
		for _, stamps := range view.ShortcutReads(name, q) {
			basis.RestOn(&inquiry.Basis{Generation: view.Generation, Stamps: stamps})
		}
	}
	asked.State(basis)
	return asked
}

// serialsOf returns a function for each zone's present serial, which all kept replies share.
func serialsOf(s *stanza) map[*answer.Zone]func() uint32 {
	serials := map[*answer.Zone]func() uint32{}
	for i := range s.cfg.answers.Zones {
		zone := &s.cfg.answers.Zones[i]
		serials[zone] = func() uint32 {
			now, _ := s.view()
			return now.SerialOf(zone)
		}
	}
	return serials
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

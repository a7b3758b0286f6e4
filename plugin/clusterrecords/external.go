package clusterrecords

import (
	"github.com/coredns/coredns/plugin/etcd/msg"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
)

// The methods in this file implement k8s_external's Externaler.

// External returns the external addresses, or with headless the endpoints, that a query asks for.
func (h *handler) External(state request.Request, headless bool) ([]msg.Service, int) {
	view, synced := h.viewFor(new(answer.Name))
	if !synced {
		return nil, dns.RcodeServerFailure
	}
	return view.External(state.Name(), state.Zone, state.QType(), headless)
}

// ExternalAddress returns the addresses at which this server is reached from outside.
func (h *handler) ExternalAddress(state request.Request, headless bool) []dns.RR {
	view, synced := h.viewFor(new(answer.Name))
	if !synced {
		return nil
	}
	return view.ExternalNameServers(state.Zone, headless)
}

// ExternalServices returns the content of a zone, for a transfer.
func (h *handler) ExternalServices(zone string, headless bool) ([]msg.Service, map[string][]msg.Service) {
	view, synced := h.viewFor(new(answer.Name))
	if !synced {
		return nil, nil
	}
	return view.ExternalTransfer(zone, headless)
}

// ExternalSerial returns the zones' serial. Before the first sync it is 0, so that no secondary asks for a transfer.
func (h *handler) ExternalSerial(string) uint32 {
	view, synced := h.viewFor(new(answer.Name))
	if !synced {
		return 0
	}
	return view.ExternalSerial()
}

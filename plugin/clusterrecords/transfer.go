package clusterrecords

import (
	"errors"
	"slices"

	external "github.com/coredns/coredns/plugin/k8s_external"
	"github.com/coredns/coredns/plugin/transfer"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
)

var errNotSynced = errors.New("cluster data not synced yet")

// Transfer implements transfer.Transferer. A transfer is of one snapshot, however long it takes.
func (h *handler) Transfer(name string, serial uint32) (<-chan []dns.RR, error) {
	zones := h.cfg.answers.Zones
	i := slices.IndexFunc(zones, func(zone answer.Zone) bool { return zone.Name == name })
	if i < 0 {
		return nil, transfer.ErrNotAuthoritative
	}
	zone := &zones[i]
	view, err := h.viewToTransfer(zone)
	if err != nil {
		return nil, err
	}
	soa := view.SOA(zone, zone.Name)
	// The records must be at least as new as the serial, which another secondary may just have moved.
	if view, err = h.viewToTransfer(zone); err != nil {
		return nil, err
	}

	// The transfer plugin drains the channel even if its client goes away.
	records := make(chan []dns.RR)
	go func() {
		defer close(records)
		last := dns.Copy(soa)
		upToDate := serial != 0 && serial == soa.Serial
		records <- []dns.RR{soa}
		// Only an equal serial counts: replicas differ, so a greater one may be another's, with older data.
		if upToDate {
			return
		}
		for batch := range view.Transfer(zone) {
			records <- batch
		}
		records <- []dns.RR{last}
	}()
	return records, nil
}

func (s *stanza) viewToTransfer(zone *answer.Zone) (answer.View, error) {
	view, synced := s.viewFor(&answer.Name{Zone: zone})
	// Data from a snapshot file may be older than what a secondary has.
	if !synced || view.Restored() {
		return view, errNotSynced
	}
	return view, nil
}

// externalTransfers gives the transfers of k8s_external the rules of our own. That plugin has
// no way to hear that there is no data yet, and would send an empty zone, which wipes a secondary.
type externalTransfers struct {
	*external.External
	stanza *stanza
}

// guardExternalTransfers must run after the transfer plugin has started.
func (s *stanza) guardExternalTransfers() {
	if plugin, found := s.audience.server.Handler("transfer").(*transfer.Transfer); found {
		for i, source := range plugin.Transferers {
			if unguarded, isExternal := source.(*external.External); isExternal {
				plugin.Transferers[i] = externalTransfers{unguarded, s}
			}
		}
	}
}

// Transfer implements transfer.Transferer.
func (e externalTransfers) Transfer(zone string, serial uint32) (<-chan []dns.RR, error) {
	if !slices.Contains(e.Zones, zone) {
		return nil, transfer.ErrNotAuthoritative
	}
	view, err := e.stanza.viewToTransfer(nil)
	if err != nil {
		return nil, err
	}
	if serial != view.ExternalSerial() {
		serial = 0 // the whole zone
	}
	return e.External.Transfer(zone, serial)
}

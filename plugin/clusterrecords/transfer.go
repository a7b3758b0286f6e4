package clusterrecords

import (
	"errors"
	"slices"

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
	view, synced := h.viewFor(&answer.Name{Zone: zone})
	// Data from a snapshot file may be older than what a secondary has.
	if !synced || view.Restored() {
		return nil, errNotSynced
	}

	// The transfer plugin drains the channel even if its client goes away.
	records := make(chan []dns.RR)
	go func() {
		defer close(records)
		soa := view.SOA(zone)
		upToDate := serial != 0 && serial == soa.Serial
		records <- []dns.RR{soa}
		// Only an equal serial counts: replicas differ, so a greater one may be another's, with older data.
		if upToDate {
			return
		}
		for batch := range view.Transfer(zone) {
			records <- batch
		}
		records <- []dns.RR{view.SOA(zone)}
	}()
	return records, nil
}

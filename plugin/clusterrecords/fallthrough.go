package clusterrecords

import "github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"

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

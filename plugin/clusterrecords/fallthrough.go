package clusterrecords

import (
	"context"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/cache"
	"github.com/miekg/dns"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/answer"
	"github.com/fleetdns/fleetdns/plugin/internal/zones"
)

// The cache plugin stands in front of this one, and can be bypassed only by whole zones. So all our zones
// bypass it, and a name that falls through meets it afterwards, in a twin that has the same entries, limits
// and metrics. The index is always asked first, so nothing that was cached can hide a name of the cluster.

// cacheTwin is the server block's cache, placed behind this plugin.
type cacheTwin struct {
	// latest is the cache as it was at the last call of CacheBypassZones.
	latest *cache.Cache
	// cache is nil in a server block that has none.
	cache *cache.Cache
	// bypass holds the zones that other plugins keep out of the cache.
	bypass zones.List
}

// CacheBypassZones implements cache.ZoneBypasser.
func (h *handler) CacheBypassZones() (bypass []string) {
	// cache calls this as it starts, which is the one moment when it is complete and does not yet bypass our zones.
	if front, found := h.audience.server.Handler("cache").(*cache.Cache); found {
		h.twin.latest = new(*front)
		h.twin.latest.Next = h.next
	}
	for _, zone := range h.cfg.answers.Zones {
		bypass = append(bypass, zone.Name)
	}
	return bypass
}

// start must run after the cache has started.
func (t *cacheTwin) start(neighbours []plugin.Handler) {
	t.cache = t.latest
	for _, neighbour := range neighbours {
		if other, bypasses := neighbour.(cache.ZoneBypasser); bypasses && neighbour.Name() != stockName {
			t.bypass = append(t.bypass, other.CacheBypassZones()...)
		}
	}
}

func (s *stanza) fallsThrough(name *answer.Name) bool {
	return s.cfg.fallthroughs.Contains(name.Lower())
}

// passOn hands a name of our zones to the next plugin.
func (h *handler) passOn(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, name *answer.Name) (int, error) {
	next := h.next
	if h.twin.cache != nil && !h.twin.bypass.Contains(name.Lower()) {
		next = h.twin.cache
	}
	return plugin.NextOrFailure(pluginName, next, ctx, w, r)
}

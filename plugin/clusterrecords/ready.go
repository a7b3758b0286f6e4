package clusterrecords

import (
	"slices"

	"github.com/coredns/caddy"

	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

// readiness is the stanzas of one Corefile whose server blocks have the ready plugin.
// That keeps one handler for each name, so whichever it keeps must speak for all.
type readiness struct {
	stanzas []*stanza
}

type readinessKey struct{}

func (s *stanza) joinReadiness(c *caddy.Controller) {
	s.readiness = lifecycle.PerInstance(c, readinessKey{}, func() *readiness { return new(readiness) })
	s.readiness.stanzas = append(s.readiness.stanzas, s)
}

// Ready implements ready.Readiness. Once true it stays so: old answers are better than none.
func (h *handler) Ready() bool {
	return !slices.ContainsFunc(h.readiness.stanzas, func(s *stanza) bool { return !s.confirmed() })
}

package azuresync

import (
	"context"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// servedNames holds where each name that is answered leads, by its fully qualified form in lower case.
type servedNames map[string]plan.Target

// followNames keeps the table current, so that a query costs one look-up and takes no lock.
func (s *stanza) followNames(ctx context.Context) {
	for {
		fleet := s.fleet.Snapshot()
		s.served.Store(s.namesIn(fleet))
		select {
		case <-ctx.Done():
			return
		case <-fleet.Outdated:
		}
	}
}

func (s *stanza) namesIn(fleet *capi.Snapshot) *servedNames {
	claimants := map[string][]*capi.Cluster{}
	for _, c := range fleet.Clusters {
		if c.Annotations[capi.NameTakenAnnotation] == "" {
			claimants[c.Name] = append(claimants[c.Name], c)
		}
	}
	names := servedNames{}
	for name, clusters := range claimants {
		// Of two Clusters with one name, only Azure knows which has it, until the writer has told the other.
		if len(clusters) > 1 || !s.cfg.Selector.Matches(clusters[0].Labels) {
			continue
		}
		if target := s.cfg.Served(clusters[0]); target.Known() {
			zone := "." + name + "." + s.cfg.Base + "."
			names[plan.API+zone], names[plan.APIServer+zone] = target, target
		}
	}
	return &names
}

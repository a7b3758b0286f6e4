package azuresync

import (
	"context"
	"slices"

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
		holder := s.holderAmong(clusters)
		if holder == nil || !s.cfg.Selector.Matches(holder.Labels) {
			continue
		}
		if target := s.cfg.Served(holder); target.Known() {
			zone := "." + name + "." + s.cfg.Base + "."
			names[plan.API+zone], names[plan.APIServer+zone] = target, target
		}
	}
	return &names
}

// holderAmong returns the one of several Clusters that has their common name, or nil while only Azure knows.
// The writer tells the others that the name is taken, but never one that is paused, not selected or not yet provisioned.
func (s *stanza) holderAmong(clusters []*capi.Cluster) *capi.Cluster {
	hasNoRecords := func(c *capi.Cluster) bool {
		return !c.EitherHas(capi.Finalizer) && !c.EitherHas(capi.OperatorFinalizer)
	}
	isLeftAlone := func(c *capi.Cluster) bool { return c.IsPaused() || !s.cfg.Selector.Matches(c.Labels) }

	for _, givesWay := range []func(*capi.Cluster) bool{hasNoRecords, isLeftAlone} {
		if rest := slices.DeleteFunc(slices.Clone(clusters), givesWay); len(rest) > 0 {
			clusters = rest
		}
	}
	if len(clusters) > 1 {
		return nil
	}
	return clusters[0]
}

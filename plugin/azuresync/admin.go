package azuresync

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/admin/api"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
	"github.com/fleetdns/fleetdns/plugin/internal/oncall"
)

// describedClusters bounds the sentences when one cause, such as an expired secret, fails a whole fleet.
const describedClusters = 5

func init() { oncall.Plugins = append(oncall.Plugins, forAdmin{}) }

type forAdmin struct{ oncall.KeepsNothing }

// Report implements oncall.Plugin.
func (forAdmin) Report(s *api.Status) {
	for _, w := range writers.All() {
		for kind, err := range w.fleet.Snapshot().Watches {
			if err != nil {
				s.Problemf("azuresync gets no changes to %s: %v.", kind, err)
			}
		}
		if controller := w.controller.Load(); controller != nil {
			for _, domain := range controller.Status() {
				reportDomain(s, domain)
			}
		}
	}
}

func reportDomain(s *api.Status, domain reconcile.Status) {
	base := domain.Base.ID.Name
	if domain.BaseErr != nil {
		s.Problemf("azuresync cannot list the base zone %s: %v.", base, domain.BaseErr)
	}
	// A Cluster that is still being set up is not ready either, but has no problem.
	failing := slices.DeleteFunc(domain.Clusters, func(c reconcile.ClusterStatus) bool { return len(c.Problems) == 0 })
	slices.SortFunc(failing, func(a, b reconcile.ClusterStatus) int { return cmp.Compare(a.Key.String(), b.Key.String()) })
	for i, c := range failing {
		s.FailingClusters = append(s.FailingClusters, api.Cluster{Namespace: c.Key.Namespace, Name: c.Key.Name, Reason: c.Reason})
		if i < describedClusters {
			s.Problemf("The Cluster %s lacks records under %s (%s): %s.", c.Key, base, c.Reason, strings.TrimSuffix(c.Problems[0].Message, "."))
		}
	}
}

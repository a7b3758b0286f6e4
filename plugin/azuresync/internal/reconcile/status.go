package reconcile

import (
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

// Status is what a Controller knows at one moment.
type Status struct {
	// Base is nil under release, which does not read it.
	Base *zonesync.Zone
	// BaseUp says that the last listing of the base zone succeeded.
	BaseUp   bool
	Zones    []zonesync.Zone
	Clusters []ClusterStatus
	Orphans  []capi.Key
}

// ClusterStatus is a Cluster's verdict.
type ClusterStatus struct {
	Key       capi.Key
	Ready     bool
	Reason    string
	Conflicts int
	// Planned counts the changes that a dry run would make.
	Planned int
}

// Status returns the present state.
func (c *Controller) Status() (s Status) {
	if !c.cfg.Release {
		s.Base = &zonesync.Zone{ID: c.base.ID, Tenant: c.cfg.Credentials.Base.Tenant}
		s.Base.Records, s.BaseUp = c.base.Records()
	}
	for key, state := range c.states.all() {
		known := state.read()
		v := known.verdict
		cluster := ClusterStatus{Key: key, Ready: v.Status == meta.ConditionTrue, Reason: v.Reason, Conflicts: v.conflicts}
		for _, report := range known.reports {
			if report.Zone != nil {
				s.Zones = append(s.Zones, *report.Zone)
			}
			if report.Orphan {
				s.Orphans = append(s.Orphans, key)
			}
			if c.cfg.DryRun {
				cluster.Planned += len(report.Changes)
			}
		}
		if v.Status != "" {
			s.Clusters = append(s.Clusters, cluster)
		}
	}
	return s
}

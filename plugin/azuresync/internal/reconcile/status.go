package reconcile

import (
	"slices"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

var (
	changeCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "changes_total", Help: "Changes made in Azure.",
	}, []string{"zone", "action"})
	leakCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "leaks_total", Help: "Clusters whose clean-up was given up after delete_timeout.",
	}, []string{"zone"})
)

// startCounters exports them at 0, so that increase() sees the first event.
func startCounters(zone string) {
	leakCount.WithLabelValues(zone)
	for _, action := range []plan.Action{plan.Create, plan.Update, plan.Delete} {
		changeCount.WithLabelValues(zone, string(action))
	}
}

// Status is what a Controller knows at one moment.
type Status struct {
	// Base is nil under release, which does not read it.
	Base *ZoneStatus
	// BaseUp says that the last listing of the base zone succeeded.
	BaseUp   bool
	Zones    []ZoneStatus
	Clusters []ClusterStatus
	Orphans  []capi.Key
}

// ZoneStatus is a zone as it was last seen.
type ZoneStatus struct {
	ID      plan.ZoneID
	Tenant  string
	Records []plan.Record

	claim plan.Claim
}

// Addresses returns the zone's A and AAAA records that are the Cluster's.
func (z ZoneStatus) Addresses() []plan.Record {
	return slices.DeleteFunc(slices.Clone(z.Records), func(r plan.Record) bool {
		return r.Type != plan.A && r.Type != plan.AAAA || !z.claim.Owns(r.Labels)
	})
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
		s.Base = &ZoneStatus{ID: c.base.id, Tenant: c.cfg.Credentials.Base.Tenant}
		s.Base.Records, s.BaseUp = c.base.state()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, t := range c.trackers {
		cluster := ClusterStatus{Key: key, Ready: t.verdict.Status == meta.ConditionTrue, Reason: t.verdict.Reason, Conflicts: t.verdict.conflicts}
		for _, progress := range t.parts {
			if progress.report.zone != nil {
				s.Zones = append(s.Zones, *progress.report.zone)
			}
			if progress.report.orphan {
				s.Orphans = append(s.Orphans, key)
			}
			if c.cfg.DryRun {
				cluster.Planned += len(progress.report.changes)
			}
		}
		if t.verdict.Status != "" {
			s.Clusters = append(s.Clusters, cluster)
		}
	}
	return s
}

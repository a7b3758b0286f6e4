package reconcile

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

// sweepGroups sees to the resource groups that deleted Clusters have left. Its Events are about the management cluster.
func (c *Controller) sweepGroups(term context.Context) {
	if c.cfg.KeepGroups || c.cfg.DryRun || c.cfg.Release {
		return
	}
	ctx, cancel := context.WithTimeout(azure.WithGuard(term, c.leading), syncTimeout)
	defer cancel()
	err := c.states.shared.SweepGroups(ctx, zonesync.Sweep{
		Owner:       c.cfg.Owner,
		IsWanted:    func(id plan.GroupID) bool { return c.cfg.wantsGroup(c.fleet.Snapshot(), id) },
		MayBeFilled: func(id plan.GroupID) bool { return mayFillGroup(c.fleet.Snapshot(), id) },
		Report: func(cluster capi.Key, result zonesync.Result) {
			c.reporter.announce(cluster, c.eventSubject(observation{fleet: c.fleet.Snapshot()}), report{}, result)
		},
	})
	if err != nil && term.Err() == nil && !zonesync.IsOvertaken(err) {
		c.reporter.logOnce("Will keep trying to remove a retired resource group: " + err.Error())
	}
}

// wantsGroup reports whether a living Cluster has its zone in the group, or will once it is provisioned.
func (cfg Config) wantsGroup(fleet *capi.Snapshot, id plan.GroupID) bool {
	for _, cluster := range fleet.Clusters {
		if cluster.Infra == nil || cluster.IsDeleting() || !cfg.Selector.Matches(cluster.Labels) {
			continue
		}
		if !strings.EqualFold(groupNameOf(cluster), id.Name) {
			continue
		}
		// A subscription that is not known may be this one.
		if want, err := cfg.Public(fleet, cluster); err != nil || strings.EqualFold(want.Zone.Group.Subscription, id.Subscription) {
			return true
		}
	}
	return false
}

// mayFillGroup looks at all living Clusters, since their providers create resources whether or not we handle them.
func mayFillGroup(fleet *capi.Snapshot, id plan.GroupID) bool {
	for _, cluster := range fleet.Clusters {
		groupIsUnknown := cluster.IsCAPZ() && (errors.Is(cluster.InfraErr, capi.ErrNotSynced) || errors.Is(cluster.InfraErr, capi.ErrUnreadable))
		if !cluster.IsDeleting() && (groupIsUnknown || strings.EqualFold(groupNameOf(cluster), id.Name)) {
			return true
		}
	}
	return false
}

func groupNameOf(cluster *capi.Cluster) string {
	if cluster.Infra == nil {
		return cluster.Name
	}
	return cmp.Or(cluster.Infra.Azure.Group, cluster.Name)
}

package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

// Other controllers hold back a cluster's control plane until the condition is True. So it goes by what Azure has of the
// basics, and not by what has failed. The basics are the public zone, its delegation and the API's records in it, and
// where there is a private API zone, those records there too, with the link to the management cluster's network.

const (
	// readyReason is the one that dns-operator-azure gives.
	readyReason = "GSDNSZonesCreated"
	// notInSync stands between the zone's name and the problems, in a condition that is True all the same.
	notInSync = " is usable, but not in sync: "
)

// usability is whether Azure has the basics. That of several zones is the least of theirs.
type usability int

const (
	unusable usability = iota - 1
	// unread is the zero value: no run has read the zone yet.
	unread
	usable
)

// basics is what the runs of a zone's job have shown of them.
type basics struct {
	usability usability
	// zone is as it was last read. A run that cannot read it does not make it any less there.
	zone *zonesync.Zone
}

func holdsBasics(part part, action action) bool {
	return part == publicPart || part == apiPart && (action == syncPrivate || action == reportError)
}

// basicsAfter judges a zone by a run's report, against the Cluster as that run saw it.
func (d *domain) basicsAfter(part part, seen observation, run report) basics {
	known := seen.in[d].read()
	last, action := known.reports[part].basics, run.task.action
	switch {
	case !holdsBasics(part, action) || seen.cluster == nil || seen.cluster.Infra == nil || action.isCleanUp():
		return basics{usability: unusable}
	case run.Zone != nil:
		last.zone = run.Zone
	case run.NoZone || slices.ContainsFunc(run.Problems, rulesOutZone):
		return basics{usability: unusable}
	}

	if part == publicPart {
		last.usability = d.publicUsability(seen.cluster, last, ptr.Deref(known.addresses, ""))
	} else if last.zone != nil {
		last.usability = d.privateUsability(seen.cluster, *last.zone, run.task.private.Desired.VNet)
	}
	return last
}

// rulesOutZone reports whether a problem that came before the zone was read says that the Cluster may not have it.
func rulesOutZone(p plan.Problem) bool { return p.Reason == plan.NotProvisioned || isConflict(p) }

func isConflict(p plan.Problem) bool { return p.Reason == plan.NameTaken || p.Reason == plan.Conflict }

func (d *domain) publicUsability(cluster *capi.Cluster, last basics, addresses string) usability {
	records, up := d.base.Records()
	baseIsKnown, parent := up || len(records) > 0, d.base.Cached(cluster.Name)
	switch {
	case baseIsKnown && parent.Delegation() == nil:
		return unusable
	case last.zone == nil:
		return last.usability
	case !cluster.IsAKS() && !plan.HasAPI(last.zone.Records, intent.PublicAPI(cluster, addresses)):
		return unusable
	case !baseIsKnown:
		return unread
	case !parent.LeadsToServers(last.zone.NameServers):
		return unusable
	}
	return usable
}

// privateUsability takes any link while the management cluster's network is not known, since links then stay as they are.
func (d *domain) privateUsability(cluster *capi.Cluster, zone zonesync.Zone, vnet string) usability {
	linked := slices.ContainsFunc(zone.Networks, func(network string) bool { return vnet == "" || strings.EqualFold(network, vnet) })
	if linked && plan.HasAPI(zone.Records, d.PrivateAPI(cluster)) {
		return usable
	}
	return unusable
}

func readyCondition(message string) capi.Condition {
	return capi.Condition{Status: meta.ConditionTrue, Reason: readyReason, Message: message}
}

func showsProblems(c capi.Condition) bool {
	return c.Status == meta.ConditionFalse && c.Reason != string(plan.NotProvisioned) || strings.Contains(c.Message, notInSync)
}

// condition returns the one that the infrastructure object should have. That is the present one while nothing new is known.
func (s summary) condition(present capi.Condition) capi.Condition {
	// After a restart, the object is all that remembers what an earlier process saw.
	wasUsable := present.Status == meta.ConditionTrue
	isUsable := s.usability == usable || s.usability == unread && wasUsable

	if isUsable != wasUsable {
		// The status must not wait for the other zones or for the Services, which need the control plane.
		if isUsable && s.pending && len(s.problems) == 0 {
			return readyCondition(s.zone + " is usable, and the rest is being synced")
		}
		s.pending = s.pending && len(s.problems) == 0
	}
	switch h := s.health(present); {
	case h.Status == "":
		return present
	case h.Status == meta.ConditionFalse && isUsable:
		return readyCondition(s.zone + notInSync + h.Reason + ": " + h.Message)
	default:
		return h.Condition
	}
}

// syncCondition announces a Cluster's health in each domain, and sets the condition if it differs.
func (c *Controller) syncCondition(ctx context.Context, seen observation, summaries []summary) error {
	cluster := seen.cluster
	var present capi.Condition
	if cluster.Infra != nil {
		present = cluster.Infra.Condition
	}
	condition := combine(summaries).condition(present)
	for _, s := range summaries {
		// The first of a process is no news if an earlier one has put it in the condition.
		c.announceHealth(seen, s, present, condition != present)
	}

	if condition == present || cluster.Infra == nil || cluster.IsAKS() || seen.noConditions {
		return nil
	}
	err := c.fleet.SetCondition(ctx, cluster.Infra.Object, condition)
	if seen.noConditions = errors.Is(err, capi.ErrNoConditions); seen.noConditions {
		return nil
	}
	return err
}

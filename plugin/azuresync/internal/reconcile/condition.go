package reconcile

import (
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

// presence is whether Azure has some of the basics. That of several is the least of theirs.
type presence int

const (
	lacking presence = iota - 1
	// unseen is the zero value: no run has read the zone yet.
	unseen
	inPlace
)

// footing is what the runs of a zone's job have shown of its basics.
type footing struct {
	presence presence
	// zone is as it was last read. A run that cannot read it does not make it any less there.
	zone *zonesync.Zone
}

func holdsBasics(part part, action action) bool {
	return part == publicPart || part == apiPart && (action == syncPrivate || action == reportError)
}

// presence is unseen until the zone's job has reported on its present action.
func (f *facts) presence(part part, action action) presence {
	if action != f.reports[part].task.action {
		return unseen
	}
	return f.footings[part].presence
}

// footingAfter judges a zone by a run's report, against the Cluster as that run saw it.
func (c *Controller) footingAfter(part part, seen observation, run report) footing {
	known := seen.state.read()
	last, action := known.footings[part], run.task.action
	switch {
	case !holdsBasics(part, action) || seen.cluster == nil || seen.cluster.Infra == nil || action.isCleanUp():
		return footing{presence: lacking}
	case run.Zone != nil:
		last.zone = run.Zone
	case run.NoZone || slices.ContainsFunc(run.Problems, rulesOutZone):
		return footing{presence: lacking}
	}

	if part == publicPart {
		last.presence = c.publicPresence(seen.cluster, last, ptr.Deref(known.addresses, ""))
	} else if last.zone != nil {
		last.presence = c.privatePresence(seen.cluster, *last.zone, run.task.private.Wish.VNet)
	}
	return last
}

// rulesOutZone reports whether a problem that came before the zone was read says that the Cluster may not have it.
func rulesOutZone(p plan.Problem) bool {
	return p.Reason == plan.NotProvisioned || p.Reason == plan.NameTaken || p.Reason == plan.Conflict
}

func (c *Controller) publicPresence(cluster *capi.Cluster, last footing, addresses string) presence {
	records, up := c.base.Records()
	baseIsKnown, parent := up || len(records) > 0, c.base.Cached(cluster.Name)
	switch {
	case baseIsKnown && parent.Delegation() == nil:
		return lacking
	case last.zone == nil:
		return last.presence
	case !cluster.IsAKS() && !plan.HasAPI(last.zone.Records, intent.PublicAPI(cluster, addresses)):
		return lacking
	case !baseIsKnown:
		return unseen
	case !parent.LeadsToServers(last.zone.NameServers):
		return lacking
	}
	return inPlace
}

// privatePresence takes any link while the management cluster's network is not known, since links then stay as they are.
func (c *Controller) privatePresence(cluster *capi.Cluster, zone zonesync.Zone, vnet string) presence {
	linked := slices.ContainsFunc(zone.Networks, func(network string) bool { return vnet == "" || strings.EqualFold(network, vnet) })
	if linked && plan.HasAPI(zone.Records, c.cfg.PrivateAPI(cluster)) {
		return inPlace
	}
	return lacking
}

func readyCondition(message string) capi.Condition {
	return capi.Condition{Status: meta.ConditionTrue, Reason: readyReason, Message: message}
}

func showsProblems(c capi.Condition) bool {
	return c.Status == meta.ConditionFalse && c.Reason != string(plan.NotProvisioned) || strings.Contains(c.Message, notInSync)
}

// condition returns the one that the infrastructure object should have. That is the present one while nothing new is known.
func (f findings) condition(present capi.Condition, zone string) capi.Condition {
	// After a restart, the object is all that remembers what an earlier process saw.
	wasUsable := present.Status == meta.ConditionTrue
	usable := f.basics == inPlace || f.basics == unseen && wasUsable

	if usable != wasUsable {
		// The status must not wait for the other zones or for the Services, which need the control plane.
		if usable && f.pending && len(f.problems) == 0 {
			return readyCondition(zone + " is usable, and the rest is being synced")
		}
		f.pending = f.pending && len(f.problems) == 0
	}
	switch v := f.verdict(present, zone); {
	case v.Status == "":
		return present
	case v.Status == meta.ConditionFalse && usable:
		return readyCondition(zone + notInSync + v.Reason + ": " + v.Message)
	default:
		return v.Condition
	}
}

package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/intent"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// Other controllers hold back a cluster's control plane until the condition is True. So it goes by whether the zones are
// usable, and not by what has failed. That takes the public zone, its delegation and the API's records in it, and where
// there is a private API zone, those records there too, with the link to the management cluster's network.

const (
	// readyReason is the one that dns-operator-azure gives.
	readyReason = "GSDNSZonesCreated"
	// notInSync stands between the zone's name and the problems, in a condition that is True all the same.
	notInSync = " is usable, but not in sync: "
)

// usability of several zones is the least of theirs.
type usability int

const (
	unusable usability = iota - 1
	// unread is the zero value: no run has read the zone yet.
	unread
	usable
)

// publish gives the other jobs a report, with how usable the zone is for the Cluster as the run saw it.
// A run that cannot read the zone does not make it any less there.
func (r *run) publish(next report) {
	known := r.read()
	last := known.reports[r.part]
	next.usability, next.lastZone = last.usability, cmp.Or(next.zone, last.lastZone)
	isRuledOut := next.noZone || slices.ContainsFunc(next.problems, func(p plan.Problem) bool { return p.Reason == plan.NotProvisioned || isConflict(p) })
	switch {
	case r.cluster == nil || r.cluster.Infra == nil || r.planner.Deleting || r.task.action == prunePrivate || next.zone == nil && isRuledOut:
		next.usability, next.lastZone = unusable, nil
	case r.part == publicPart:
		next.usability = r.publicUsability(next, ptr.Deref(known.addresses, ""))
	case next.lastZone == nil:
	case next.lastZone.IsLinked(r.task.zone.VNet) && plan.HasAPI(next.lastZone.Records, r.PrivateAPI(r.cluster)):
		next.usability = usable
	default:
		next.usability = unusable
	}
	r.update(func(p *progress) { p.reports[r.part] = next })
}

func isConflict(p plan.Problem) bool { return p.Reason == plan.NameTaken || p.Reason == plan.Conflict }

func (r *run) publicUsability(next report, addresses string) usability {
	baseIsKnown, _ := r.baseZone.State()
	switch parent, zone := r.baseZone.Cached(r.key.Name), next.lastZone; {
	case baseIsKnown && parent.Delegation() == nil:
		return unusable
	case zone == nil:
		return next.usability
	case !r.cluster.IsAKS() && !plan.HasAPI(zone.Records, intent.PublicAPI(r.cluster, addresses)):
		return unusable
	case !baseIsKnown:
		return unread
	case !parent.LeadsTo(zone.Zone):
		return unusable
	}
	return usable
}

// summary is what a Cluster's zones' jobs have reported on their present tasks.
type summary struct {
	// domain and progress are those of one base domain. The other fields can be combined.
	domain *domain
	progress

	// zone names the public zone.
	zone     string
	problems []plan.Problem
	// pending says that a job has yet to report.
	pending   bool
	usability usability
	// checked is when the oldest of the reports began.
	checked time.Time
}

// summarize also hurries a routine run whose task has changed, since the change waits for its end.
func (c *Controller) summarize(d *domain, seen observation) summary {
	s := summary{domain: d, progress: seen.in[d].read(), zone: d.baseZone.ID.FQDN(seen.key.Name), usability: usable, checked: time.Now()}
	public := s.reports[publicPart]
	if public.zone != nil && !public.zone.ID.Is(public.task.zone.ID) {
		s.zone += " (in " + public.zone.ID.Group.String() + ")"
	}
	for _, part := range zoneParts {
		t, report := c.taskFor(d, part, seen, s.progress), s.reports[part]
		if running := seen.in[d].jobs[part].inRoutine.Load(); running != nil && !running.task.equal(t) {
			running.hurry()
		}
		// A report on another action says nothing.
		if t.action != report.task.action {
			report.usability = unread
		}
		if part == publicPart || part == apiPart && (t.action == syncPrivate || t.action == reportError) {
			s.usability = min(s.usability, report.usability)
		}
		switch {
		case t.action == idle:
			// Every Cluster has a public zone, so that job is waiting for something.
			s.pending = s.pending || part == publicPart
		case t.action == report.task.action && !report.interim:
			if s.problems = append(s.problems, report.problems...); report.began.Before(s.checked) {
				s.checked = report.began
			}
		case t.action != prunePrivate:
			s.pending = true
		}
	}
	if failure := s.services().Failure; failure != "" {
		s.problems = append(s.problems, plan.WorkloadUnreachable.With("the workload cluster's Services cannot be followed, so their records stay as they are: %s", failure))
	} else if s.watch != nil && !public.task.zone.ServicesKnown {
		s.pending = true
	}
	return s
}

func combine(summaries []summary) summary {
	all := summaries[0]
	for _, s := range summaries[1:] {
		all.zone, all.problems = all.zone+", "+s.zone, slices.Concat(all.problems, s.problems)
		all.pending, all.usability = all.pending || s.pending, min(all.usability, s.usability)
	}
	return all
}

func hasReason(problems []plan.Problem, reason plan.Reason) bool {
	return slices.ContainsFunc(problems, func(p plan.Problem) bool { return p.Reason == reason })
}

func (s summary) messages() (messages []string) {
	for _, problem := range s.problems {
		if !slices.Contains(messages, problem.Message) {
			messages = append(messages, problem.Message)
		}
	}
	return messages
}

func ready(message string) capi.Condition {
	return capi.Condition{Status: meta.ConditionTrue, Reason: readyReason, Message: message}
}

// health says whether a Cluster has all that it should have, which is more than its condition asks for.
// It is empty while what is still to come could change it for nothing, as after a restart.
func (s summary) health(present capi.Condition) capi.Condition {
	showsProblems := present.Status == meta.ConditionFalse && present.Reason != string(plan.NotProvisioned) || strings.Contains(present.Message, notInSync)
	switch {
	case s.pending && (len(s.problems) == 0 || showsProblems):
		return capi.Condition{}
	case len(s.problems) == 0:
		return ready(s.zone + " is in sync")
	}
	return capi.Condition{Status: meta.ConditionFalse, Reason: string(s.problems[0].Reason), Message: shorten(s.messages())}
}

// condition returns the one that the infrastructure object should have. That is the present one while nothing new is known.
func (s summary) condition(present capi.Condition) capi.Condition {
	// After a restart, the object is all that remembers what an earlier process saw.
	wasUsable := present.Status == meta.ConditionTrue
	isUsable := s.usability == usable || s.usability == unread && wasUsable

	if isUsable != wasUsable {
		// The status must not wait for the other zones or for the Services, which need the control plane.
		if s.pending = s.pending && len(s.problems) == 0; s.pending && isUsable {
			return ready(s.zone + " is usable, and the rest is being synced")
		}
	}
	health := s.health(present)
	if health.Status == meta.ConditionFalse && isUsable {
		return ready(s.zone + notInSync + health.Reason + ": " + health.Message)
	}
	return cmp.Or(health, present)
}

// syncCondition announces a Cluster's health in each domain, and sets the condition if it differs.
func (c *Controller) syncCondition(ctx context.Context, seen observation, summaries []summary) error {
	cluster := seen.cluster
	present := cluster.InfraOrEmpty().Condition
	condition := combine(summaries).condition(present)
	for _, s := range summaries {
		// After a restart, a health that the condition already shows needs no Event.
		c.announceHealth(seen, s, s.health(present), condition != present)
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

package reconcile

import (
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

// summary is what a Cluster's zones' jobs have reported on their present tasks.
type summary struct {
	// domain and known are those of one base domain. The other fields can be combined.
	domain *domain
	known  facts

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
	known := seen.in[d].read()
	s := summary{domain: d, known: known, zone: d.base.ID.FQDN(seen.key.Name), usability: usable, checked: time.Now()}
	if public := known.reports[publicPart]; public.Zone != nil && !public.Zone.ID.Is(public.task.public.Zone) {
		s.zone += " (in " + public.Zone.ID.Group.String() + ")"
	}
	for _, part := range zoneParts {
		t, report := c.taskFor(d, part, seen, known), known.reports[part]
		if running := seen.in[d].runs[part].inRoutine.Load(); running != nil && !running.task.equal(t) {
			running.hurry()
		}
		// A report on another action says nothing.
		if t.action != report.task.action {
			report.basics.usability = unread
		}
		if holdsBasics(part, t.action) {
			s.usability = min(s.usability, report.basics.usability)
		}
		switch {
		case t.action == idle:
			// Every Cluster has a public zone, so that job is waiting for something.
			s.pending = s.pending || part == publicPart
		case t.action == report.task.action:
			if s.problems = append(s.problems, report.Problems...); report.at.Before(s.checked) {
				s.checked = report.at
			}
		case t.action != prunePrivate:
			s.pending = true
		}
	}
	if failure := known.services().Failure; failure != "" {
		s.problems = append(s.problems, plan.WorkloadUnreachable.With("the workload cluster's Services cannot be followed, so their records stay as they are: %s", failure))
	} else if known.watch != nil && !known.reports[publicPart].task.public.ServicesKnown {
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

func (s summary) nameIsTaken() bool {
	return slices.ContainsFunc(s.problems, func(p plan.Problem) bool { return p.Reason == plan.NameTaken })
}

func (s summary) messages() (messages []string) {
	for _, problem := range s.problems {
		if !slices.Contains(messages, problem.Message) {
			messages = append(messages, problem.Message)
		}
	}
	return messages
}

// health says whether a Cluster has all that it should have, as the log, Events and metrics show it. The zero health is not known.
// The condition on the Cluster's infrastructure object asks for less.
type health struct {
	capi.Condition
	conflicts int
}

// health is not known while what is still to come could change it for nothing, as after a restart.
func (s summary) health(present capi.Condition) (h health) {
	if s.pending && (len(s.problems) == 0 || showsProblems(present)) {
		return health{}
	}
	if len(s.problems) == 0 {
		return health{Condition: readyCondition(s.zone + " is in sync")}
	}
	h.Condition = capi.Condition{Status: meta.ConditionFalse, Reason: string(s.problems[0].Reason), Message: shorten(s.messages())}
	for _, problem := range s.problems {
		if isConflict(problem) {
			h.conflicts++
		}
	}
	return h
}

// announceHealth logs a Cluster's health if that has changed. It is an Event too, unless it is the first and no news.
func (c *Controller) announceHealth(seen observation, s summary, present capi.Condition, isNews bool) {
	h := s.health(present)
	if h.Status == "" || h.Status == meta.ConditionTrue && seen.cluster.IsDeleting() {
		return
	}
	var announced health
	seen.in[s.domain].update(func(f *facts) {
		if announced, f.health, f.problems = f.health, h, s.problems; h.Status == meta.ConditionTrue {
			f.lastGood = s.checked
		}
	})
	if h == announced {
		return
	}
	kind := core.EventTypeNormal
	if h.Status != meta.ConditionTrue && h.Reason != string(plan.NotProvisioned) {
		kind = core.EventTypeWarning
		c.reporter.log(log.Warning, seen.key, h.Reason+": "+h.Message)
	} else {
		c.reporter.log(log.Info, seen.key, h.Message)
	}
	if isNews || announced.Status != "" {
		c.reporter.event(&seen.cluster.Object, kind, h.Reason, h.Message)
	}
}

// Status is what a Controller knows of one base domain at one moment.
type Status struct {
	// Base has no records under release, which does not list it.
	Base zonesync.Zone
	// BaseErr is why the last listing of the base zone failed. BaseUp says that it succeeded.
	BaseErr         error
	BaseUp, Release bool

	Zones    []zonesync.Zone
	Clusters []ClusterStatus
	Orphans  []capi.Key
}

// ClusterStatus is a Cluster's health.
type ClusterStatus struct {
	Key       capi.Key
	Ready     bool
	Reason    string
	Problems  []plan.Problem
	Conflicts int
	// LastGood is zero if no check has found all well.
	LastGood time.Time
}

// Status returns the present state, in the order of the stanzas.
func (c *Controller) Status() (all []Status) {
	states := c.states.all()
	for _, d := range c.domains {
		s := Status{Base: zonesync.Zone{ID: d.base.ID, Tenant: d.Credentials.Base.Tenant}, BaseErr: d.base.Err(), Release: d.Release}
		s.Base.Records, s.BaseUp = d.base.Records()
		for key, state := range states {
			known := state.in[d].read()
			for _, report := range known.reports {
				if report.Zone != nil {
					s.Zones = append(s.Zones, *report.Zone)
				}
				if report.Orphan {
					s.Orphans = append(s.Orphans, key)
				}
			}
			if h := known.health; h.Status != "" {
				s.Clusters = append(s.Clusters, ClusterStatus{key, h.Status == meta.ConditionTrue, h.Reason, known.problems, h.conflicts, known.lastGood})
			}
		}
		all = append(all, s)
	}
	return all
}

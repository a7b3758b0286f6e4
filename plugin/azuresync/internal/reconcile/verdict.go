package reconcile

import (
	"slices"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// verdict says whether a Cluster has all that it should have, as the log, Events and metrics show it. The zero verdict is none.
// The condition on the Cluster's infrastructure object asks for less: see findings.condition.
type verdict struct {
	capi.Condition
	conflicts int
}

// findings are what the zones' jobs have reported on their present tasks.
type findings struct {
	problems []plan.Problem
	// pending says that one has yet to report.
	pending bool
	// basics is the presence of what the cluster needs to start.
	basics presence
}

// gather sums up the zones' reports. One that is of another action than the zone has now says nothing.
func (cfg Config) gather(seen observation, known facts, parent plan.Parent) (f findings) {
	f.basics = inPlace
	for _, part := range zoneParts {
		action, report := cfg.taskFor(part, seen, known, parent).action, known.reports[part]
		if holdsBasics(part, action) {
			f.basics = min(f.basics, known.presence(part, action))
		}
		switch {
		case action == idle:
			// Every Cluster has a public zone, so that job is waiting for something.
			f.pending = f.pending || part == publicPart
		case action == report.task.action:
			f.problems = append(f.problems, report.Problems...)
		case action != prunePrivate:
			f.pending = true
		}
	}
	if failure := known.services().Failure; failure != "" {
		f.problems = append(f.problems, plan.WorkloadUnreachable.With("the workload cluster's Services cannot be followed, so their records stay as they are: %s", failure))
	} else if known.watch != nil && !known.reports[publicPart].task.public.ServicesKnown {
		f.pending = true
	}
	return f
}

func (f findings) nameIsTaken() bool {
	return slices.ContainsFunc(f.problems, func(p plan.Problem) bool { return p.Reason == plan.NameTaken })
}

func (f findings) messages() (messages []string) {
	for _, problem := range f.problems {
		if !slices.Contains(messages, problem.Message) {
			messages = append(messages, problem.Message)
		}
	}
	return messages
}

// verdict returns none while what is still to come could change it for nothing, as after a restart.
func (f findings) verdict(present capi.Condition, zone string) verdict {
	if f.pending && (len(f.problems) == 0 || showsProblems(present)) {
		return verdict{}
	}
	if len(f.problems) == 0 {
		return verdict{Condition: readyCondition(zone + " is in sync")}
	}
	v := verdict{Condition: capi.Condition{Status: meta.ConditionFalse, Reason: string(f.problems[0].Reason), Message: summarize(f.messages())}}
	for _, problem := range f.problems {
		if problem.Reason == plan.Conflict || problem.Reason == plan.NameTaken {
			v.conflicts++
		}
	}
	return v
}

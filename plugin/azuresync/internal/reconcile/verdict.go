package reconcile

import (
	"reflect"
	"slices"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

// readyReason is the one that dns-operator-azure gives.
const readyReason = "GSDNSZonesCreated"

// verdict is a Cluster's state. The zero verdict is none.
type verdict struct {
	capi.Condition
	conflicts int
}

// findings are what the parts have reported on their present tasks.
type findings struct {
	problems []plan.Problem
	// pending says that a part has yet to report.
	pending bool
}

// gather needs the lock.
func (c *Controller) gather(fleet *capi.Snapshot, t *tracker) (f findings) {
	for _, part := range azureParts {
		task, report := c.taskFor(part, fleet, t), t.parts[part].report
		if task == nil {
			f.pending = f.pending || part == publicZone
			continue
		}
		if reflect.TypeOf(task) == reflect.TypeOf(report.task) && isFinal(task) == isFinal(report.task) {
			f.problems = append(f.problems, report.problems...)
		} else if leaving, ok := task.(leavePrivate); !ok || leaving.deleting {
			f.pending = true
		}
	}
	if t.services != nil {
		services := t.services.Services()
		reported, _ := t.parts[publicZone].report.task.(keepPublic)
		if services.Failure != "" {
			f.problems = append(f.problems, plan.WorkloadUnreachable.With("the workload cluster's Services cannot be followed, so their records stay as they are: %s", services.Failure))
		} else if !reported.services.Synced {
			f.pending = true
		}
	}
	return f
}

// isFinal reports whether a task is part of a Cluster's deletion.
func isFinal(task task) bool {
	_, public := task.(removePublic)
	private, _ := task.(leavePrivate)
	return public || private.deleting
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
	if f.pending && (len(f.problems) == 0 || present.Status == meta.ConditionFalse && present.Reason != string(plan.NotProvisioned)) {
		return verdict{}
	}
	if len(f.problems) == 0 {
		return verdict{Condition: capi.Condition{Status: meta.ConditionTrue, Reason: readyReason, Message: zone + " is in sync"}}
	}
	v := verdict{Condition: capi.Condition{Status: meta.ConditionFalse, Reason: string(f.problems[0].Reason), Message: summarize(f.messages())}}
	for _, problem := range f.problems {
		if problem.Reason == plan.Conflict || problem.Reason == plan.NameTaken {
			v.conflicts++
		}
	}
	return v
}

package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/lru"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

// reporter writes Events and log lines.
type reporter struct {
	dryRun bool
	events record.EventRecorder
	// logged holds lines that are worth logging only once.
	logged *lru.Cache
}

func newReporter(dryRun bool) *reporter { return &reporter{dryRun: dryRun, logged: lru.New(4096)} }

// start sends Events to the sink until ctx ends.
func (r *reporter) start(ctx context.Context, sink record.EventSink) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(sink)
	r.events = broadcaster.NewRecorder(runtime.NewScheme(), core.EventSource{Component: "azuresync"})
}

// event does nothing without a subject.
func (r *reporter) event(subject *capi.Object, kind, reason, message string) {
	if subject != nil && !r.dryRun {
		r.events.Event(subject.Reference(), kind, reason, message)
	}
}

func (r *reporter) logOnce(line string) {
	if _, logged := r.logged.Get(line); !logged {
		r.logged.Add(line, nil)
		log.Info(line)
	}
}

// announce tells of what differs from a zone's previous report. Problems are announced with the condition.
func (r *reporter) announce(key capi.Key, subject *capi.Object, previous report, result zonesync.Result) {
	reason := "Kept"
	if result.Orphan {
		reason = "Orphan"
	}
	for _, notice := range result.Notices {
		if !slices.Contains(previous.Notices, notice) {
			log.Warningf("%s: %s", key, notice)
			r.event(subject, core.EventTypeWarning, reason, notice)
		}
	}

	isFirst := previous.task.action == idle
	switch changes := result.Changes; {
	case !r.dryRun:
		if len(changes) > 0 {
			r.event(subject, core.EventTypeNormal, "Changed", summarize(changes))
		}
	case len(changes) > 0 && !slices.Equal(changes, previous.Changes):
		log.Infof("dry_run: the plan for %s:\n  %s", key, strings.Join(changes, "\n  "))
	case len(changes) == 0 && result.Zone != nil && (isFirst || len(previous.Changes) > 0):
		log.Infof("dry_run: %s: nothing to change in %s", key, result.Zone.ID.Name)
	}
}

// announceVerdict logs a Cluster's verdict. It is an Event too if it is news, which it is not after a restart.
func (r *reporter) announceVerdict(cluster capi.Object, v verdict, isNews bool) {
	kind := core.EventTypeNormal
	if v.Status != meta.ConditionTrue && v.Reason != string(plan.NotProvisioned) {
		kind = core.EventTypeWarning
		log.Warningf("%s: %s: %s", cluster.Key, v.Reason, v.Message)
	} else if !r.dryRun {
		log.Infof("%s: %s", cluster.Key, v.Message)
	}
	if isNews {
		r.event(&cluster, kind, v.Reason, v.Message)
	}
}

// summarize joins as many lines as fit a condition or an Event well.
func summarize(lines []string) string {
	const limit = 1000
	text := lines[0]
	for i, line := range lines[1:] {
		if len(text)+len(line) > limit {
			text += fmt.Sprintf("; and %d more", len(lines)-1-i)
			break
		}
		text += "; " + line
	}
	// A single line can be this long if it quotes a tenant's input.
	return strings.ToValidUTF8(text[:min(len(text), 2*limit)], "")
}

package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/lru"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/zonesync"
)

var (
	changeCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "changes_total", Help: "Changes made in Azure.",
	}, []string{"zone", "action"})
	leakCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "leaks_total", Help: "Clusters whose clean-up was given up after delete_timeout.",
	}, []string{"zone"})
)

// reporter writes Events and log lines, and counts changes. In a rehearsal it tells only the audience.
type reporter struct {
	audience Audience
	events   record.EventRecorder
	// told holds what is worth telling only once.
	told *lru.Cache
}

func newReporter() *reporter { return &reporter{told: lru.New(4096)} }

func (r *reporter) isRehearsal() bool { return r.audience != nil }

// start sends Events to the sink until ctx ends.
func (r *reporter) start(ctx context.Context, sink record.EventSink) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(sink)
	r.events = broadcaster.NewRecorder(runtime.NewScheme(), core.EventSource{Component: "azuresync"})
}

// recordFor returns a base domain's zonesync.Shared.Record.
func (r *reporter) recordFor(base string) func(capi.Key, plan.Change, func() error) error {
	// These are at 0 from the start, so that increase() sees the first.
	leakCount.WithLabelValues(base)
	for _, action := range []plan.Action{plan.Create, plan.Update, plan.Delete} {
		changeCount.WithLabelValues(base, string(action))
	}
	return func(cluster capi.Key, change plan.Change, write func() error) error {
		// This comes before the deletion, so that a crash cannot lose the only copy.
		zone, _ := change.(plan.ZoneChange)
		for _, record := range zone.Takes {
			r.log(log.Warning, cluster, "a record of external-dns goes with the zone: "+record)
		}
		switch err := write(); {
		case err != nil:
			return err
		case r.isRehearsal():
			r.audience.Change(base, cluster, change)
		default:
			r.log(log.Info, cluster, change.String())
			changeCount.WithLabelValues(base, string(change.Action())).Inc()
		}
		return nil
	}
}

// event does nothing without a subject.
func (r *reporter) event(subject *capi.Object, kind, reason, message string) {
	if subject != nil && !r.isRehearsal() {
		r.events.Event(subject.Reference(), kind, reason, message)
	}
}

func (r *reporter) log(level func(...any), cluster capi.Key, text string) {
	if !r.isRehearsal() {
		level(cluster.String() + ": " + text)
	}
}

func (r *reporter) isFirstTime(text string) bool {
	_, told := r.told.Get(text)
	r.told.Add(text, nil)
	return !told
}

func (r *reporter) logOnce(line string) {
	if !r.isRehearsal() && r.isFirstTime(line) {
		log.Info(line)
	}
}

func (r *reporter) notice(key capi.Key, subject *capi.Object, kind string, notice plan.Problem) {
	if r.isRehearsal() {
		r.audience.Notice(key, notice)
	}
	level := log.Warning
	if kind == core.EventTypeNormal {
		level = log.Info
	}
	r.log(level, key, notice.Message)
	r.event(subject, kind, string(notice.Reason), shorten([]string{notice.Message}))
}

func (r *reporter) once(cluster *capi.Cluster, kind string, notice plan.Problem) {
	if r.isFirstTime(string(cluster.UID) + notice.Message) {
		r.notice(cluster.Key, &cluster.Object, kind, notice)
	}
}

// announce tells of what differs from a zone's previous report. Problems are announced with the Cluster's health.
func (r *reporter) announce(key capi.Key, subject *capi.Object, previous report, result zonesync.Result) {
	for _, notice := range result.Notices {
		kind := core.EventTypeWarning
		if notice.Reason == plan.NoIngress {
			kind = core.EventTypeNormal
		}
		if !slices.Contains(previous.Notices, notice) {
			r.notice(key, subject, kind, notice)
		}
	}
	if len(result.Changes) > 0 {
		r.event(subject, core.EventTypeNormal, "Changed", shorten(result.Changes))
	}
}

// shorten joins as many lines as fit a condition or an Event well.
func shorten(lines []string) string {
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

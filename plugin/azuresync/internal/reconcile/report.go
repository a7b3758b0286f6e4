package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/plan"
)

var (
	changeCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "changes_total", Help: "Changes made in Azure.",
	}, []string{"zone", "action"})
	leakCount = promauto.NewCounterVec(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "azuresync", Name: "leaks_total", Help: "Clusters whose clean-up was given up.",
	}, []string{"zone"})
)

// Status is what a Controller knows of one base domain at one moment.
type Status struct {
	// Base has no records under release, which does not list it.
	Base Zone
	// BaseErr is why the last listing of the base zone failed. BaseUp says that it succeeded.
	BaseErr         error
	BaseUp, Release bool

	Zones    []Zone
	Clusters []ClusterStatus
	Orphans  []capi.Key
}

// ClusterStatus is a Cluster's health. It is True if the Cluster has all that it should have.
type ClusterStatus struct {
	Key capi.Key
	capi.Condition
	Problems []plan.Problem
	// LastGood is when all of its zones had last been found without a problem, or zero.
	LastGood time.Time
}

// Conflicts counts the names, zones and tags that someone else has.
func (s ClusterStatus) Conflicts() int {
	return len(s.Problems) - len(slices.DeleteFunc(slices.Clone(s.Problems), isConflict))
}

// Status returns the present state, in the order of the stanzas.
func (c *Controller) Status() (all []Status) {
	states := c.allStates()
	for _, d := range c.domains {
		known, err := d.baseZone.State()
		s := Status{Base: Zone{Tenant: d.Credentials.Base.Tenant}, BaseErr: err, BaseUp: known && err == nil, Release: d.Release}
		s.Base.ID, s.Base.Records = d.baseZone.ID, d.baseZone.Records()
		for key, state := range states {
			progress := state.in[d].read()
			for _, report := range progress.reports {
				if report.zone != nil {
					s.Zones = append(s.Zones, *report.zone)
				}
				if report.orphan {
					s.Orphans = append(s.Orphans, key)
				}
			}
			if progress.announced.Status != "" {
				s.Clusters = append(s.Clusters, progress.announced)
			}
		}
		all = append(all, s)
	}
	return all
}

// startReporting sends Events until ctx ends. It has the counters at 0 from the start, so that increase() sees the first.
func (c *Controller) startReporting(ctx context.Context) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(c.fleet.EventSink())
	c.events = broadcaster.NewRecorder(runtime.NewScheme(), core.EventSource{Component: "azuresync"})
	for _, d := range c.domains {
		leakCount.WithLabelValues(d.Base)
		for _, action := range []plan.Action{plan.Create, plan.Update, plan.Delete} {
			changeCount.WithLabelValues(d.Base, string(action))
		}
	}
}

// event does nothing without a subject.
func (c *Controller) event(subject *capi.Object, kind, reason, message string) {
	if subject != nil && !c.isRehearsal() {
		c.events.Event(subject.Reference(), kind, reason, message)
	}
}

func (c *Controller) log(level func(...any), cluster capi.Key, text string) {
	if !c.isRehearsal() {
		level(cluster.String() + ": " + text)
	}
}

func (c *Controller) isFirstTime(text string) bool {
	_, told := c.told.Get(text)
	c.told.Add(text, nil)
	return !told
}

func (c *Controller) logOnce(line string) {
	if !c.isRehearsal() && c.isFirstTime(line) {
		log.Info(line)
	}
}

func (c *Controller) notice(key capi.Key, subject *capi.Object, notice plan.Problem) {
	if c.isRehearsal() {
		c.audience.Notice(key, notice)
	}
	kind, level := core.EventTypeWarning, log.Warning
	switch notice.Reason {
	case plan.NoIngress, plan.WaitingForHook:
		kind, level = core.EventTypeNormal, log.Info
	case plan.Leaked:
		level = log.Error
	}
	c.log(level, key, notice.Message)
	c.event(subject, kind, string(notice.Reason), shorten([]string{notice.Message}))
}

func (c *Controller) noticeOnce(cluster *capi.Cluster, notice plan.Problem) {
	if c.isFirstTime(string(cluster.UID) + notice.Message) {
		c.notice(cluster.Key, &cluster.Object, notice)
	}
}

func (c *Controller) announceChange(base string, cluster capi.Key, change plan.Change) {
	if c.isRehearsal() {
		c.audience.Change(base, cluster, change)
		return
	}
	c.log(log.Info, cluster, change.String())
	changeCount.WithLabelValues(base, string(change.Action())).Inc()
}

// announce tells of what differs from the zone's previous report. Problems are announced with the Cluster's health.
// The Events of an orphan go on the management cluster.
func (r *run) announce(previous report) {
	var subject *capi.Object
	if r.cluster != nil {
		subject = &r.cluster.Object
	} else if management, err := r.c.fleet.Snapshot().Infra(r.ManagementRef()); err == nil {
		subject = &management.Object
	}
	for _, notice := range r.notices {
		if !slices.Contains(previous.notices, notice) {
			r.c.notice(r.key, subject, notice)
		}
	}
	if len(r.changes) > 0 {
		r.c.event(subject, core.EventTypeNormal, "Changed", shorten(r.changes))
	}
}

// announceHealth logs a Cluster's health if that has changed. It is an Event too, unless it is the first and no news.
func (c *Controller) announceHealth(seen observation, s summary, health capi.Condition, isNews bool) {
	isWell := health.Status == meta.ConditionTrue
	if health.Status == "" || isWell && seen.cluster.IsDeleting() {
		return
	}
	var before ClusterStatus
	seen.in[s.domain].update(func(p *progress) {
		if before, p.announced = p.announced, (ClusterStatus{seen.key, health, s.problems, p.announced.LastGood}); isWell {
			p.announced.LastGood = s.checked
		}
	})
	if health == before.Condition {
		return
	}
	kind := core.EventTypeNormal
	if isWell || health.Reason == string(plan.NotProvisioned) {
		c.log(log.Info, seen.key, health.Message)
	} else {
		kind = core.EventTypeWarning
		c.log(log.Warning, seen.key, health.Reason+": "+health.Message)
	}
	if isNews || before.Status != "" {
		c.event(&seen.cluster.Object, kind, health.Reason, health.Message)
	}
}

// announceCleanUp tells how a clean-up has ended. left are the zones that are still in the inventory.
func (c *Controller) announceCleanUp(cluster *capi.Cluster, s summary, left []string) {
	causes := s.messages()
	if s.pending {
		causes = append(causes, "Azure has not finished")
	}
	for _, id := range left {
		causes = append(causes, id+" is not known to be gone")
	}
	if len(causes) == 0 {
		c.log(log.Info, cluster.Key, "cleaned up")
		c.event(&cluster.Object, core.EventTypeNormal, "CleanedUp", "the DNS of "+s.domain.baseZone.ID.FQDN(cluster.Name)+" has been cleaned up")
		return
	}
	c.notice(cluster.Key, &cluster.Object, plan.Leaked.With("clean-up is given up, and may have leaked zones or links with the tag fleetdns_cluster=%s: %s", cluster.Key, shorten(causes)))
	if !c.isRehearsal() {
		leakCount.WithLabelValues(s.domain.Base).Inc()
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

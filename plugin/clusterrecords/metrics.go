package clusterrecords

import (
	"slices"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/apiwatch"
	"github.com/fleetdns/fleetdns/plugin/clusterrecords/internal/manifests"
	"github.com/fleetdns/fleetdns/plugin/internal/lifecycle"
)

func newDesc(name, help string, more ...string) *prometheus.Desc {
	labels := append([]string{"server", "zone", "view"}, more...)
	return prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, pluginName, name), help, labels, nil)
}

var (
	objectsDesc     = newDesc("objects", "Objects in the index that answers come from.", "kind")
	syncedDesc      = newDesc("synced", "1 once the data has synced. While it is 0, cluster names get SERVFAIL, or answers from the snapshot file.")
	unreachableDesc = newDesc("apiserver_unreachable_seconds", "How long changes have not been received from the API server. 0 while all watches work.")
	reloadWaitDesc  = newDesc("reload_wait_seconds", "How long the old index has been answering since a reload that needs a new one. Otherwise 0.")
	brokenDesc      = newDesc("broken_manifests", "Manifest files and paths that cannot be read, whose last good data is served.")

	snapshotAgeDesc     = newDesc("snapshot_age_seconds", "While answers come from the snapshot file, how long ago its data was last known to be current. Otherwise 0.")
	snapshotFailingDesc = newDesc("snapshot_write_failing", "1 if the last write of the snapshot file failed, otherwise 0.")
)

var shortcutCount = prometheus.NewCounterVec(prometheus.CounterOpts{
	Namespace: plugin.Namespace, Subsystem: pluginName, Name: "search_shortcuts_total",
	Help: "Search steps whose target was looked up. Unless the outcome is answered, the client searched on.",
}, []string{"server", "zone", "view", "outcome"})

func init() { prometheus.MustRegister(prometheus.CollectorFunc(collectStanzas), shortcutCount) }

// collectStanzas reads the running stanzas at each scrape, so no series outlives its stanza.
func collectStanzas(metrics chan<- prometheus.Metric) {
	// During a reload a stanza and its successor have the same labels. The successor reports.
	reported := map[[3]string]bool{}
	for _, s := range slices.Backward(stanzas.All()) {
		labels := [3]string{lifecycle.ServerLabel(s.audience.server), s.zone(), s.audience.server.ViewName}
		if reported[labels] {
			continue
		}
		reported[labels] = true
		s.collect(func(desc *prometheus.Desc, value float64, more ...string) {
			metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append(labels[:], more...)...)
		})
	}
}

func (s *stanza) collect(gauge func(desc *prometheus.Desc, value float64, more ...string)) {
	view, _ := s.view()
	for kind := range s.own.needs.All() {
		gauge(objectsDesc, float64(view.Count(kind)), kind.String())
	}
	gauge(syncedDesc, oneIf(s.confirmed()))
	if s.plan.saver != nil || view.Restored() {
		gauge(snapshotAgeDesc, ageOf(view.Snapshot).Seconds())
	}
	if saver := s.plan.saver; saver != nil {
		gauge(snapshotFailingDesc, oneIf(saver.Failing()))
	}

	var waited time.Duration
	if current := s.current.Load(); current != s.own {
		waited = time.Since(current.since)
	}
	gauge(reloadWaitDesc, waited.Seconds())

	switch source := s.own.store.source.(type) {
	case *apiwatch.Source:
		gauge(unreachableDesc, source.OutOfReach(s.own.needs).Seconds())
	case *manifests.Source:
		gauge(brokenDesc, float64(source.Broken()))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

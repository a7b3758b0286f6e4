package azuresync

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/azure"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/capi"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/preview"
	"github.com/fleetdns/fleetdns/plugin/azuresync/internal/reconcile"
)

func newDesc(name, help string, more ...string) *prometheus.Desc {
	return prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, pluginName, name), help, append([]string{"zone"}, more...), nil)
}

func operatorDesc(name, help string, more ...string) *prometheus.Desc {
	return prometheus.NewDesc("dns_operator_azure_"+name, help, append([]string{"zone", "type"}, more...), azure.OperatorLabels)
}

// Prometheus itself adds labels called namespace and cluster.
const namespaceLabel, nameLabel = "cluster_namespace", "cluster_name"

var (
	leaderDesc    = newDesc("leader", "1 if this replica holds the Lease, and so writes.")
	watchDesc     = newDesc("watch_up", "1 while changes to a kind are arriving from the management cluster.", "kind")
	baseDesc      = newDesc("base_zone_up", "1 if the last listing of the base zone succeeded.")
	readyDesc     = newDesc("cluster_ready", "1 if a Cluster has all that it should have in Azure. Otherwise reason says why not.", namespaceLabel, nameLabel, "reason")
	conflictsDesc = newDesc("conflicts", "Names, zones and tags that a Cluster should have, and someone else has.", namespaceLabel, nameLabel)
	plannedDesc   = newDesc("planned_changes", "Changes that dry_run has held back for a Cluster.", namespaceLabel, nameLabel)
	lastGoodDesc  = newDesc("cluster_last_success_timestamp_seconds", "When all of a Cluster's zones were last checked and found right.", namespaceLabel, nameLabel)
	orphansDesc   = newDesc("orphans", "1 for each delegation whose Cluster has vanished.", namespaceLabel, nameLabel)

	zoneDesc    = operatorDesc("zone_info", "1 for each zone in use.", "resource_group", "tenant_id", "subscription_id")
	recordsDesc = operatorDesc("zone_records_sum", "Record sets in a zone, whoever has them.")
	addressDesc = operatorDesc("record_set_info", "1 for each address that is kept.", "fqdn", "ip", "ttl")
)

func init() { prometheus.MustRegister(collector{}) }

// collector reads the running stanzas at each scrape, so no series outlives its Cluster or its address.
type collector struct{}

// Describe names nothing, which makes this an unchecked collector.
func (collector) Describe(chan<- *prometheus.Desc) {}

type gauge func(desc *prometheus.Desc, value float64, labels ...string)

func (collector) Collect(metrics chan<- prometheus.Metric) {
	// A series can come twice: during a reload, and from private zones of one name. That would fail the whole scrape.
	type series struct {
		desc   *prometheus.Desc
		labels string
	}
	reported := map[series]bool{}
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		key := series{desc, strings.Join(labels, "\x00")}
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil && !reported[key] {
			reported[key] = true
			metrics <- metric
		}
	}
	for _, w := range slices.Backward(writers.All()) {
		w.collect(set)
	}
	for _, s := range slices.Backward(servers.All()) {
		collectWatches(set, s.cfg.Base, s.fleet)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func collectWatches(set gauge, base string, fleet *capi.Fleet) {
	for kind, err := range fleet.Snapshot().Watches {
		set(watchDesc, oneIf(err == nil), base, kind.String())
	}
}

func (w *writer) collect(set gauge) {
	for _, cfg := range w.configs {
		if collectWatches(set, cfg.Base, w.fleet); !cfg.dryRun {
			set(leaderDesc, oneIf(w.elector.Check() == nil), cfg.Base)
		}
	}
	if controller := w.controller.Load(); controller != nil {
		for _, status := range controller.Status() {
			collectDomain(set, status)
			for _, c := range status.Clusters {
				if !c.LastGood.IsZero() {
					set(lastGoodDesc, float64(c.LastGood.UnixMilli())/1000, status.Base.ID.Name, c.Key.Namespace, c.Key.Name)
				}
			}
		}
	}
	if plan := w.plan.Load(); plan != nil {
		for _, status := range plan.Status {
			collectDomain(set, status)
			base := status.Base.ID.Name
			for _, c := range plan.Clusters {
				changes := slices.DeleteFunc(slices.Clone(c.Changes), func(change preview.Change) bool { return cmp.Or(change.Base, base) != base })
				if len(changes) > 0 || c.State == preview.Active {
					set(plannedDesc, float64(len(changes)), base, c.Namespace, c.Name)
				}
			}
		}
	}
}

func collectDomain(set gauge, status reconcile.Status) {
	base := status.Base.ID.Name
	if !status.Release {
		if set(baseDesc, oneIf(status.BaseUp), base); len(status.Base.Records) > 0 {
			collectZone(set, status.Base)
		}
	}
	for _, zone := range slices.SortedFunc(slices.Values(status.Zones), func(a, b reconcile.Zone) int { return strings.Compare(a.ID.Group.Name, b.ID.Group.Name) }) {
		collectZone(set, zone)
	}
	for _, c := range status.Clusters {
		set(readyDesc, oneIf(len(c.Problems) == 0), base, c.Key.Namespace, c.Key.Name, c.Reason)
		set(conflictsDesc, float64(c.Conflicts()), base, c.Key.Namespace, c.Key.Name)
	}
	for _, key := range status.Orphans {
		set(orphansDesc, 1, base, key.Namespace, key.Name)
	}
}

func collectZone(set gauge, zone reconcile.Zone) {
	name, kind := zone.ID.Name, "public"
	if zone.ID.Private {
		kind = "private"
	}
	set(zoneDesc, 1, name, kind, zone.ID.Group.Name, zone.Tenant, zone.ID.Group.Subscription)
	set(recordsDesc, float64(len(zone.Records)), name, kind)
	for _, record := range zone.Addresses() {
		for _, addr := range record.Values {
			set(addressDesc, 1, name, kind, zone.ID.FQDN(record.Name), addr, strconv.FormatInt(record.TTL, 10))
		}
	}
}

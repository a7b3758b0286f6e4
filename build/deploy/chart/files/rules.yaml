# Prometheus rules for what should wake someone. docs/troubleshooting.md says what to do about each.
# They suit a scrape interval of up to a minute.
groups:
  - name: fleetdns
    rules:
      - alert: FleetDNSAPIServerOutOfReach
        # The metric is a duration already. Five minutes outlast a restart of the API server.
        expr: coredns_clusterrecords_apiserver_unreachable_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has had no changes from the API server for {{ $value | humanizeDuration }}, so {{ $labels.zone }} is going stale."

      - alert: FleetDNSServingFromFallback
        # Only for an upstream that is down or failing: one name that fails over, however often, is no outage.
        expr: |
          (
            sum without (reason) (rate(coredns_seqforward_failovers_total{reason="down"}[5m])) > 0
            or sum without (reason) (rate(coredns_seqforward_failovers_total[5m])) > 0
            and on (cluster, instance, to) coredns_seqforward_upstream_state{state="failing"} == 1
          )
          and ignoring (to) sum without (to) (rate(coredns_seqforward_fallback_answers_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is passing over {{ $labels.to }}, so names that only that upstream knows can get wrong answers."

      - alert: FleetDNSServingStale
        # Stale answers hide an outage from the pods, but only for the names that they have used, and only for a day.
        expr: rate(coredns_cache_served_stale_total[5m]) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives {{ $value | humanize }} stale answers a second, because upstreams fail those names."

      - alert: FleetDNSAllUpstreamsDown
        expr: min without (to, state) (coredns_seqforward_upstream_state{state="down"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no upstream left for {{ $labels.from }}"

      - alert: FleetDNSShedding
        # A burst that overflows a socket once is no overload.
        expr: |
          sum without (resource) (rate(coredns_express_shed_total[2m]))
          + rate(coredns_express_kernel_drops_total[2m]) > 10
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is overloaded, and sheds {{ $value | humanize }} questions a second. Its log names the heaviest sources."

  # Only the replica that holds the Lease exports most of these, and that may change at any time. So the pod's
  # labels are aggregated away, or a new leader would start the wait again. cluster is Prometheus's own label, if any.
  - name: fleetdns-azuresync
    rules:
      - alert: FleetDNSSyncFailing
        # A Cluster that is being created is no failure, and conflicts have their own alert.
        expr: |
          max by (cluster, zone, cluster_namespace, cluster_name) (
            coredns_azuresync_cluster_ready{reason!~"NotProvisioned|Conflict|NameTaken"}
          ) == 0
        for: 15m
        labels: {severity: critical, cause: cluster}
        annotations:
          summary: "The records of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} are not in sync. Its Events say why."

      - alert: FleetDNSSyncFailing
        expr: max by (cluster, zone) (coredns_azuresync_base_zone_up) == 0
        for: 15m
        labels: {severity: critical, cause: base_zone}
        annotations:
          summary: "The base zone {{ $labels.zone }} cannot be read, so no delegation is made or removed."

      - alert: FleetDNSSyncFailing
        # Without its watch, a new Cluster has no series that could say so.
        expr: min by (cluster, zone, kind) (coredns_azuresync_watch_up) == 0
        for: 15m
        labels: {severity: critical, cause: watch}
        annotations:
          summary: "Changes to {{ $labels.kind }} are not arriving for {{ $labels.zone }}."

      - alert: FleetDNSSyncFailing
        # The look back finds replicas that have all gone, and stays quiet where there never was one.
        expr: |
          max by (cluster, zone) (max_over_time(coredns_azuresync_leader[6h]))
          unless max by (cluster, zone) (coredns_azuresync_leader) == 1
        for: 5m
        labels: {severity: critical, cause: no_leader}
        annotations:
          summary: "No replica holds the Lease, so nothing is written for {{ $labels.zone }}."

      - alert: FleetDNSSyncFailing
        expr: sum by (cluster, zone) (increase(coredns_azuresync_leaks_total[1h])) > 0
        labels: {severity: critical, cause: leak}
        annotations:
          summary: "A deleted Cluster under {{ $labels.zone }} has left something in Azure. The log says what."

      - alert: FleetDNSConflict
        expr: max by (cluster, zone, cluster_namespace, cluster_name) (coredns_azuresync_conflicts) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Someone else has a name, zone or tag that {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} should have."

      - alert: FleetDNSOrphan
        # An hour leaves time to adopt after "clusterctl move".
        expr: max by (cluster, zone, cluster_namespace, cluster_name) (coredns_azuresync_orphans) > 0
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster_name }}.{{ $labels.zone }} is still delegated, and its Cluster has vanished."
